"""Run a suite and decide it: the one path behind `oloproof run` and `evaluate`."""

from dataclasses import replace

from oloproof.engine.options import RunOptions
from oloproof.engine.running import run_suite
from oloproof.engine.stored import check_baseline
from oloproof.gate.fit import require_applicable_rule
from oloproof.model.errors import ConfigError
from oloproof.model.result import Result
from oloproof.model.run import Run
from oloproof.suite.suite import Suite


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
        live = replace(live, config=live.config.model_copy(update={"system": system}))
    return run_suite(live, replace(options, baseline=None, whole=True, reuse=False, shard=None))
