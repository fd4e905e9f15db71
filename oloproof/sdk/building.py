"""Turn the SDK's arguments into the document that a config file would have held."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from oloproof.model.errors import ConfigError
from oloproof.model.files import ProjectFiles
from oloproof.model.policy import Policy
from oloproof.model.yaml_document import YamlDocument
from oloproof.suite.dataset import build_cases
from oloproof.suite.policy import PolicySource, from_here, load_policy
from oloproof.suite.suite import Suite, build_suite, read_config
from oloproof.usercode.declarations import declaration_of
from oloproof.usercode.settings import name_of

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
