"""Turn the rows of results files into a run, with its cases, metrics and policy."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from oloproof.files import MB
from oloproof.gate.rule_kinds import check_rules
from oloproof.importers.cases import (
    ROUNDING,
    VARIANT,
    RecordMaker,
    Test,
    as_id,
    count_replicates,
    read_tests,
    scores_by_variant,
)
from oloproof.importers.formats import (
    DEFAULT_POLICY,
    PASSED,
    Format,
    ResultsFile,
    find_files,
    label,
    recognise,
)
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Policy, Rule
from oloproof.model.run import Egress, Imported, Metric, Run, SystemInfo, new_run_id
from oloproof.model.values import digest
from oloproof.secrets import register_environment
from oloproof.settings import Lower, Name, OneOrMany, SettingError, Settings, YamlDocument, validate
from oloproof.suite.config import FormatVersion, slice_key
from oloproof.suite.policy import PolicySource, from_here, load_policy, project_files

MAX_METRICS = 200
MAX_VARIANTS = 200
_MARGIN = 0.05
_CLOCK_SKEW = timedelta(minutes=10)
_SLICE_VALUES, _SLICE_KEYS = 20, 4


class ScoreSettings(Settings):
    range: tuple[float, float] = Field((0, 1), description="[low, high]")
    lower_is_better: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise SettingError("write it as [low, high], with low below high.", "range")
        return self


class ResultsConfig(Settings):
    """The keys of an `oloproof.yaml` that reads another tool's results."""

    version: FormatVersion = 1
    project: Name = "results"
    results: Annotated[list[str], OneOrMany] = Field([], description="Files or globs to read.")
    scores: dict[str, ScoreSettings] = Field({}, description="How to read a numeric score.")
    slices: Annotated[list[str] | None, OneOrMany] = Field(
        None, description="metadata.KEY to break down by."
    )
    egress: list[Annotated[Egress, Lower]] | None = Field(
        None, description="The content that may leave the machine."
    )
    paths: Annotated[list[str], OneOrMany] = Field(
        [], description="Globs of the files that matter."
    )


def import_results(
    patterns: Sequence[str],
    config: Path,
    policies: Sequence[PolicySource] = (),
    *,
    version: str | None = None,
    not_before: float | None = None,
) -> Run:
    """Read the files that `patterns`, or else the config's `results`, name. Nothing is stored.

    `config` need not exist. A file made before the Unix time `not_before` is refused as stale.
    """
    register_environment()
    project = project_files(config)
    settings = _settings(config)
    if not (patterns or settings.results):
        raise ConfigError(f"{config}: `results` names no file. Add the file that your tool writes.")
    paths = find_files(patterns or settings.results, Path.cwd() if patterns else project.root)
    files = [ResultsFile(path) for path in paths]
    found = _common_format(files)
    tests, skipped = read_tests(files, found)
    stamps = _check_freshness(files, not_before)
    policy = load_policy(project, from_here(policies))
    metrics, left_out = _metrics(tests, files, settings, policy)
    replicates = count_replicates(tests)
    folded = sum(len(test.rows) > replicates for test in tests)
    variants = scores_by_variant(tests)
    if len(variants) > MAX_VARIANTS:
        raise files[0].error(f"more than {MAX_VARIANTS} providers, prompts and tasks. Split them.")
    policy = policy if policy.rules else _default_policy(metrics, files, variants)
    slice_keys = _slice_keys(tests, settings, policy)
    maker = RecordMaker(tests, variants, metrics, replicates, found, slice_keys)
    by_model = {_metric_name(name) for file in files for name in file.model_graded}
    tests.reverse()  # Drop each test once it is a record, so that both are never whole in memory.
    run = Run(
        cases=tuple(maker.record(tests.pop()) for _ in range(len(tests))),
        metrics=tuple(metrics.values()),
        policy=policy,
        replicates=replicates,
        egress=None if settings.egress is None else tuple(settings.egress),
        paths=tuple(settings.paths),
        id=new_run_id(),
        project=settings.project,
        created_at=datetime.now(UTC).isoformat(timespec="seconds"),
        status="complete",
        system=SystemInfo(found.tool, version or "imported"),
        imported=Imported(
            tool=found.tool,
            stamps=stamps,
            model_graded=tuple(
                m.id for m in metrics.values() if by_model & {m.source, *m.settings.get("all", ())}
            ),
            skipped=skipped,
            left_out=left_out,
            cached=sum(file.cached for file in files),
            unchecked=sum(file.unchecked for file in files),
            folded=folded,
        ),
    )
    check_rules(policy, run)
    return run


def _settings(config: Path) -> ResultsConfig:
    if not config.is_file():
        return ResultsConfig()
    document = YamlDocument.read(project_files(config), config.name)
    if isinstance(document.data, dict) and "system" in document.data:
        raise document.error(
            ("system",),
            "this suite calls its own system, so it cannot also read results. Give the results "
            "a config of their own, in another folder, and name it with --config.",
        )
    return validate(ResultsConfig, document)


def _common_format(files: list[ResultsFile]) -> Format:
    try:
        first, *others = map(recognise, files)
    except OSError as error:
        raise ConfigError(f"{error.filename}: cannot be read ({error.strerror}).") from None
    for file, found in zip(files[1:], others, strict=True):
        if found is not first:
            raise file.error(
                f"holds {found.tool} results, and {label(files[0].path)} {first.tool} results. "
                "Narrow the pattern, or gate each tool in a step of its own."
            )
    return first


def _check_freshness(files: list[ResultsFile], not_before: float | None) -> tuple[str, ...]:
    """Refuse a file that is left from an earlier run. Return the digests of those with a time."""
    seen: dict[str, ResultsFile] = {}
    stamps = []
    for file in files:
        times = [datetime.fromtimestamp(file.path.stat().st_mtime, UTC)]
        keys = [file.run_of] if file.run_of else []
        if file.made:
            # A time with no zone is read as late as it can be.
            latest = file.made.replace(tzinfo=UTC) + timedelta(hours=12)
            times.append(file.made if file.made.tzinfo else latest)
            stamps.append(_stamp(file))
            keys.append(stamps[-1])
        if not_before and (min(times) + _CLOCK_SKEW).timestamp() < not_before:
            raise file.error(
                "was made before this workflow run started, so it is left from an earlier one. "
                "Run the tool in this workflow, and do not commit or cache its results."
            )
        for key in keys:
            if (other := seen.setdefault(key, file)) is not file:
                raise file.error(
                    f"is a run of the same thing as {label(other.path)}, so one of them is left "
                    "from an earlier run. Delete that one, or name only the other."
                )
    return tuple(stamps)


def _stamp(file: ResultsFile) -> str:
    """Identify one run of a tool by its time, and by its file's size and two ends."""
    with file.path.open("rb") as stream:
        start, size = stream.read(MB), stream.seek(0, os.SEEK_END)
        stream.seek(max(size - MB, 0))
        return digest(str(file.made), size, start, stream.read())


def _metric_name(name: str) -> str:
    """Keep a score's name from being taken for a measure, such as `latency_ms`."""
    return as_id(re.sub(r"^(?=latency_ms$|output\.|reply\.)", "scores.", name))


def _metrics(
    tests: list[Test], files: list[ResultsFile], settings: ResultsConfig, policy: Policy
) -> tuple[dict[str, Metric], tuple[str, ...]]:
    """The metrics by their names in the rows, and the names of the scores that cannot be one."""
    values: dict[str, set[float | None]] = defaultdict(set)
    for test in tests:
        for row in test.rows:
            for name, score in row.scores.items():
                values[name].add(None if row.error is not None else score.value)
    if len(values) > MAX_METRICS:
        raise files[0].error(f"has more than {MAX_METRICS} named scores. Split them into suites.")
    unreadable = {name for file in files for name in file.left_out}
    lower = {name for file in files for name in file.lower_is_better}
    needed = {*(rule.metric for rule in policy.rules), *files[0].gated}
    metrics, left_out = {}, []
    for name in sorted(values, key=lambda name: name != PASSED):
        seen = {value for value in values[name] if value is not None}
        given, title = settings.scores.get(name), _metric_name(name)
        fits = all(-ROUNDING <= value <= 1 + ROUNDING for value in seen)
        if not given and (not fits or (name in unreadable and not seen)):
            left_out.append(title)
            continue
        given = given or ScoreSettings(lower_is_better=name in lower)
        definition = given.model_dump(mode="json", exclude_defaults=True)
        is_rate = not definition and seen <= {0, 1}
        metric = Metric(title, "rate" if is_rate else "score", title, digest(name, definition))
        metrics[name] = replace(
            metric,
            settings=definition,
            low=given.range[0],
            high=given.range[1],
            lower_is_better=given.lower_is_better,
        )
    if not (metrics or left_out):
        raise files[0].error("has no verdict or score for any test. Add a scorer, or a column.")
    for name in left_out:
        if name in needed or not metrics:
            raise files[0].error(
                f"`{name}` is not a number from 0 to 1. If it has another range, say so in "
                f"oloproof.yaml, as in `scores: {{{name}: {{range: [1, 5]}}}}`."
            )
    # Without a verdict from the tool, a test has passed if all its pass-or-fail scores have.
    parts = [name for name, metric in metrics.items() if metric.kind == "rate"]
    if PASSED not in metrics and (parts or PASSED in needed):
        every = {"all": parts or list(metrics)}
        metrics = {PASSED: Metric(PASSED, "rate", PASSED, digest(every), every)} | metrics
    return metrics, tuple(left_out)


def _default_policy(
    metrics: dict[str, Metric], files: list[ResultsFile], variants: dict[str, frozenset[str]]
) -> Policy:
    """One rule for each gated metric, and one more for each variant if there are several."""
    own = [name for name, metric in metrics.items() if "all" not in metric.settings]
    rules = []
    for name in files[0].gated or own:
        metric = metrics[name]
        rule = Rule(
            f"{metric.id}-holds",
            metric.id,
            "no_regression",
            margin=_MARGIN * (metric.high - metric.low),
            direction="max" if metric.lower_is_better else None,
            place=DEFAULT_POLICY,
        )
        rules.append(rule)
        rules += [
            replace(rule, id=f"{rule.id}/{variant}", scope=(VARIANT, variant))
            for variant in (variants if len(variants) > 1 else ())
            if name in variants[variant]
        ]
    return Policy(tuple(rules))


def _slice_keys(tests: list[Test], settings: ResultsConfig, policy: Policy) -> list[str]:
    """The config's and the policy's. By default, also the first few keys that group the tests."""
    keys = [slice_key(name) for name in settings.slices or ()]
    if settings.slices is None:
        values: dict[str, Counter[object]] = defaultdict(Counter)
        for test in tests:
            for key, value in test.rows[0].metadata.items():
                if isinstance(value, str | int) and len(values[key]) <= _SLICE_VALUES:
                    values[key][value] += 1
        keys = [
            key
            for key, counts in values.items()
            if 1 < len(counts) <= min(_SLICE_VALUES, counts.total() / 2)
            and all(len(str(value)) < 50 for value in counts)
        ][:_SLICE_KEYS]
    if any(test.variant != tests[0].variant for test in tests):
        keys.insert(0, VARIANT)
    keys += [rule.scope[0] for rule in policy.rules if rule.scope]
    keys += [slice_key(rule.for_each) for rule in policy.rules if rule.for_each]
    return list(dict.fromkeys(keys))
