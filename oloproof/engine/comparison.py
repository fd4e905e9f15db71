"""Set a run beside its baseline and decide it. Every front gets its `Result` here."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from oloproof.engine.runner import RunOptions, aligned, run_suite
from oloproof.files import ProjectFiles
from oloproof.gate.rule_kinds import compares
from oloproof.gate.suite_changes import suite_changes, swapped_input_files
from oloproof.model.case import CaseRecord, Verdict
from oloproof.model.errors import ConfigError, ExitCode
from oloproof.model.history import History
from oloproof.model.policy import GateOptions, Override, Policy
from oloproof.model.result import Result
from oloproof.model.run import Alignment, Change, Metric, Observer, Run, SuiteDefinition
from oloproof.suite.policy import load_policy
from oloproof.suite.suite import Suite
from oloproof.systems.settings import SystemSettings


def compare_runs(
    run: Run,
    baseline: Run | None,
    *,
    policy: Policy | None = None,
    policy_is_trial: bool = False,
    options: GateOptions | None = None,
    suite: Suite | None = None,
    base_suite: SuiteDefinition | None = None,
    other_changes: Sequence[Change] = (),
    observer: Observer | None = None,
) -> Result:
    """Decide `run`, by default with the policy and the options that it remembers.

    `suite` grades the baseline again where it was graded differently. Changes are listed against
    `base_suite`, the suite on the base branch, or else against the baseline's own; the caller
    adds those that only it can see as `other_changes`. The result's run remembers all of this,
    so `compare_runs(result.run, baseline)` gives the same answer anywhere.

    A `policy` counts as an edit to the suite's own, unless `policy_is_trial`.
    """
    # Imported late, because a run loads it in the background while it waits for the system.
    from oloproof.gate.decide import decide

    if baseline:
        _require_distinct(run, baseline)
    given = run
    if baseline and suite:
        run = aligned(run, baseline, suite, observer or Observer())
    reviewed = run.policy if policy_is_trial else policy
    alignment = _alignment(run, baseline, reviewed, base_suite, other_changes)
    run = replace(run, policy=policy or run.policy, alignment=alignment)
    run = replace(run, options=options or _remembered_options(given, run))
    if baseline is None and alignment.baseline_id:
        alone = replace(run, alignment=Alignment(None, changes=alignment.changes))
        required = replace(run.options, baseline_required=True)
        return _lacking_baseline(replace(decide(alone, run.policy, None, required), run=run))
    return decide(run, run.policy, baseline)


def carry_history(
    result: Result,
    previous: Run | None,
    overrides: Mapping[str, Override] | None = None,
    alignment: Alignment | None = None,
) -> Run:
    """The result's run as the next baseline, carrying on the history of `previous`.

    `overrides`, by rule, are those that let this version in. By default they are the result's.
    A run that was not compared with `previous` needs the `alignment` from `regraded_for_marks`.
    """
    from oloproof.gate.history import extend_history

    if previous and previous.history is None:
        previous = extend_history(compare_runs(previous, None), None, {})
    if overrides is None:
        overrides = {d.rule.id: d.override for d in result.decisions if d.override}
    return extend_history(result, previous, overrides, alignment)


def regraded_for_marks(
    run: Run, previous: Run, suite: Suite, observer: Observer
) -> Alignment | None:
    """Grade `previous` again if the suite was edited, to show which cases keep their mark."""
    rules = (*run.policy.rules, *previous.policy.rules)
    guarded = {rule.metric for rule in rules if rule.against == "best"}
    sources = guarded | {metric.source for metric in run.metrics if metric.id in guarded}
    metrics = tuple(metric for metric in run.metrics if metric.id in sources)
    if not guarded or graded_alike(replace(run, metrics=metrics), previous):
        return None
    return aligned(run, previous, suite, observer).alignment


def held_to_marks(live: Run, stored: Run, alignment: Alignment | None) -> Run:
    """Give a live baseline the marks of the stored one, without making it a point of history."""
    from oloproof.gate.history import next_marks

    history = stored.history or History()
    return replace(live, history=replace(history, marks=next_marks(live, stored, alignment)))


def remembered_baseline(run: Run) -> str | None:
    """The id of the run that this one was last compared with."""
    return run.alignment.baseline_id if run.alignment else None


def _require_distinct(run: Run, baseline: Run) -> None:
    if baseline.id == run.id:
        raise ConfigError(f"{run.id} would be compared with itself. Name another baseline.")
    if run.imported and baseline.imported and {*run.imported.stamps} & {*baseline.imported.stamps}:
        raise ConfigError(
            "A results file is the very one that the baseline was read from, so it is left from "
            "an earlier run. Delete it, and run the tool again."
        )


def _alignment(
    run: Run,
    baseline: Run | None,
    policy: Policy | None,
    base_suite: SuiteDefinition | None,
    other_changes: Sequence[Change],
) -> Alignment:
    alignment = run.alignment or Alignment(None)
    if baseline and alignment.baseline_id != baseline.id:
        alignment = Alignment(baseline.id)
    present = replace(run, policy=policy or run.policy)
    if base_suite:
        changes = [*suite_changes(base_suite, present)]
        if baseline:
            changes += swapped_input_files(baseline, run)
            outdated = _outdated_cases(present, baseline, base_suite, alignment)
            alignment = replace(alignment, outdated=tuple(outdated))
    elif alignment.changes is None:
        changes = [*suite_changes(baseline, present)] if baseline else []
    else:
        changes = [*alignment.changes]
        if baseline and policy:
            # The policy and the validations are files that may have been edited since the run.
            fresh = suite_changes(baseline, present)
            changes += [change for change in fresh if change.subject == "validation"]
            if not same_policy(policy, run.policy):
                changes = [change for change in changes if change.subject != "rule"]
                changes[:0] = [change for change in fresh if change.subject == "rule"]
    return replace(alignment, changes=tuple(dict.fromkeys([*changes, *other_changes])))


def same_policy(one: Policy, other: Policy) -> bool:
    """Whether two policies have the same rules, wherever those are written."""
    first, second = ({replace(rule, place="") for rule in p.rules} for p in (one, other))
    return first == second


def _remembered_options(before: Run, now: Run) -> GateOptions:
    """The run's own options, less an acceptance or override that was given for something else."""

    def subject(run: Run) -> object:
        changes = run.alignment.changes if run.alignment else None
        return remembered_baseline(run), {change for change in changes or () if change.weakens}

    if subject(before) == subject(now) and same_policy(before.policy, now.policy):
        return before.options
    return replace(before.options, accepted_by=None, override=None)


def _outdated_cases(
    run: Run, baseline: Run, base_suite: SuiteDefinition, alignment: Alignment
) -> Iterator[str]:
    """The cases on which the baseline no longer speaks for the base branch.

    The base branch changed or added them after the baseline, or changed an evaluator so that
    their old outputs now do worse. Its system may have changed in step, so grading the old
    outputs again would understate it, and any candidate would seem to gain.
    """
    on_base = {record.id: record for record in base_suite.cases}
    in_baseline = {record.id: record for record in baseline.cases}
    compared = {rule.metric for rule in run.policy.rules if compares(rule)}
    criteria = {metric.source for metric in run.metrics if metric.id in compared}
    edited = [
        metric
        for metric in base_suite.metrics
        if metric.id in criteria
        and all(
            old.version != metric.version or old.edited_files(metric) for old in baseline.metrics
        )
    ]
    for record in run.cases:
        if (base := on_base.get(record.id)) is None:
            continue
        old, regraded = in_baseline.get(record.id), alignment.regraded.get(record.id, {})
        # A live baseline ran the candidate's cases, so it may match those instead.
        if (
            old is None
            or not any(old.same_input(c) and old.same_reference(c) for c in (base, record))
            or any(_did_worse(old, metric, regraded.get(metric.id, ())) for metric in edited)
        ):
            yield record.id


def _did_worse(old: CaseRecord, metric: Metric, regraded: Sequence[Verdict]) -> bool:
    """Whether a new verdict is worse than the stored one. With none stored, the best is assumed."""
    sign, best = (-1, metric.low) if metric.lower_is_better else (1, metric.high)
    for attempt, verdict in zip(old.attempts, regraded, strict=False):
        stored = attempt.verdicts.get(metric.id, Verdict("missing")).value
        before = best if stored is None else stored
        if verdict.value is not None and sign * verdict.value < sign * before:
            return True
    return False


def _lacking_baseline(result: Result) -> Result:
    """Keep a run from passing only because its baseline is not at hand.

    It blocks if the baseline could have changed the decision, and otherwise warns.
    """
    decisions = tuple(
        replace(decision, effect="block") if compares(decision.rule) else decision
        for decision in result.decisions
    )
    result = replace(result, decisions=decisions)
    if result.exit_code:
        return result
    added = any((change.subject, change.action) == ("case", "added") for change in result.changes)
    if added or any(decision.effect == "block" for decision in decisions):
        return replace(result, gate="BLOCK", exit_code=int(ExitCode.INSUFFICIENT_EVIDENCE))
    return replace(result, gate="WARN") if result.gate == "ALLOW" else result


def present_policy(run: Run, files: ProjectFiles) -> Policy:
    """The policy that decided `run`, read again from the project's files if they are there."""
    own = run.policy
    if any(rule.place == "policy" for rule in own.rules):
        return own  # It was given in code.
    if own.named:
        return load_policy(files, own.files) if all(map(files.exists, own.files)) else own
    policy = load_policy(files)
    return policy if policy.rules else own


def check_baseline(baseline: Run, project: str) -> Run:
    if baseline.project != project:
        raise ConfigError(
            f"The baseline is from the project `{baseline.project}` and the candidate from "
            f"`{project}`. Compare two runs of one suite."
        )
    if baseline.status != "complete":
        ending = "stopped early" if baseline.status == "stopped_early" else "was interrupted"
        raise ConfigError(
            f"{baseline.id} cannot be a baseline: it {ending}. "
            "Run it whole with `oloproof run --reuse --out FILE`."
        )
    return baseline


def graded_alike(run: Run, baseline: Run) -> bool:
    """Whether the baseline's verdicts hold as they are, with nothing to grade again."""
    old = {record.id: record for record in baseline.cases}
    return all(baseline.source_like(metric) for metric in run.metrics) and all(
        record.same_reference(old.get(record.id, record)) for record in run.cases
    )


def run_live_baseline(
    suite: Suite,
    url: str,
    candidate: Suite | None,
    options: RunOptions,
    system: SystemSettings | None = None,
) -> Run:
    """Run the suite against the deployment to compare with, timed in this same job.

    `system` is the base branch's block, which says how that deployment expects to be called.
    """
    live = _with_system(suite, system or suite.config.system).aimed_at(url, "live")
    if candidate and _address(candidate) in (_address(live), _address(candidate.aimed_at(url))):
        raise ConfigError(
            "The baseline's URL is the candidate's own, so it would be compared with itself. "
            "Point it at the deployment to compare with."
        )
    if http := live.config.system.http:
        # Its version is whatever happens to be deployed there, so there is none to hold it to.
        unchecked = http.model_copy(update={"version_path": None})
        live = _with_system(live, live.config.system.model_copy(update={"http": unchecked}))
    return run_suite(
        live, dataclasses.replace(options, baseline=None, whole=True, reuse=False, shard=None)
    )


def _address(suite: Suite) -> object:
    """Where the suite's requests go, in a form that is equal however the URL was written."""
    from oloproof.systems.request import address_of

    if (url := address_of(suite.config.system)) is None:
        return None
    host = "localhost" if url.host in ("127.0.0.1", "::1", "0.0.0.0") else url.host.rstrip(".")
    return host, url.port, url.path.rstrip("/"), sorted(url.params.multi_items())


def _with_system(suite: Suite, system: SystemSettings) -> Suite:
    return dataclasses.replace(suite, config=suite.config.model_copy(update={"system": system}))


def unfit_as_baseline(run: Run) -> str | None:
    """Why later runs could not be compared with this one, or None if they can."""
    if run.status != "complete":
        return "it stopped early" if run.status == "stopped_early" else "it was interrupted"
    if run.outage:
        return f"calling was given up ({run.outage.rstrip('.')})"
    if run.lost_shards:
        return f"{len(run.lost_shards)} of its {run.shard_count} shards are missing"
    allowed = {r.metric: r.max_missing_fraction for r in run.policy.rules if compares(r)}
    for metric in run.metrics:
        if not metric.graded and metric.id not in allowed:
            continue
        cases = [record for record in run.cases if metric.source not in record.excluded]
        missing = sum(not _has_value(record, metric) for record in cases)
        if missing > allowed.get(metric.id, 0.5) * len(cases):
            return f"{missing:,} of {len(cases):,} cases have no result for `{metric.id}`"
    return None


def _has_value(record: CaseRecord, metric: Metric) -> bool:
    if metric.kind == "preference":  # A pairwise judge needs only the baseline's answer.
        return any(not attempt.execution.failure for attempt in record.attempts)
    if not metric.graded:
        return any(metric.source in attempt.execution.measures for attempt in record.attempts)
    verdicts = (attempt.verdicts.get(metric.source) for attempt in record.attempts)
    return any(verdict and verdict.outcome != "missing" for verdict in verdicts)
