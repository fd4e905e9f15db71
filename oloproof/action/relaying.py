"""On `workflow_run`: write the comment that a fork's run could not.

The fork wrote the artifact. Nothing in it is run, and none of its text is posted as Markdown:
the comment is drawn again here from its figures.
"""

from dataclasses import replace

import msgspec

from oloproof.action.activity import Relaying
from oloproof.action.baselines import read_run_artifact
from oloproof.action.bundle import BASELINE_FILE, TERMS_FILE, Terms
from oloproof.action.framing import frame, links
from oloproof.action.job import Job
from oloproof.action.outcome import Outcome
from oloproof.github import artifacts
from oloproof.github.rest import GitHubError
from oloproof.report.comment import Framing

_CAUTION = "These figures were uploaded by the pull request's own run, which its author controls."


def relay(job: Job, relaying: Relaying) -> Outcome:
    name = job.artifact("run")
    artifact = artifacts.of_run(job.rest, relaying.run_id).get(name)
    if artifact is None:
        raise GitHubError(
            f"Run {relaying.run_id} uploaded no {name}. See its log, and check `name`."
        )
    files = artifacts.download(job.rest, artifact)
    try:
        terms = msgspec.json.decode(files.get(TERMS_FILE, b""), type=Terms)
    except msgspec.DecodeError:
        raise GitHubError(f"{name} of run {relaying.run_id} was not written by Oloproof.") from None
    if terms.error:
        message, exit_code = terms.error
        framing = Framing(links=links(job, relaying.run_id), advisory=job.inputs.advisory)
        return Outcome.of_error(message, exit_code if exit_code in (2, 3) else 5, framing)
    run = read_run_artifact(files, artifact)
    baseline = None
    if BASELINE_FILE in files:
        baseline = read_run_artifact(files, artifact, BASELINE_FILE, run.cases)
    result = terms.decide(run, run.policy, baseline)
    link = f"{job.rest.workflow.run_url(relaying.run_id)}/artifacts/{artifact.id}"
    framing = frame(job, result, terms, relaying.sha, relaying.run_id, link)
    return Outcome.of_result(result, replace(framing, notes=(*framing.notes, _CAUTION)))
