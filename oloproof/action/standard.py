"""Work out what a change is measured against: which commits, which baseline, which suite."""

from contextlib import suppress
from dataclasses import dataclass, replace

from oloproof.action.activity import Gating
from oloproof.action.base_suite import BaseSuite
from oloproof.action.baselines import Baseline, BaselineSearch
from oloproof.action.candidate import comes_from_deployment
from oloproof.action.job import Job
from oloproof.gate.changes import suite_changes
from oloproof.github.history import History, compare
from oloproof.model.run import Change, Egress
from oloproof.suite.suite import Suite


@dataclass(frozen=True)
class Standard:
    built_from: str
    """The commit that the candidate was built from."""
    baseline: Baseline | None
    changes: tuple[Change, ...] | None
    """None when the baseline's own suite is the one to compare with."""
    egress: frozenset[Egress]
    installs: bool = False
    """The base has neither the config nor a baseline."""

    def changes_beside_live_run(self, suite: Suite) -> tuple[Change, ...]:
        """A live baseline runs the new suite, so it cannot show what changed in it."""
        if self.changes is None and self.baseline:
            return suite_changes(self.baseline.run, suite.outline)
        return self.changes or ()


def find_standard(job: Job, gating: Gating, suite: Suite) -> Standard:
    rest = job.rest
    history = History(rest, gating.merge_sha) if gating.merge_sha else None
    merged_into = gating.queued_on or (history.first_parent() if history else None)

    def base_of(commit: str) -> str:
        if merged_into and commit == gating.merge_sha:
            return merged_into
        return compare(rest, merged_into or gating.base_branch, commit).merge_base

    from_head = (job.inputs.candidate_built_from or "head" * comes_from_deployment(job)) == "head"
    built_from = gating.sha if from_head else gating.merge_sha or gating.sha
    checkout = gating.sha if _has_head_checked_out(job, gating) else gating.merge_sha or gating.sha
    wanted = base_of(built_from)
    if history is None or wanted != merged_into:
        history = History(rest, wanted)
    baseline = BaselineSearch(job, suite, history, wanted, gating.base_branch).find()
    if baseline and baseline.sha == base_of(checkout):
        return Standard(built_from, baseline, None, job.egress(suite.outline, baseline.run))

    base = BaseSuite(job, suite, base_of(checkout), checkout, baseline)
    if (
        not baseline
        and base.suite
        and not job.inputs.name
        and base.suite.config.project != job.name
    ):
        # The change renames the project, and the baseline is filed under the old name.
        renamed = replace(job, name=base.suite.config.project)
        baseline = BaselineSearch(renamed, suite, history, wanted, gating.base_branch).find()
    earlier = baseline.run if baseline else None, base.suite.outline if base.suite else None
    egress = job.egress(suite.outline, *earlier)
    return Standard(built_from, baseline, base.changes(), egress, not (baseline or base.exists))


def _has_head_checked_out(job: Job, gating: Gating) -> bool:
    """A workflow may ask `actions/checkout` for the branch instead of the merge."""
    workflow = job.rest.workflow
    branch = f"ref: refs/heads/{workflow.get('pull_request.head.ref')}"
    with suppress(OSError):
        return (workflow.workspace / ".git/HEAD").read_text("utf-8").strip() in (gating.sha, branch)
    return False
