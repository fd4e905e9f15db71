"""Load a whole suite, and find every mistake that can be found before a call is made."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec import structs

from oloproof import features
from oloproof.evaluators.base import Evaluator, file_digest
from oloproof.evaluators.text import ExactMatch, LabelMatch
from oloproof.files import ProjectFiles
from oloproof.gate.rule_kinds import check_rules
from oloproof.model.case import Case, CaseRecord
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.policy import Policy, slice_name
from oloproof.model.run import CLASS_KINDS, LATENCY, Budget, Metric, SuiteDefinition
from oloproof.model.values import ABSENT, digest, paths_in, texts_in
from oloproof.secrets import register_environment, scrub, scrub_message, sounds_secret
from oloproof.settings import SettingError, YamlDocument, located, validate
from oloproof.suite.config import Config, DerivedMetric, slice_key
from oloproof.suite.dataset import load_dataset
from oloproof.suite.policy import PolicySource, from_here, load_policy, project_files
from oloproof.systems.settings import SystemSettings
from oloproof.usercode.process import name_of

_UNTYPED = re.compile(r"\s*([-+]?[0-9][0-9.,e+-]*|true|false)\s*", re.IGNORECASE)
MAX_SLICE_VALUES = 200


def derived_metric(settings: DerivedMetric, graded: Sequence[Metric]) -> Metric:
    definition = settings.model_dump(mode="json", exclude={"id"}, exclude_none=True)
    scores = {metric.id: metric for metric in graded if metric.kind == "score"}
    parent = scores.get(settings.source)
    low, high = settings.range or (0.0, 1.0)
    metric = Metric(
        id=settings.id,
        kind="quantile" if settings.type == "quantile" else "score",
        source=settings.source,
        version=digest(definition, parent and parent.version),
        settings=definition,
        low=low,
        high=high,
        quantile=settings.quantile,
    )
    if metric.graded and not parent:
        known = [LATENCY, *scores, "output.PATH", "reply.PATH"]
        raise SettingError(f"unknown source. {suggest(metric.source, known, 'sources')}", "source")
    return metric


def class_metric(settings: DerivedMetric, source: Evaluator | None, files: ProjectFiles) -> Metric:
    if not isinstance(source, LabelMatch):
        raise SettingError("name the criterion of an `exact_match` evaluator.", "source")
    definition = settings.model_dump(mode="json", exclude={"id"}, exclude_none=True)
    parent = source.metric(files)
    version = digest(definition, parent.version)
    if settings.label is not None:
        definition["label_digest"] = source.label_digest(settings.label)
    kind: Any = settings.type
    return Metric(settings.id, kind, settings.source, version, definition)


def check_slice(name: str, cases: Sequence[Case]) -> None:
    """Check that a key such as `metadata.language` splits the cases into a few slices."""
    values = {case.slice_value(slice_key(name)) for case in cases} - {None}
    if not values:
        part, _, key = name.partition(".")
        known = dict.fromkeys(
            path for case in cases[:1000] for path in paths_in(getattr(case, part))
        )
        raise SettingError(f"no case has `{name}`. {suggest(key, known, f'{part} keys')}")
    if len(values) > MAX_SLICE_VALUES:
        raise SettingError(
            f"`{name}` has {len(values):,} values, and a slice may have {MAX_SLICE_VALUES}. "
            "Slice by a coarser key."
        )


def case_records(
    cases: Sequence[Case],
    evaluators: Sequence[Evaluator],
    slice_keys: Sequence[str],
    scopes: Sequence[tuple[str, str]],
    files: ProjectFiles,
) -> tuple[CaseRecord, ...]:
    """Record each case by its digests, with its value for each slice key and named slice."""
    digest_of = cache(partial(file_digest, files))

    def record(case: Case) -> CaseRecord:
        reference = [] if case.expected is ABSENT else [case.expected]
        if case.from_table and any(map(_UNTYPED.fullmatch, texts_in(reference))):
            reference.append("cells")  # As a cell, it matches more than the same text in JSON.
        contents = {digest(n): digest_of(n) for e in with_files for n in e.case_files(case)}
        slices = {key: scrub(case.slice_value(key)) for key in slice_keys}
        slices |= {key: value for key, value in scopes if case.slice_value(key) == value}
        return CaseRecord(
            id=case.id,
            input_digest=digest(case.input),
            reference_digest=digest(reference, case.metadata, case.group_id),
            reference_files=contents,
            group_id=case.group_id,
            slices={key: value for key, value in slices.items() if value is not None},
            excluded=tuple([e.criterion for e in evaluators if not e.grades(case)]),
            labels={e.criterion: e.true_label(case) for e in labelled if e.grades(case)},
        )

    labelled = [e for e in evaluators if isinstance(e, LabelMatch)]
    with_files = [e for e in evaluators if type(e).case_files is not Evaluator.case_files]
    return tuple(map(record, cases))


@dataclass(frozen=True)
class Suite:
    files: ProjectFiles
    document: YamlDocument
    config: Config
    cases: tuple[Case, ...]
    evaluators: tuple[Evaluator, ...]
    outline: SuiteDefinition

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
    from oloproof.systems.request import aim

    if not url.strip():
        raise ConfigError("The URL to test is empty. Did the deployment fail?")
    return aim(system, url)


def read_config(config: Path) -> tuple[ProjectFiles, YamlDocument]:
    files = project_files(config)
    if not files.exists(config.name):
        raise ConfigError(
            f"{config}: there is no such config file. Run from the suite's folder, name the file "
            "with --config, or start one with `oloproof init`."
        )
    return files, YamlDocument.read(files, config.name)


def names_results(config: Path) -> bool:
    """Whether the config reads another tool's results, instead of calling a system."""
    data = read_config(config)[1].data if config.is_file() else None
    return isinstance(data, dict) and "results" in data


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
    if isinstance(document.data, dict) and "results" in document.data:
        raise document.error(("results",), "this suite reads results, so it has no system to call.")
    config = validate(Config, document)
    evaluators = tuple(_evaluator(document, config, i) for i in range(len(config.evaluators)))
    metrics = _metrics(document, config, evaluators, files)
    cases = cases or load_dataset(files, config.dataset, config.dataset_encoding)
    _check_against_cases(document, config, evaluators, cases, files)
    slice_keys = [slice_key(name) for name in config.slices]
    for rule in policy.rules:
        if rule.for_each:
            try:
                check_slice(slice_name(rule.for_each), cases)
            except SettingError as error:
                raise ConfigError(f"{rule.place}: rule `{rule.id}`: {error}") from None
            slice_keys.append(rule.for_each)
    scopes = [rule.scope for rule in policy.rules if rule.scope]
    outline = SuiteDefinition(
        cases=case_records(cases, evaluators, slice_keys, scopes, files),
        metrics=features.hook("with_validations")(metrics, files),
        policy=policy,
        replicates=1 if config.replicates == "auto" else config.replicates,
        auto=config.replicates == "auto",
        budget=Budget(config.budget.calls, config.budget.tokens),
        paths=tuple(config.paths),
        egress=None if config.egress is None else tuple(config.egress),
        system_settings=_system_settings(config.system),
    )
    suite = Suite(files, document, config, cases, evaluators, outline)
    # With their content, the cases can tell a mistyped scope which values exist.
    check_rules(
        policy, structs.replace(outline, cases=tuple(suite.records())) if scopes else outline
    )
    return suite


def _system_settings(system: SystemSettings) -> dict[str, Any]:
    """Flatten the `system` block for storing. What could hold a secret is kept as a digest."""
    http = system.http
    settings: dict[str, Any] = {"timeout_s": (http and http.timeout_s) or system.timeout_s}
    if http is None:
        if system.url:
            settings["url"] = scrub_message(system.url).partition("?")[0]
        return settings | {"callable": name_of(system.callable)}
    written = http.model_dump(mode="json", exclude_defaults=True, exclude={"version", "timeout_s"})
    written |= {"retries": http.retries, "max_reply_bytes": http.max_reply_bytes}
    written["url"], _, written["url_query"] = scrub_message(http.url).partition("?")
    for key in ("headers", "query"):
        for name, value in written.pop(key, {}).items():
            is_literal_secret = sounds_secret(name) and "${" not in value
            written[f"{key}.{name}"] = {"secret": True} if is_literal_secret else [value]
    for key, value in written.items():
        if value != "":
            plain = isinstance(value, str | int | float) and key not in ("body", "url_query")
            settings[f"http.{key}"] = value if plain else {"digest": digest(value)[:12]}
    return settings


def _evaluator(document: YamlDocument, config: Config, index: int) -> Evaluator:
    if isinstance(document.data["evaluators"], dict):
        raise document.error(("evaluators",), "write a list: start each evaluator with `- type:`.")
    path = ("evaluators", index)
    settings = document.data["evaluators"][index]
    type_name = settings["type"] = str(settings.get("type", "")).strip().lower()
    if (evaluator_class := features.load("evaluator", type_name)) is None:
        problem = "unknown type." if type_name else "this key is required."
        remedy = suggest(type_name, features.names("evaluator"), "types")
        raise document.error((*path, "type"), f"{problem} {remedy}")
    evaluator: Evaluator = validate(evaluator_class, document, path)
    has_classes = (m.type in CLASS_KINDS for m in config.metrics if m.source == evaluator.criterion)
    if isinstance(evaluator, ExactMatch) and any(has_classes):
        with located(document, path):
            return evaluator.as_labels()
    return evaluator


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
            elif settings.type in CLASS_KINDS:
                source = next((e for e in evaluators if e.criterion == settings.source), None)
                metric = class_metric(settings, source, files)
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
            evaluator.check_dataset(cases, files)
        for at, metric in enumerate(config.metrics):
            if isinstance(evaluator, LabelMatch) and metric.source == evaluator.criterion:
                with located(document, ("metrics", at)):
                    evaluator.check_labels(cases, metric.label)
    for index, name in enumerate(config.slices):
        with located(document, ("slices", index)):
            check_slice(name, cases)
    if http := config.system.http:
        with located(document, ("system", "http")):
            http.check_cases(cases)
