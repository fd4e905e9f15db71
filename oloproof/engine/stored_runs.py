"""Run or decide a project's runs, and keep each decision: what the CLI and the SDK share."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from oloproof import features
from oloproof.engine.comparison import (
    carry_history,
    check_baseline,
    compare_runs,
    graded_alike,
    present_policy,
    remembered_baseline,
    run_live_baseline,
    unfit_as_baseline,
)
from oloproof.engine.runner import RunOptions, run_suite
from oloproof.files import ProjectFiles
from oloproof.gate.rule_kinds import require_applicable_rule
from oloproof.model.errors import ConfigError, ExitCode
from oloproof.model.policy import GateOptions, Override, Policy
from oloproof.model.result import Result
from oloproof.model.run import Observer, Run
from oloproof.run_file import save_run
from oloproof.store import Store, find_run, has_store, open_store, store_folder
from oloproof.suite.policy import PolicySource, from_here, load_policy, project_files
from oloproof.suite.suite import Suite, load_suite
from oloproof.usercode.opened_files import with_unproven_files

RunReference = Run | str | Path
"""A run, or its file, its id, a unique prefix or `latest`."""


@dataclass(frozen=True)
class Deciding:
    """What a person asked of a decision."""

    config: Path
    observer: Observer
    policies: Sequence[PolicySource] = ()
    accepted_by: str | None = None
    override: Override | None = None

    def __post_init__(self) -> None:
        if self.override and not self.override.reason.strip():
            raise ConfigError("An override needs a reason. Say why the change may merge.")

    def options(self, remembered: GateOptions) -> GateOptions:
        accepted_by = self.accepted_by or remembered.accepted_by
        override = self.override or remembered.override
        return replace(remembered, accepted_by=accepted_by, override=override)


def run_and_decide(
    suite: Suite,
    asked: Deciding,
    url: str | None = None,
    system_version: str | None = None,
    *,
    baseline: RunReference | None = None,
    baseline_url: str | None = None,
    reuse: bool | None = None,
    out: Path | None = None,
) -> Result:
    """Run `suite` and decide it. The store keeps the decision and the baseline."""
    candidate, policy = suite.aimed_at(url, system_version), suite.outline.policy
    if baseline is not None and baseline_url is not None:
        raise ConfigError("Give --baseline or --baseline-url, not both.")
    compares = baseline is not None or baseline_url is not None
    _require_something_to_do(policy, asked.config, compares, out)
    # With --out, a comparison is also the next baseline where later ones will depend on that.
    chained = suite.outline.auto or _needs_history(policy)
    options = RunOptions(
        reuse=suite.config.reuse if reuse is None else reuse,
        whole=out is not None and (chained or not compares),
        observer=asked.observer,
        gate=asked.options(GateOptions()),
    )
    old = None
    if baseline_url is not None:
        old = run_live_baseline(suite, baseline_url, candidate, options)
        with Store(store_folder(suite.files.root)) as store:
            store.keep_as_baseline(old)
    elif baseline is not None:
        old = find_baseline(baseline, asked, suite.config.project, suite)
    run = run_suite(candidate, dataclasses.replace(options, baseline=old))
    return _conclude(run, old, asked, suite.files, out)


def import_and_decide(
    patterns: Sequence[str],
    asked: Deciding,
    system_version: str | None = None,
    *,
    baseline: RunReference | None = None,
    out: Path | None = None,
    **for_a_system: object,
) -> Result:
    """Read another tool's results as a run, store it and decide it.

    `patterns` replace the config's `results`. The options `for_a_system` must all be None.
    """
    if given := [name for name, value in for_a_system.items() if value is not None]:
        option = given[0].replace("_", "-")
        raise ConfigError(f"`{option}` does not apply to results from a file. Leave it out.")
    if not all(map(str.strip, patterns)):
        raise ConfigError("The name of the results file is empty. Did the tool's step fail?")
    read = features.hook("import_results")
    run: Run = read(patterns, asked.config, asked.policies, version=system_version)
    if baseline is None and out is None and not (run.policy.files or asked.policies):
        # A first look, with no policy: show the figures, and block for want of a baseline.
        run = replace(run, options=GateOptions(baseline_required=True))
    else:
        _require_something_to_do(run.policy, asked.config, baseline is not None, out)
    old = None if baseline is None else find_baseline(baseline, asked, run.project, run)
    return _conclude(run, old, asked, project_files(asked.config), out)


def _require_something_to_do(
    policy: Policy, config: Path, compares: bool, out: Path | None
) -> None:
    """Refuse a comparison with no rule, and a run that neither records nor decides its rules."""
    if compares:
        _require_policy(policy, config)
    elif out is None:
        require_applicable_rule(policy, has_baseline=False)


def _needs_history(policy: Policy) -> bool:
    return any(rule.against == "best" for rule in policy.rules)


def _conclude(
    run: Run, baseline: Run | None, asked: Deciding, files: ProjectFiles, out: Path | None
) -> Result:
    """Decide a new run, store the decision, and write the run file."""
    base_suite = baseline and with_unproven_files(baseline, run, files)
    result = compare_runs(run, baseline, options=asked.options(run.options), base_suite=base_suite)
    if (out or _needs_history(run.policy)) and run.status == "complete":
        result = replace(result, run=carry_history(result, baseline))
    with Store(store_folder(files.root)) as store:
        if not store.has_run(run.id):
            store.add_run(result.run)
        store.remember_decision(result.run, baseline)
    if out and baseline:
        save_run(result.run, out)
    elif out and not save_baseline(result.run, out, asked.observer):
        exit_code = result.exit_code or int(ExitCode.INSUFFICIENT_EVIDENCE)
        return replace(result, gate="BLOCK", exit_code=exit_code)
    return result


def save_baseline(run: Run, out: Path, observer: Observer) -> bool:
    """Write the run file, and say whether it is fit as a baseline. If not, it replaces no other."""
    problem = unfit_as_baseline(run)
    if problem and out.is_file() and out.stat().st_size:
        observer.notice(f"{out} keeps the earlier run. This one is no baseline, because {problem}.")
        return False
    save_run(run, out)
    if problem:
        observer.notice(f"The run in {out} is no baseline, because {problem}.")
    return not problem


def decide_stored(
    candidate: RunReference, baseline: RunReference | None, asked: Deciding, gating: bool = True
) -> Result:
    """Decide a run again, by default against the baseline and by the policy that it remembers.

    With `gating` off, as for a plan or a page, no rule is needed and nothing is stored.
    """
    config, files = asked.config, project_files(asked.config)
    run = candidate if isinstance(candidate, Run) else find_run(candidate, config)
    named = load_policy(files, from_here(asked.policies)) if asked.policies else None
    policy = named or present_policy(run, files)
    if baseline is None:
        old = stored_baseline(run, config)
    else:
        old = find_baseline(baseline, asked, run.project, run)
    if gating:
        _require_policy(policy, config)
        compares = old or remembered_baseline(run) or run.options.baseline_required
        require_applicable_rule(policy, has_baseline=bool(compares))
    is_known = old and old.id == remembered_baseline(run)
    result = compare_runs(
        replace(run, metrics=features.hook("with_validations")(run.metrics, files)),
        old,
        policy=policy,
        policy_is_trial=named is not None,
        suite=_suite_for_regrading(run, old, config),
        base_suite=with_unproven_files(old, run, files) if old and not is_known else None,
        observer=asked.observer,
    )
    signed = asked.accepted_by or asked.override
    if signed:
        result = compare_runs(result.run, old, options=asked.options(result.run.options))
    if gating and (signed or (baseline is not None and not named)):
        _remember(result, config)
    return result


def _suite_for_regrading(run: Run, baseline: Run | None, config: Path) -> Suite | None:
    """The local suite, if there may be grading to do. A run file never gets to run its own code."""
    if not baseline or baseline.id == remembered_baseline(run) or run.imported:
        return None
    needed = any(metric.judged for metric in run.metrics) or not graded_alike(run, baseline)
    return load_suite(config) if needed and config.is_file() else None


def _require_policy(policy: Policy, config: Path) -> None:
    if not policy.rules:
        raise ConfigError(
            f"There is no policy to decide by. Put release.yaml or compare.yaml beside {config}, "
            "or name one with --policy (`policy=` in Python)."
        )


def find_baseline(
    reference: RunReference, asked: Deciding, project: str, candidate: Suite | Run
) -> Run:
    if not isinstance(reference, Run):
        beside = candidate.cases if isinstance(candidate, Run) else candidate.records()
        reference = find_run(reference, asked.config, beside, project, asked.observer.notice)
    return check_baseline(reference, project)


def stored_baseline(run: Run, config: Path) -> Run | None:
    """The run that this one was last compared with, if the store has it."""
    if not ((run_id := remembered_baseline(run)) and has_store(config)):
        return None
    with open_store(config) as store:
        return store.load(run_id, run.cases) if store.has_run(run_id) else None


def _remember(result: Result, config: Path) -> None:
    """If the run is in the store, keep its decision there, with its baseline."""
    if not has_store(config):
        return
    run = result.run
    if result.baseline and _needs_history(run.policy) and run.status == "complete":
        run = carry_history(result, result.baseline)
    with open_store(config) as store:
        if not store.has_run(run.id):
            return
        if any(metric.kind == "preference" for metric in run.metrics) and not run.withheld:
            store.add_run(run)  # Its cases hold a pairwise judge's verdicts against this baseline.
        store.remember_decision(run, result.baseline)
