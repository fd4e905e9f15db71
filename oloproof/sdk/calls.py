"""`evaluate`, `compare` and `assert_gate`."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oloproof.engine.evaluating import run_and_decide
from oloproof.engine.options import RunOptions
from oloproof.engine.stored import decide_stored, find_run, save_run
from oloproof.model.evidence import CaseRecord
from oloproof.model.observer import Observer
from oloproof.model.result import Result
from oloproof.model.run import Run
from oloproof.report.inert import plain
from oloproof.sdk.building import Policies, as_sources, suite_from

RunReference = Result | Run | str | Path
_CONFIG = Path("oloproof.yaml")
_log = logging.getLogger("oloproof")


class _Logged(Observer):
    def notice(self, message: str) -> None:
        _log.warning("%s", plain(message))

    def printed(self, line: str) -> None:
        _log.info("%s", plain(line))


def evaluate(
    config: str | Path | None = None,
    *,
    system: Callable[..., Any] | str | Mapping[str, Any] | None = None,
    dataset: str | Path | Iterable[Mapping[str, Any]] | None = None,
    evaluators: Sequence[Callable[..., Any] | Mapping[str, Any]] | None = None,
    policy: Policies = None,
    baseline: RunReference | None = None,
    url: str | None = None,
    system_version: str | None = None,
    reuse: bool | None = None,
    out: str | Path | None = None,
    accepted_by: str | None = None,
    **settings: Any,
) -> Result:
    """Run a suite and decide it. Blocks until done, also inside a running event loop.

    The suite is a config file, or `system`, `dataset` and `evaluators`, or a file with some of
    them replaced. `settings` are further config keys, such as `replicates=3`.
    """
    parts = {"system": system, "dataset": dataset, "evaluators": evaluators}
    given = {key: value for key, value in parts.items() if value is not None}
    in_code = len(given) == len(parts) or (given and not _CONFIG.exists())
    path = Path(config) if config else None if in_code else _CONFIG
    suite = suite_from(path, given | settings, policy).aimed_at(url, system_version)
    options = RunOptions(
        baseline=None if baseline is None else _run(baseline, path or _CONFIG),
        reuse=suite.config.reuse if reuse is None else reuse,
        whole=out is not None and baseline is None,
        observer=_Logged(),
    )
    result = run_and_decide(suite, options, accepted_by)
    for cause, records in result.missing_causes.items():
        _Logged().notice(f"{len(records):,} missing: {records[0].first_failure() or cause}")
    if out is not None:
        save_run(result.run, Path(out))
    return result


def compare(
    candidate: RunReference,
    baseline: RunReference,
    *,
    policy: Policies = None,
    config: str | Path | None = None,
    accepted_by: str | None = None,
) -> Result:
    """Decide two runs that exist already. A run is a result, a run file, an id or `latest`."""
    path = Path(config or _CONFIG)
    run = _run(candidate, path)
    old = _run(baseline, path, run.cases)
    # A policy that was given in code is not replaced by files that happen to lie nearby.
    own = not (policy or config or run.policy.files) and run.policy.rules
    return decide_stored(
        run, old, path, run.policy if own else as_sources(policy), accepted_by, _Logged()
    )


def assert_gate(result: Result) -> None:
    """Fail a test unless rules were decided and the gate allows."""
    __tracebackhide__ = True
    if result.gate not in ("ALLOW", "WARN"):
        from oloproof.report.terminal import run_text

        raise AssertionError(run_text(result))


def _run(reference: RunReference, config: Path, beside: Sequence[CaseRecord] = ()) -> Run:
    if isinstance(reference, Result):
        return reference.run
    return reference if isinstance(reference, Run) else find_run(reference, config, beside)
