"""The calls that `oloproof` exports for scripts, notebooks and tests."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oloproof.console import user_name
from oloproof.engine.stored_runs import (
    Deciding,
    RunReference,
    decide_stored,
    import_and_decide,
    run_and_decide,
)
from oloproof.files import ProjectFiles
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Override, Policy
from oloproof.model.result import Result
from oloproof.model.run import Observer
from oloproof.report.escape import plain
from oloproof.run_file import claim_run_file
from oloproof.settings import YamlDocument
from oloproof.suite.dataset import build_cases
from oloproof.suite.policy import PolicySource, from_here, load_policy
from oloproof.suite.suite import Suite, build_suite, names_results, read_config
from oloproof.usercode.declarations import declaration_of
from oloproof.usercode.process import name_of

Policies = PolicySource | Sequence[PolicySource] | None

_CONFIG = Path("oloproof.yaml")
_log = logging.getLogger("oloproof")


def evaluate(
    config: str | Path | None = None,
    *,
    system: Callable[..., Any] | str | Mapping[str, Any] | None = None,
    dataset: str | Path | Mapping[str, Any] | Iterable[Mapping[str, Any]] | None = None,
    evaluators: Sequence[Callable[..., Any] | Mapping[str, Any]] | None = None,
    policy: Policies = None,
    baseline: Result | RunReference | None = None,
    url: str | None = None,
    system_version: str | None = None,
    reuse: bool | None = None,
    out: str | Path | None = None,
    accepted_by: str | None = None,
    override: str | None = None,
    results: str | Path | Sequence[str | Path] = (),
    **settings: Any,
) -> Result:
    """Run a suite and decide it. Blocks until done, also inside a running event loop.

    The suite is a config file, or `system`, `dataset` and `evaluators`, or a file with some of
    them replaced. `settings` are further config keys, such as `replicates=3`. With `results`,
    another tool's files are read in place of all that.
    """
    patterns = [str(results)] if isinstance(results, str | Path) else list(map(str, results))
    out = None if out is None else Path(out)
    if out:
        claim_run_file(out, [baseline, *patterns])
    parts: dict[str, Any] = {"system": system, "dataset": dataset, "evaluators": evaluators}
    given = {key: value for key, value in parts.items() if value is not None}
    in_code = len(given) == len(parts) or (given and not _CONFIG.exists())
    path = Path(config) if config else None if in_code else _CONFIG
    asked = _deciding(path, policy, accepted_by, override)
    how: dict[str, Any] = {"url": url, "system_version": system_version, "reuse": reuse, "out": out}
    how["baseline"] = None if baseline is None else _reference(baseline)
    if patterns or (path and names_results(path)):
        result = import_and_decide(patterns, asked, **how | given | settings)
    else:
        result = run_and_decide(_suite(path, given | settings, policy), asked, **how)
    for cause, records in result.missing_causes.items():
        _Logged().notice(f"{len(records):,} missing: {records[0].first_failure() or cause}")
    return result


def compare(
    candidate: Result | RunReference,
    baseline: Result | RunReference,
    *,
    policy: Policies = None,
    config: str | Path | None = None,
    accepted_by: str | None = None,
    override: str | None = None,
) -> Result:
    """Decide two runs that exist already. A run is a result, a run file, an id or `latest`."""
    asked = _deciding(config, policy, accepted_by, override)
    return decide_stored(_reference(candidate), _reference(baseline), asked)


def assert_gate(result: Result) -> None:
    """Fail a test unless rules were decided and the gate allows."""
    __tracebackhide__ = True
    if result.gate not in ("ALLOW", "WARN"):
        from oloproof.report.terminal import run_text

        raise AssertionError(run_text(result))


class _Logged(Observer):
    def notice(self, message: str) -> None:
        _log.warning("%s", plain(message))

    def printed(self, line: str) -> None:
        _log.info("%s", plain(line))


def _deciding(
    config: str | Path | None, policy: Policies, accepted_by: str | None, reason: str | None
) -> Deciding:
    override = None if reason is None else Override(user_name(), reason)
    return Deciding(Path(config or _CONFIG), _Logged(), _sources(policy), accepted_by, override)


def _reference(run: Result | RunReference) -> RunReference:
    return run.run if isinstance(run, Result) else run


def _sources(policy: Policies) -> list[PolicySource]:
    return [policy] if isinstance(policy, str | Path | dict) else list(policy or ())


def _suite(config: Path | None, settings: dict[str, Any], policy: Policies) -> Suite:
    """Build a suite from `settings`, which replace the keys of the config file if there is one."""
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
        elif key == "dataset" and isinstance(value, Mapping):
            value = {k: str(Path(v).absolute()) if k == "path" else v for k, v in value.items()}
        elif key == "dataset":
            cases, value = build_cases(enumerate(value, 1), "dataset"), "dataset"
        document.data = {**(document.data or {}), key: value}
    sources = from_here(_sources(policy))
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
