"""Set a run beside its baseline and decide it. Every front gets its `Result` here."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from oloproof import features
from oloproof.engine.runner import RunOptions, run_suite
from oloproof.gate.rule_kinds import require_applicable_rule
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Policy
from oloproof.model.result import Result
from oloproof.model.run import Observer, Run
from oloproof.suite.suite import Suite

PolicySources = Sequence[str | Path | dict[str, object]]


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


def decide_stored(
    run: Run,
    baseline: Run | None,
    config: Path,
    policies: PolicySources | Policy = (),
    accepted_by: str | None = None,
    observer: Observer | None = None,
    gating: bool = True,
) -> Result:
    """Decide by `policies`, or the files beside the config, or the run's own policy.

    A gate needs a rule to decide. A plan or a page, with `gating` off, does not.
    """
    from oloproof.gate.decide import decide

    policy = _policy_for(run, config, policies)
    if gating and not policy.rules:
        raise ConfigError(
            f"There is no policy to decide by. Put release.yaml or compare.yaml beside {config}, "
            "or name one with --policy (`policy=` in Python)."
        )
    if gating:
        require_applicable_rule(policy, baseline is not None)
    if baseline and not policies:
        run = replace(run, policy=policy)  # So that relaxing it since the run shows as a change.
    if baseline:
        check_baseline(baseline, run.project)
        run = _with_regrading(run, baseline, config, observer or Observer())
    return decide(_validated_here(run, config), policy, baseline, accepted_by=accepted_by)


def _policy_for(run: Run, config: Path, policies: PolicySources | Policy) -> Policy:
    from oloproof.suite.policy import from_here, load_policy, project_files

    if isinstance(policies, Policy):
        return policies
    policy = load_policy(project_files(config), from_here(policies))
    return policy if policy.rules else run.policy


def _validated_here(run: Run, config: Path) -> Run:
    """Like the policy, a validation beside the config replaces the one that the run carries."""
    from oloproof.suite.policy import project_files

    return replace(
        run, metrics=features.hook("with_validations")(run.metrics, project_files(config))
    )


def _with_regrading(run: Run, baseline: Run, config: Path, observer: Observer) -> Run:
    """Evaluators come only from the local suite: a run file never gets to run code."""
    done = run.alignment and run.alignment.baseline_id == baseline.id
    if done or not config.is_file() or _graded_alike(run, baseline):
        return run
    from oloproof.engine.runner import aligned
    from oloproof.suite.suite import load_suite

    return aligned(run, baseline, load_suite(config), observer)


def _graded_alike(run: Run, baseline: Run) -> bool:
    old = {record.id: record for record in baseline.cases}
    return all(baseline.source_like(metric) for metric in run.metrics) and all(
        record.same_reference(old.get(record.id, record)) for record in run.cases
    )


def run_and_decide(suite: Suite, options: RunOptions, accepted_by: str | None = None) -> Result:
    policy, baseline = suite.outline.policy, options.baseline
    if baseline:
        check_baseline(baseline, suite.config.project)
    if not options.whole:
        require_applicable_rule(policy, baseline is not None)
    run = run_suite(suite, options)

    # Imported last: the run has been loading it in the background.
    from oloproof.gate.decide import decide

    return decide(run, policy, baseline, accepted_by=accepted_by)


def run_live_baseline(suite: Suite, url: str, candidate: Suite | None, options: RunOptions) -> Run:
    """The same suite against the deployment to compare with, timed in this same job."""
    live = suite.aimed_at(url, "live")
    if candidate and candidate.config.system.http == live.config.system.http:
        raise ConfigError(
            "The baseline's URL is the candidate's own, so it would be compared with itself. "
            "Point it at the deployment to compare with."
        )
    if http := live.config.system.http:
        # Its version is whatever happens to be deployed there, so there is none to hold it to.
        unchecked = http.model_copy(update={"version_path": None})
        system = live.config.system.model_copy(update={"http": unchecked})
        live = dataclasses.replace(live, config=live.config.model_copy(update={"system": system}))
    return run_suite(
        live, dataclasses.replace(options, baseline=None, whole=True, reuse=False, shard=None)
    )
