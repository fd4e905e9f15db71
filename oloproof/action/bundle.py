"""The artifact of a gated run: all that is needed to reach its decision again."""

from contextlib import suppress

import msgspec

from oloproof.action.job import RUN_FILE, Job
from oloproof.action.results import REPORT, leave_report, store_artifact
from oloproof.gate.decide import decide
from oloproof.github.workflow import annotate
from oloproof.model.errors import OloproofError
from oloproof.model.files import Content
from oloproof.model.policy import Policy
from oloproof.model.record import Record
from oloproof.model.result import Result
from oloproof.model.run import Run
from oloproof.store.run_file import encode_run

BASELINE_FILE = "baseline.json"
TERMS_FILE = "terms.json"


class Terms(Record, frozen=True):
    """How the gate was asked, or why it could not be."""

    version: int
    base_branch: str = ""
    baseline_sha: str = ""
    """Empty for a live baseline."""
    distance: int = 0
    installs: bool = False
    review_changes: bool = True
    accepted_by: str | None = None
    error: tuple[str, int] | None = None

    def decide(self, run: Run, policy: Policy, baseline: Run | None) -> Result:
        return decide(
            run,
            policy,
            baseline,
            baseline_required=not self.installs,
            review_changes=self.review_changes,
            accepted_by=self.accepted_by,
        )


def attach(job: Job, result: Result, terms: Terms) -> str | None:
    """Returns a link. The decision stands even if the upload fails."""
    files: dict[str, Content] = {
        RUN_FILE: encode_run(result.run),
        TERMS_FILE: msgspec.json.encode(terms),
        REPORT: leave_report(job, result),
    }
    if result.baseline:
        files[BASELINE_FILE] = encode_run(result.baseline)
    try:
        return store_artifact(job, job.artifact("run"), files)
    except OloproofError as error:
        annotate("warning", str(error))
        return None


def attach_error(job: Job, message: str, exit_code: int) -> None:
    """For a relay, which would otherwise leave the last commit's comment standing."""
    terms = Terms(1, error=(message, exit_code))
    with suppress(OloproofError):
        store_artifact(job, job.artifact("run"), {TERMS_FILE: msgspec.json.encode(terms)})
