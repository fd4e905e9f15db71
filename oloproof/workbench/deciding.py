"""Decide a run for display. Unlike a gate, a page is wanted even when no rule applies."""

from pathlib import Path

from oloproof.engine.stored import PolicySources, check_baseline, decide_stored
from oloproof.gate.decide import decide
from oloproof.gate.kinds import compares
from oloproof.model.observer import Observer
from oloproof.model.result import Result
from oloproof.model.run import Run
from oloproof.suite.policy import from_here, load_policy, project_files


def decide_for_report(
    run: Run, baseline: Run | None, config: Path, policies: PolicySources, observer: Observer
) -> Result:
    given = load_policy(project_files(config), from_here(policies))
    policy = given if given.rules else run.policy
    if any(baseline or not compares(rule) for rule in policy.rules):
        return decide_stored(run, baseline, config, policies, observer=observer)
    return decide(run, policy, baseline and check_baseline(baseline, run.project))
