"""Gate a pull request, or relay the comment of a fork's run.

The fork wrote the artifact. Nothing in it is run, and none of its text is posted as Markdown:
the comment is drawn again here from its figures.
"""

import dataclasses
import re
import shlex

import msgspec
from msgspec.structs import replace

from oloproof.action.artifacts import (
    BASELINE_FILE,
    TERMS_FILE,
    Terms,
    attach,
    collect,
    hand_in,
    read_run_artifact,
)
from oloproof.action.baseline import ComparisonBase, find_comparison_base
from oloproof.action.event import Gating, Relaying, aim
from oloproof.action.job import RUN_FILE, Job, JobLog
from oloproof.action.publish import Outcome
from oloproof.egress import restrict_result
from oloproof.engine.comparison import run_live_baseline
from oloproof.engine.runner import RunOptions, aligned, run_suite
from oloproof.gate.rule_kinds import compares
from oloproof.gate.suite_changes import swapped_input_files
from oloproof.github import artifacts
from oloproof.github.client import DeniedError, GitHubClient, GitHubError
from oloproof.github.pulls import can_write, head_of, read_comments
from oloproof.github.workflow import annotate
from oloproof.model.errors import ConfigError
from oloproof.model.result import Result
from oloproof.model.run import LATENCY, Alignment, Change, Run
from oloproof.report.escape import code
from oloproof.report.figures import counted
from oloproof.report.markdown import Framing
from oloproof.suite.suite import Suite

# At the very start, so that quoting or discussing the command does not give it.
_COMMAND = re.compile(r"\s*/oloproof[ \t]+accept[ \t]+([0-9a-f]{7,64})\b", re.IGNORECASE)
_MAX_PEOPLE = 20


def accepted_by(rest: GitHubClient, gating: Gating) -> str | None:
    """An acceptance names a commit, so a later push withdraws it."""
    if gating.number is None:
        return None
    try:
        head = head_of(rest, gating.number) if gating.queued_on else gating.sha
        people = {
            author: None
            for author, text in reversed(read_comments(rest, gating.number))
            if (command := _COMMAND.match(text)) and head.startswith(command[1].lower())
        }
        return next((name for name in list(people)[:_MAX_PEOPLE] if can_write(rest, name)), None)
    except DeniedError as error:
        annotate("warning", str(error))
        return None


def frame(
    job: Job, result: Result, terms: Terms, sha: str, run_id: int, link: str | None
) -> Framing:
    branch = code(terms.base_branch, 60)
    notes = ("This pull request installs the suite, so there is no baseline yet.",)
    return Framing(
        before=branch,
        after="This PR",
        compared=f"Candidate {code(sha[:7])}{_against(terms, branch) if result.baseline else ''}",
        notes=notes if terms.installs else (),
        accept=(
            "If this is meant, someone with write access comments "
            f"{code(f'/oloproof accept {sha}')} and re-runs the job."
        ),
        get_baseline=(
            f"Record a baseline: run this workflow on {branch}, by a push or `workflow_dispatch`, "
            "then update this branch or re-run the job. Or set `baseline-url`."
        ),
        reproduce=_reproduce(job, result, terms, run_id) if link else "",
        links=links(job, run_id, link),
        advisory=job.inputs.advisory,
    )


def links(job: Job, run_id: int | None = None, report: str | None = None) -> tuple[str, ...]:
    log = f"[job log]({job.rest.workflow.run_url(run_id)})"
    return (f"[full report]({report})", log) if report else (log,)


def _against(terms: Terms, branch: str) -> str:
    if not terms.baseline_sha:
        return " against the live baseline at `baseline-url`"
    base = "this PR's base"
    where = f"{counted(terms.distance, 'commit')} before {base}" if terms.distance else base
    return f" against {branch} at {code(terms.baseline_sha[:7])} ({where})"


def _reproduce(job: Job, result: Result, terms: Terms, run_id: int) -> str:
    if any(decision.reason == "no_baseline" for decision in result.decisions):
        return ""
    if not result.baseline and result.gate == "UNDECIDED":
        return ""
    folder, workflow = f"oloproof-{run_id}", job.rest.workflow
    files = [f"{folder}/{name}" for name in (RUN_FILE, *[BASELINE_FILE] * bool(result.baseline))]
    command = ["oloproof", "compare" if result.baseline else "gate", *files]
    for option, paths in (("--config", [job.inputs.config]), ("--policy", job.inputs.policy)):
        for path in paths:
            inside = path.is_relative_to(workflow.workspace)
            shown = (path.relative_to(workflow.workspace) if inside else path).as_posix()
            command += [] if shown == "oloproof.yaml" else [option, shown]
    waived = not terms.review_changes and any(change.weakens for change in result.changes)
    command += ["--accept"] * bool(terms.accepted_by or waived)
    download = ["gh", "run", "download", str(run_id), "-n", job.artifact("run"), "-D", folder]
    return f"{shlex.join(download)}\n{shlex.join(command)}"


def gate(job: Job, gating: Gating, suite: Suite) -> Outcome:
    if not suite.outline.policy.rules:
        raise ConfigError(
            f"There is no policy, so nothing can be decided. Put release.yaml or compare.yaml "
            f"beside {job.inputs.config}; `oloproof init --ci github` writes a starter."
        )
    standard, shard = find_comparison_base(job, gating, suite), job.inputs.shard
    stored = standard.baseline
    options = RunOptions(
        baseline=stored.run if stored else None,
        wait_s=job.inputs.wait_timeout,
        observer=JobLog(standard.egress),
    )
    candidate = suite if shard == "merge" else aim(job, suite, gating.sha, standard.built_from)
    if shard and shard != "merge":
        piece = run_suite(candidate, dataclasses.replace(options, shard=shard))
        return hand_in(job, piece, standard.egress)
    changes = standard.changes
    if live := _live_baseline(job, suite, candidate, standard, options):
        options = dataclasses.replace(options, baseline=live)
        stored, changes = None, standard.changes_beside_live_run(suite)
    run = _candidate_run(job, candidate, options, changes)

    terms = Terms(
        version=1,
        base_branch=gating.base_branch,
        baseline_sha=stored.sha if stored else "",
        distance=stored.distance if stored else 0,
        installs=standard.installs and not live,
        review_changes=job.inputs.suite_changes == "review",
    )
    result = terms.decide(run, suite.outline.policy, options.baseline)
    needs_review = any(decision.state == "MANUAL_REVIEW" for decision in result.decisions)
    if needs_review and (person := accepted_by(job.rest, gating)):
        terms = replace(terms, accepted_by=person)
        result = terms.decide(run, suite.outline.policy, options.baseline)
    result = restrict_result(result, standard.egress)
    # In a queue, what a person accepts is the pull request's own head.
    queued = gating.queued_on and needs_review and gating.number
    sha = head_of(job.rest, queued) if queued else gating.sha
    framing = frame(job, result, terms, sha, job.rest.workflow.run_id, attach(job, result, terms))
    return Outcome.of_result(result, framing, terms.baseline_sha)


def _live_baseline(
    job: Job, suite: Suite, candidate: Suite, standard: ComparisonBase, options: RunOptions
) -> Run | None:
    url, outline = job.inputs.baseline_url, suite.outline
    timed = {metric.id for metric in outline.metrics if metric.source == LATENCY}
    compared = {rule.metric for rule in outline.policy.rules if compares(rule)}
    if not url or (standard.baseline and not timed & compared):
        return None
    return run_live_baseline(suite, url, None if job.inputs.shard else candidate, options)


def _candidate_run(
    job: Job, candidate: Suite, options: RunOptions, changes: tuple[Change, ...] | None
) -> Run:
    baseline = options.baseline
    if job.inputs.shard == "merge":
        run = collect(job, candidate)
        run = aligned(run, baseline, candidate, options.observer) if baseline else run
    else:
        run = run_suite(candidate, options)
    if changes is None:
        return run
    changes += tuple(swapped_input_files(baseline, run) if baseline else ())
    alignment = run.alignment or Alignment(baseline.id if baseline else None)
    return replace(run, alignment=replace(alignment, changes=changes))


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
    return Outcome.of_result(result, dataclasses.replace(framing, notes=(*framing.notes, _CAUTION)))
