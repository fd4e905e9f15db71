"""Gate a pull request: run the candidate, and compare it with its base. Or relay a fork's run."""

import dataclasses
from contextlib import nullcontext

from msgspec.structs import replace

from oloproof.action.artifacts import (
    TERMS_VERSION,
    StoredGate,
    Terms,
    attach,
    attach_terms,
    merge_shards,
    store_shard,
)
from oloproof.action.base_suite import ComparisonBase, find_comparison_base
from oloproof.action.commands import review_digest, with_approvals
from oloproof.action.event import Gating, Recording, Relaying, aim, prepare
from oloproof.action.job import Job, JobLog, Subject, definition_of
from oloproof.action.publish import Outcome, earlier_attempts, frame, links, unaffected
from oloproof.action.record import BaselineLine
from oloproof.egress import restrict, restrict_result, withheld_metrics
from oloproof.engine.comparison import (
    compare_runs,
    held_to_marks,
    regraded_for_marks,
    run_live_baseline,
    unfit_as_baseline,
)
from oloproof.engine.runner import RunOptions, run_suite
from oloproof.engine.shards import Shard
from oloproof.gate.rule_kinds import compares
from oloproof.github.client import GitHubError, Stamp
from oloproof.github.commits import Status
from oloproof.github.pulls import read_pull
from oloproof.model.errors import ConfigError, ExitCode
from oloproof.model.policy import GateOptions, Policy
from oloproof.model.result import Result
from oloproof.model.run import EGRESS_CATEGORIES, LATENCY, Run, SuiteDefinition, new_run_id
from oloproof.report.markdown import Framing
from oloproof.suite.suite import Suite
from oloproof.usercode.opened_files import watching

_CAUTION = "These figures were uploaded by the pull request's own run, which its author controls."


def gate(job: Job, gating: Gating, subject: Subject, statuses: list[Status] | None) -> Outcome:
    """Decide the change. `statuses` are those that its commit had before this job."""
    if not definition_of(subject).policy.rules:
        raise ConfigError(
            f"There is no policy, so nothing can be decided. Put release.yaml or compare.yaml "
            f"beside {job.inputs.config}; `oloproof init --ci github` writes a starter."
        )
    base, shard = find_comparison_base(job, gating, subject), job.inputs.shard
    stamp = Stamp(job.rest.workflow.run_id, job.rest.workflow.attempt, gating.sha)
    terms = Terms(TERMS_VERSION, gating.base_branch, stamp=stamp)
    if not gating.records and base.source.is_unaffected():
        if not isinstance(shard, Shard):
            attach_terms(job, replace(terms, unaffected=True))
        return unaffected(job, stamp)

    prepare(job)
    earlier, spent = earlier_attempts(job, stamp, statuses)
    options = RunOptions(
        baseline=base.baseline.run if base.baseline else None,
        whole=gating.records,
        wait_s=job.inputs.wait_timeout,
        gate=_gate_options(job, base, attempt=spent + 1),
        observer=JobLog(base.egress),
    )
    if isinstance(shard, Shard) and isinstance(subject, Suite):
        candidate = aim(job, subject, gating.sha, base.built_from)
        # With no baseline to stop by, a shard makes all the calls that a live one could need.
        whole = options.whole or not base.baseline
        piece = run_suite(candidate, dataclasses.replace(options, shard=shard, whole=whole))
        store_shard(job, piece, base.egress)
        return Outcome.of_shard(piece)
    terms = replace(terms, earlier=earlier, has_baseline_url=bool(job.inputs.baseline_url))
    if base.baseline:
        terms = replace(terms, baseline_sha=base.baseline.sha, distance=base.baseline.distance)
    if isinstance(subject, Run):
        result = _compare(subject, None, base, options)
    else:
        result, terms = _run_and_compare(job, subject, base, options, terms, gating.sha)
    if gating.records and not unfit_as_baseline(result.run):
        line = BaselineLine(job, Recording(gating.sha, gating.base_branch), subject)
        line.extend(result.run, base.egress)
    return _conclude(job, gating, base, result, terms, stamp)


def _conclude(
    job: Job, gating: Gating, base: ComparisonBase, result: Result, terms: Terms, stamp: Stamp
) -> Outcome:
    """Apply what people have accepted or overridden, and attach the run for later commands."""
    terms = replace(
        terms,
        states={decision.rule.id: decision.state for decision in result.decisions},
        overridable=tuple(d.rule.id for d in result.decisions if d.overridable),
        under_review="" if base.other_changes else review_digest(result),
    )
    if gating.number and (terms.overridable or "MANUAL_REVIEW" in terms.states.values()):
        if gating.queued_on:  # In a queue, a command names the pull request's own head.
            stamp = stamp._replace(sha=read_pull(job.rest, gating.number).head_sha)
        approved = with_approvals(
            result.run.options, job, gating.number, stamp.sha, terms.under_review
        )
        if approved != result.run.options:
            result = compare_runs(result.run, result.baseline, options=approved)
    result = restrict_result(result, base.egress)
    framing = frame(job, result, terms, stamp, attach(job, result, terms))
    return Outcome.of_result(result, framing, terms.baseline_sha)


def _gate_options(job: Job, base: ComparisonBase, attempt: int) -> GateOptions:
    rules = base.definition.policy.rules if base.definition else ()
    return GateOptions(
        baseline_required=not base.installs,
        review_changes=job.inputs.suite_changes == "review",
        overridable=tuple(rule.id for rule in rules if rule.overridable),
        attempt=attempt,
    )


def _run_and_compare(
    job: Job, suite: Suite, base: ComparisonBase, options: RunOptions, terms: Terms, sha: str
) -> tuple[Result, Terms]:
    """Return the decision before any approval, and the terms with the baseline that it used."""
    stored, merging = base.baseline, job.inputs.shard == "merge"
    candidate = merge_shards(job, suite) if merging else aim(job, suite, sha, base.built_from)
    if url := job.inputs.baseline_url:
        if stored and "raw_outputs" not in job.egress(suite.outline):
            _require_marks(suite.outline.policy, stored.run)
        live = _LiveBaseline(url, suite, candidate, base, options)
        if stored and not live.replaces(stored.run):
            terms = replace(terms, live_cases=len(live.lacking))
            baseline = live.fill_in(stored.run)
        else:
            terms, baseline = replace(terms, baseline_sha="", distance=0), live.whole()
        options = dataclasses.replace(options, baseline=baseline)
    run = candidate if isinstance(candidate, Run) else run_suite(candidate, options)
    return _compare(run, suite, base, options), terms


def _require_marks(policy: Policy, stored: Run) -> None:
    """Refuse a rule whose mark is withheld, which a live baseline would silently stand in for."""
    for rule in policy.rules:
        if rule.against == "best" and rule.metric in withheld_metrics(stored):
            raise ConfigError(
                f"{rule.place}: rule `{rule.id}`: the values of `{rule.metric}` are withheld from "
                "baselines, so its best is not kept. Allow `raw_outputs` in `egress`, or remove "
                "`against`."
            )


def _compare(run: Run, suite: Suite | None, base: ComparisonBase, options: RunOptions) -> Result:
    known = base.definition or (base.baseline.run if base.baseline else None)
    return compare_runs(
        run,
        options.baseline,
        options=options.gate,
        suite=suite,
        # The files that evaluators opened in this run are compared with the base's copies.
        base_suite=watching(known, base.source.files, run) if known else run,
        other_changes=base.other_changes,
        observer=options.observer,
    )


class _LiveBaseline:
    """The deployment at `baseline-url`, which answers for whatever the stored baseline cannot."""

    def __init__(
        self,
        url: str,
        suite: Suite,
        candidate: Suite | Run,
        base: ComparisonBase,
        options: RunOptions,
    ) -> None:
        self._url, self._suite, self._candidate = url, suite, candidate
        self._base, self._options = base, options
        stored = {case.id: case for case in base.baseline.run.cases} if base.baseline else {}
        pairs = ((stored.get(case.id), case) for case in suite.outline.cases)
        self.lacking = [
            position
            for position, (old, new) in enumerate(pairs)
            if not (old and old.same_input(new) and old.same_reference(new))
        ]
        """The positions of the cases that the stored baseline lacks, or has in another form."""

    def replaces(self, stored: Run) -> bool:
        """Whether every case must be run, because the stored results cannot be used or added to."""
        outline = self._suite.outline
        timed = {metric.id for metric in outline.metrics if metric.source == LATENCY}
        compared = {rule.metric for rule in outline.policy.rules if compares(rule)}
        if compared & (timed | withheld_metrics(stored)):
            return True
        if not _grading(self._base.definition or stored) <= _grading(stored):
            return True  # The base branch has changed an evaluator since.
        if not (stored.auto if outline.auto else stored.replicates == outline.replicates):
            return True
        return bool(self.lacking) and _grading(outline) != _grading(stored)

    def whole(self) -> Run:
        """Run every case. The result is held to the marks of the stored baseline's history."""
        live = self._run(self._suite)
        if self._base.baseline is None:
            return live
        stored = self._base.baseline.run
        regraded = regraded_for_marks(live, stored, self._suite, self._options.observer)
        return held_to_marks(live, stored, regraded)

    def fill_in(self, stored: Run) -> Run:
        """Return the stored baseline, with live results for the cases that it lacks."""
        if not self.lacking:
            return stored
        outline = replace(
            self._suite.outline,
            cases=tuple(self._suite.outline.cases[position] for position in self.lacking),
            policy=Policy(),
            replicates=stored.replicates,
            auto=False,
        )
        cases = tuple(self._suite.cases[position] for position in self.lacking)
        part = dataclasses.replace(self._suite, cases=cases, outline=outline)
        live = self._run(part)
        regraded = regraded_for_marks(live, stored, part, self._options.observer)
        # The joined run says that it withholds what the stored one does, so that must be true.
        live = restrict(live, set(EGRESS_CATEGORIES) - set(stored.withheld))
        joined = {case.id: case for case in (*stored.cases, *live.cases)}
        filled = replace(stored, id=new_run_id(), cases=tuple(joined.values()))
        return held_to_marks(filled, stored, regraded)

    def _run(self, suite: Suite) -> Run:
        """Call the deployment as the base branch does: by its `system` block, and its function."""
        on_base, options, candidate = self._base.source.suite, self._options, self._candidate
        system = on_base.config.system if on_base else None
        aimed = candidate if isinstance(candidate, Suite) else None
        is_function = system and not system.http
        with self._base.source.checked_out() if is_function else nullcontext() as files:
            options = dataclasses.replace(options, system_files=files)
            live = run_live_baseline(suite, self._url, aimed, options, system)
        if isinstance(candidate, Run) and candidate.system.target == live.system.target:
            raise ConfigError(
                "The shards called `baseline-url` itself. Give them the candidate's URL."
            )
        return live


def _grading(suite: SuiteDefinition) -> set[tuple[str, str, int]]:
    return {(metric.id, metric.version, metric.revision) for metric in suite.metrics}


def relay(job: Job, relaying: Relaying) -> Outcome:
    """Draw a fork's comment from the figures that its run uploaded.

    Nothing in the artifact is run, and none of its text is posted as Markdown.
    """
    run_id = relaying.stamp.run_id
    framing = Framing(links=links(job, run_id), advisory=job.inputs.advisory)
    if relaying.cancelled:
        framing = dataclasses.replace(framing, title="The run was cancelled")
        return Outcome.of_error("Re-run it to get a verdict.", ExitCode.ERROR, framing)
    if (stored := StoredGate.of_run(job, run_id)) is None:
        name = job.artifact("run")
        raise GitHubError(f"Run {run_id} uploaded no {name}. See its log, and check `name`.")
    if stored.terms.error:
        message, exit_code = stored.terms.error
        return Outcome.of_error(message, exit_code if exit_code in (2, 3) else 5, framing)
    if stored.terms.unaffected:
        return unaffected(job, relaying.stamp, _CAUTION)
    run, baseline = stored.runs()
    result = compare_runs(run, baseline, options=run.options)
    if not stored.agrees_with(result):
        said = f"The uploaded run is not enough to decide on. See the {framing.links[0]}."
        return Outcome.without_run("UNDECIDED", "The verdict cannot be shown here", said)
    framing = frame(job, result, stored.terms, relaying.stamp, stored.link)
    return Outcome.of_result(result, dataclasses.replace(framing, notes=(*framing.notes, _CAUTION)))
