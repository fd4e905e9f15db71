"""Load a whole suite, and find every mistake that can be found before a call is made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from oloproof.evaluators.base import Evaluator
from oloproof.evaluators.table import EVALUATOR_TYPES, evaluator_class
from oloproof.gate.fit import check_rules
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.evidence import Case, CaseRecord
from oloproof.model.files import ProjectFiles
from oloproof.model.policy import Policy
from oloproof.model.run import Metric, Outline
from oloproof.model.settings import SettingError
from oloproof.model.yaml_document import YamlDocument
from oloproof.privacy.secrets import register_environment
from oloproof.suite.config import Config, DerivedMetric, slice_key
from oloproof.suite.dataset import load_dataset
from oloproof.suite.judge_files import with_validations
from oloproof.suite.outline import case_records, check_slice, derived_metric
from oloproof.suite.policy import PolicySource, from_here, load_policy, project_files
from oloproof.suite.validation import located, validate
from oloproof.systems.settings import SystemSettings
from oloproof.systems.template import unfillable


@dataclass(frozen=True)
class Suite:
    files: ProjectFiles
    document: YamlDocument
    config: Config
    cases: tuple[Case, ...]
    evaluators: tuple[Evaluator, ...]
    outline: Outline

    def records(self) -> Iterator[CaseRecord]:
        """The outline's cases, with their content."""
        pairs = zip(self.outline.cases, self.cases, strict=True)
        return (structs.replace(record, case=case) for record, case in pairs)

    def aimed_at(self, url: str | None = None, version: str | None = None) -> "Suite":
        """The suite with the deployment under test settled. Every run goes through this."""
        system = self.config.system
        if version is not None:
            if not version.strip():
                raise ConfigError("The system's version is empty. Give one, or leave it out.")
            system = system.model_copy(update={"version": version})
        if url is not None:
            system = _at_url(system, url)
        if system.http and not (system.declared_version or system.http.version_path):
            raise self.document.error(
                ("system", "http"),
                "an HTTP system needs a declared version. Add `version` under `system` or "
                "`system.http`.",
            )
        return replace(self, config=self.config.model_copy(update={"system": system}))


def _at_url(system: SystemSettings, url: str) -> SystemSettings:
    from oloproof.systems.http_request import redirect_url

    if not url.strip():
        raise ConfigError("The URL to test is empty. Did the deployment fail?")
    if system.http is None:
        raise ConfigError(
            "A URL was given, but the suite's system is a callable. Pass the address to it "
            "through the environment, or use `system.http`."
        )
    http = system.http.model_copy(update={"url": redirect_url(system.http.url, url)})
    return system.model_copy(update={"http": http})


def read_config(config: Path) -> tuple[ProjectFiles, YamlDocument]:
    files = project_files(config)
    if not files.exists(config.name):
        raise ConfigError(
            f"{config}: there is no such config file. Run from the suite's folder, name the file "
            "with --config, or start one with `oloproof init`."
        )
    return files, YamlDocument.read(files, config.name)


def load_suite(config: Path, policies: Sequence[PolicySource] = ()) -> Suite:
    """Paths are as the user typed them: relative to the working directory."""
    files, document = read_config(config)
    return build_suite(document, files, load_policy(files, from_here(policies)))


def build_suite(
    document: YamlDocument,
    files: ProjectFiles,
    policy: Policy,
    cases: tuple[Case, ...] | None = None,
) -> Suite:
    """`cases` stand in for the config's dataset."""
    register_environment()
    config = validate(Config, document)
    evaluators = tuple(_evaluator(document, index) for index in range(len(config.evaluators)))
    metrics = _metrics(document, config, evaluators, files)
    cases = cases or load_dataset(files, config.dataset, config.dataset_encoding)
    _check_against_cases(document, config, evaluators, cases, files)
    scopes = [rule.scope[0] for rule in policy.rules if rule.scope]
    slice_keys = list(dict.fromkeys([*map(slice_key, config.slices), *scopes]))
    outline = Outline(
        cases=case_records(cases, evaluators, slice_keys, files),
        metrics=with_validations(metrics, files),
        policy=policy,
        replicates=config.replicates,
        egress=None if config.egress is None else tuple(config.egress),
    )
    check_rules(policy, outline)
    return Suite(files, document, config, cases, evaluators, outline)


def _evaluator(document: YamlDocument, index: int) -> Evaluator:
    if isinstance(document.data["evaluators"], dict):
        raise document.error(("evaluators",), "write a list: start each evaluator with `- type:`.")
    path = ("evaluators", index)
    settings = document.data["evaluators"][index]
    type_name = settings["type"] = str(settings.get("type", "")).strip().lower()
    if type_name not in EVALUATOR_TYPES:
        problem = "unknown type." if type_name else "this key is required."
        remedy = suggest(type_name, EVALUATOR_TYPES, "types")
        raise document.error((*path, "type"), f"{problem} {remedy}")
    return validate(evaluator_class(type_name), document, path)


def _metrics(
    document: YamlDocument, config: Config, evaluators: Sequence[Evaluator], files: ProjectFiles
) -> tuple[Metric, ...]:
    metrics: dict[str, Metric] = {}
    places: dict[str, str] = {}
    sources: list[tuple[str, int, Evaluator | DerivedMetric]] = [
        *(("evaluators", *item) for item in enumerate(evaluators)),
        *(("metrics", *item) for item in enumerate(config.metrics)),
    ]
    for block, index, settings in sources:
        with located(document, (block, index)):
            if isinstance(settings, Evaluator):
                metric = settings.metric(files)
                if not metric.graded:
                    raise SettingError("this name is kept for measures. Pick another.", "criterion")
            else:
                metric = derived_metric(settings, [m for m in metrics.values() if m.id == m.source])
            if metric.id in metrics:
                raise SettingError(
                    f"`{metric.id}` is already used at {places[metric.id]}. Rename one."
                )
        metrics[metric.id], places[metric.id] = metric, document.place((block, index))
    return tuple(metrics.values())


def _check_against_cases(
    document: YamlDocument,
    config: Config,
    evaluators: Sequence[Evaluator],
    cases: Sequence[Case],
    files: ProjectFiles,
) -> None:
    for index, evaluator in enumerate(evaluators):
        with located(document, ("evaluators", index)):
            evaluator.check_cases(cases, files)
    for index, name in enumerate(config.slices):
        with located(document, ("slices", index)):
            check_slice(slice_key(name), cases)
    if http := config.system.http:
        for key in ("url", "query", "headers", "body"):
            if problem := unfillable(getattr(http, key), cases):
                raise document.error(("system", "http", key), problem)
