"""Gate a pull request: run the candidate, compare it with its base, and word the verdict."""

import dataclasses
import shlex

from msgspec.structs import replace

from oloproof.action.approvals import review_digest, with_approvals
from oloproof.action.artifacts import (
    BASELINE_FILE,
    RUN_FILE,
    TERMS_VERSION,
    Terms,
    attach,
    attach_terms,
    merge_shards,
    store_shard,
)
from oloproof.action.base_suite import ComparisonBase, find_comparison_base
from oloproof.action.event import Gating, Recording, aim, prepare
from oloproof.action.job import Job, JobLog, Subject, definition_of
from oloproof.action.publish import Outcome, earlier_attempts
from oloproof.action.record import BaselineLine
from oloproof.egress import restrict_result
from oloproof.engine.comparison import (
    carry_history,
    compare_runs,
    run_live_baseline,
    unfit_as_baseline,
)
from oloproof.engine.runner import RunOptions, run_suite
from oloproof.engine.shards import Shard
from oloproof.gate.rule_kinds import compares
from oloproof.github.commits import Status
from oloproof.github.pulls import read_pull
from oloproof.github.workflow import Stamp
from oloproof.model.errors import ConfigError
from oloproof.model.policy import GateOptions, Policy
from oloproof.model.result import Result
from oloproof.model.run import LATENCY, Run, SuiteDefinition, new_run_id
from oloproof.report.escape import code
from oloproof.report.figures import counted
from oloproof.report.markdown import Framing
from oloproof.suite.suite import Suite
from oloproof.usercode.dependencies import watching

_ATTEMPTS_SHOWN = 5
_RERUN_IF_NEEDED = " If this comment is not updated then, re-run the job."


def gate(job: Job, gating: Gating, subject: Subject) -> Outcome:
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
    earlier, spent = earlier_attempts(job, stamp)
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
        return store_shard(job, piece, base.egress)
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

    terms = replace(
        terms,
        states={decision.rule.id: decision.state for decision in result.decisions},
        overridable=tuple(d.rule.id for d in result.decisions if d.overridable),
        under_review="" if base.other_changes else review_digest(result),
    )
    if gating.number and (terms.overridable or "MANUAL_REVIEW" in terms.states.values()):
        if gating.queued_on:  # In a queue, a command names the pull request's own head.
            stamp = stamp._replace(sha=read_pull(job.rest, gating.number).head_sha)
        approved = with_approvals(options.gate, job, gating.number, stamp.sha, terms.under_review)
        if approved != options.gate:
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
    stored, run = base.baseline, None
    if job.inputs.shard == "merge":
        run = merge_shards(job, suite)
        called = run.system.target if suite.config.system.http else None
        candidate = suite.aimed_at(called, run.system.version)
    else:
        candidate = aim(job, suite, sha, base.built_from)
    if url := job.inputs.baseline_url:
        live = _LiveBaseline(url, suite, candidate, base, options)
        if stored and not live.replaces(stored.run):
            terms = replace(terms, live_cases=len(live.lacking))
            baseline = live.fill_in(stored.run)
        else:
            terms, baseline = replace(terms, baseline_sha="", distance=0), live.whole()
        options = dataclasses.replace(options, baseline=baseline)
    return _compare(run or run_suite(candidate, options), suite, base, options), terms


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
        self, url: str, suite: Suite, candidate: Suite, base: ComparisonBase, options: RunOptions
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
        if any(compares(rule) and rule.metric in timed for rule in outline.policy.rules):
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
        history = carry_history(compare_runs(live, None), stored, {}).history
        points = stored.history.points if stored.history else ()
        return replace(live, history=history and replace(history, points=points))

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
        live = self._run(dataclasses.replace(self._suite, cases=cases, outline=outline))
        fresh, history = {case.id: case for case in live.cases}, stored.history
        if history:
            # A mark's value for an edited case is of the case as it was.
            marks = tuple(
                replace(mark, values={c: v for c, v in mark.values.items() if c not in fresh})
                for mark in history.marks
            )
            history = replace(history, marks=marks)
        joined = {case.id: case for case in stored.cases} | fresh
        return replace(stored, id=new_run_id(), cases=tuple(joined.values()), history=history)

    def _run(self, suite: Suite) -> Run:
        on_base = self._base.source.suite
        system = on_base.config.system if on_base else None
        return run_live_baseline(suite, self._url, self._candidate, self._options, system)


def _grading(suite: SuiteDefinition) -> set[tuple[str, str, int]]:
    return {(metric.id, metric.version, metric.revision) for metric in suite.metrics}


def unaffected(job: Job, stamp: Stamp, *notes: str) -> Outcome:
    said = (
        f"Candidate {code(stamp.sha[:7])} touches nothing in the suite's `paths`, and none of its "
        "own files, so the system was not called."
    )
    footer = f"<sub>{' · '.join(['Oloproof', code(job.name), *links(job, stamp.run_id)])}</sub>"
    title = "OK to merge: this change cannot affect the system"
    return Outcome.without_run("ALLOW", title, said, *notes, footer)


def frame(job: Job, result: Result, terms: Terms, stamp: Stamp, link: str | None) -> Framing:
    """Word what only the Action knows. `link` leads to the artifact, if it was uploaded."""
    branch, sha = code(terms.base_branch, 60), stamp.sha
    notes = []
    if not (result.baseline or result.run.options.baseline_required):
        notes.append("This pull request installs the suite, so there is no baseline yet.")
    if terms.live_cases:
        cases = counted(terms.live_cases, "case")
        notes.append(f"The baseline of {cases} that had none was run at `baseline-url`.")
    if terms.earlier:
        notes.append(_earlier_attempts_note(job, terms.earlier))
    get_baseline = (
        f"Record a baseline: run this workflow on {branch}, by a push or `workflow_dispatch`, "
        "then update this branch or re-run the job."
    )
    if not result.run.imported:
        get_baseline += " Or set `baseline-url`."
    add_cases = (
        f"A case is compared only if {branch} has run it. Set `baseline-url`, so that added cases "
        f"are run there, or push them to {branch} first: a pull request that only adds them "
        "meets this same rule."
    )
    return Framing(
        before=branch,
        after="This PR",
        compared=f"Candidate {code(sha[:7])}{_against(terms, branch) if result.baseline else ''}",
        notes=tuple(notes),
        accept=(
            "If this is meant, someone with write access comments "
            f"{code(f'/oloproof accept {sha}')}.{_RERUN_IF_NEEDED}"
        ),
        override=(
            "If this is a known trade-off, someone with write access comments "
            f"{code(f'/oloproof override {sha} <reason>')}.{_RERUN_IF_NEEDED}"
        ),
        get_baseline=get_baseline,
        add_cases="They are run at `baseline-url` too." if terms.has_baseline_url else add_cases,
        reproduce=_reproduce(job, result, stamp.run_id) if link else "",
        links=links(job, stamp.run_id, link),
        advisory=job.inputs.advisory,
    )


def _earlier_attempts_note(job: Job, earlier: tuple[Status, ...]) -> str:
    lines = [f"{counted(len(earlier), 'earlier attempt')} on this commit, oldest first:"]
    if len(earlier) > _ATTEMPTS_SHOWN:
        lines.append("- …")
    for status in earlier[-_ATTEMPTS_SHOWN:]:
        url = job.rest.workflow.attempt_url(status.stamp)
        lines.append(f"- {code(status.description, 140)} ([job log]({url}))")
    return "\n".join(lines)


def links(job: Job, run_id: int | None = None, report: str | None = None) -> tuple[str, ...]:
    log = f"[job log]({job.rest.workflow.run_url(run_id)})"
    return (f"[full report]({report})", log) if report else (log,)


def _against(terms: Terms, branch: str) -> str:
    if not terms.baseline_sha:
        return " against the live baseline at `baseline-url`"
    base = "this PR's base"
    where = f"{counted(terms.distance, 'commit')} before {base}" if terms.distance else base
    return f" against {branch} at {code(terms.baseline_sha[:7])} ({where})"


def _reproduce(job: Job, result: Result, run_id: int) -> str:
    """The shell commands that reach the same decision from the artifact."""
    if not result.baseline and any(map(compares, result.run.policy.rules)):
        return ""
    folder, workspace = f"oloproof-{run_id}", job.rest.workflow.workspace
    command = ["oloproof", "gate", f"{folder}/{RUN_FILE}"]
    if result.baseline:
        command = ["oloproof", "compare", f"{folder}/{RUN_FILE}", f"{folder}/{BASELINE_FILE}"]
    if (config := job.inputs.config).is_relative_to(workspace):
        config = config.relative_to(workspace)
    if config.as_posix() != "oloproof.yaml":
        command += ["--config", config.as_posix()]
    download = ["gh", "run", "download", str(run_id), "-n", job.artifact("run"), "-D", folder]
    return f"{shlex.join(download)}\n{shlex.join(command)}"
