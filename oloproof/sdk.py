"""The calls that `oloproof` exports for scripts, notebooks and tests."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oloproof.engine.comparison import decide_stored, run_and_decide
from oloproof.engine.runner import RunOptions
from oloproof.files import ProjectFiles
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Policy
from oloproof.model.result import Result
from oloproof.model.run import Observer, Run
from oloproof.report.escape import plain
from oloproof.run_file import save_run
from oloproof.settings import YamlDocument
from oloproof.store import find_run
from oloproof.suite.dataset import build_cases
from oloproof.suite.policy import PolicySource, from_here, load_policy
from oloproof.suite.suite import Suite, build_suite, read_config
from oloproof.usercode.declarations import declaration_of
from oloproof.usercode.process import name_of

Policies = PolicySource | Sequence[PolicySource] | None


def as_sources(policy: Policies) -> list[PolicySource]:
    return [policy] if isinstance(policy, str | Path | dict) else list(policy or ())


def suite_from(config: Path | None, settings: dict[str, Any], policy: Policies) -> Suite:
    """`settings` replace the keys of the file, if there is one."""
    if config:
        files, document = read_config(config)
    else:
        files, document = ProjectFiles(Path.cwd()), YamlDocument("evaluate()", {"project": "sdk"})
    cases = None
    for key, value in settings.items():
        if key == "system":
            value = dict(value) if isinstance(value, Mapping) else {"callable": value}
        elif key == "evaluators":
            value = [_evaluator(item) for item in value]
        elif key == "dataset" and isinstance(value, str | Path):
            value = str(Path(value).absolute())
        elif key == "dataset":
            cases, value = build_cases(enumerate(value, 1), "dataset"), "dataset"
        document.data = {**(document.data or {}), key: value}
    sources = from_here(as_sources(policy))
    # A suite made in code does not pick up the policy files that happen to lie nearby.
    rules = load_policy(files, sources) if config or sources else Policy()
    return build_suite(document, files, rules, cases)


def _evaluator(item: Any) -> Any:
    if isinstance(item, str):
        raise ConfigError(f'Write the evaluator as {{"type": "{item}", "criterion": NAME}}.')
    if not callable(item):
        return dict(item) if isinstance(item, Mapping) else item
    declared = declaration_of(item)
    return {
        "type": "python",
        "criterion": declared.name or name_of(item),
        "callable": item,
        "score_range": declared.score_range,
    }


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
