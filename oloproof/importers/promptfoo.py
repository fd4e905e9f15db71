"""Read the JSON that `promptfoo eval --output FILE.json` writes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from hashlib import file_digest
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from oloproof.importers.formats import (
    PASSED,
    Format,
    Part,
    ResultsFile,
    Row,
    Score,
    decode,
    parse_time,
    split_list,
)
from oloproof.model.values import ABSENT, as_text, digest

_ERROR = 2
"""The `failureReason` of a result that could not be produced or graded."""
_BY_MODEL = re.compile(
    "rubric|model-graded|factuality|context-|relevance|g-eval|select-best|moderation|classifier"
    "|goal-success|redteam|^(not-)?pi$"
)
_asks_a_model = lru_cache(_BY_MODEL.search)
_ABOUT_THE_CALL = ("prefix", "suffix", "repeat", "runSerially")
"""A test's options that change what is asked, not how it is graded."""
_UNSETTLED = re.compile(rb'"(provider"|file://)')
"""Finds, in JSON, whatever `_settled` may replace."""
_PASS = Score(True)


class _Json(msgspec.Struct, rename="camel", gc=False):
    pass


class _Assertion(_Json):
    type: str = ""
    metric: str | None = None
    weight: float | None = None


class _GradingFacts(_Json):
    grader_error: Any = None
    assertion_set: _Assertion | None = None


class _Grading(_Json):
    passed: bool = msgspec.field(name="pass", default=False)
    reason: Any = ""
    assertion: _Assertion | None = None
    metadata: _GradingFacts | None = None
    component_results: "list[_Grading | None] | None" = None


class _Response(_Json):
    output: Any = None
    cached: bool | None = None


class _Result(_Json):
    success: bool
    prompt_idx: int
    test_case: dict[str, Any]
    failure_reason: int | None = None
    error: Any = None
    repeat_index: int | None = None
    response: _Response | None = None
    grading_result: _Grading | None = None
    named_scores: dict[str, float | None] | None = None


class _Column(_Json):
    raw: str = ""
    label: str = ""
    provider: str = ""


class _Stats(_Json):
    successes: int
    failures: int
    errors: int = 0


class _Summary(_Json):
    prompts: list[_Column]
    results: list[_Result]
    stats: _Stats
    timestamp: str | None = None


class _Document(_Json):
    results: _Summary


def read(file: ResultsFile) -> Iterator[Row]:
    if file.path.suffix == ".jsonl":
        raise file.error("promptfoo's JSONL does not show that it finished. Use `-o FILE.json`.")
    outline, pieces = split_list(file, "results", depth=2)
    summary = decode(outline, _Document).results
    del outline
    file.made, file.gated = parse_time(summary.timestamp), [PASSED]
    file.systems = list(_systems(summary.prompts))
    contents = cache(partial(_contents, file.path.parent))
    counts: Counter[int] = Counter()
    for result in chain(summary.results, (r for p in pieces for r in decode(p, list[_Result]))):
        if not 0 <= result.prompt_idx < len(file.systems):
            raise ValueError("a result belongs to no prompt")
        counts[result.prompt_idx] += 1
        yield _row(result, file, contents)
    stats = summary.stats
    if counts.total() != (total := stats.successes + stats.failures + stats.errors):
        raise file.error(f"holds {counts.total():,} of its {total:,} results. Run promptfoo again.")
    if counts and file.unchecked == counts.total():
        raise file.error("no test has an assertion, so nothing was checked. Add some.")


def _systems(columns: list[_Column]) -> Iterator[tuple[Part, ...]]:
    """Name each column by its provider and prompt, but never by the prompt's text."""
    seen: Counter[tuple[str, str, str]] = Counter()
    for column in columns:
        # Without a label of its own, a prompt is labelled with its text, after its file's name.
        name = "" if column.label == column.raw else column.label.partition(": ")[0]
        name = "" if len(name) > 80 or "{{" in name else name
        seen[key := (column.provider, column.label, column.raw)] += 1
        yield (
            Part("provider", column.provider, str(seen[key])),
            Part("prompt", name, digest(column.label, column.raw)),
        )


def _row(result: _Result, file: ResultsFile, contents: Callable[[str], str]) -> Row:
    test, response = result.test_case, result.response or _Response()
    variables = _own(test.get("vars"))
    assertions = test.get("assert") or []
    options = {k: v for k, v in (test.get("options") or {}).items() if k not in _ABOUT_THE_CALL}
    settings = [test.get(k) for k in ("threshold", "assertScoringFunction", "providerOutput")]
    grading = [assertions, options, settings]
    if _UNSETTLED.search(msgspec.json.encode(grading)):
        grading = _settled(grading, contents)
    metadata = _own(test.get("metadata"))
    graded = result.grading_result
    # Older versions give no `failureReason`, and put a failed assertion's reason in `error` too.
    errored = result.failure_reason == _ERROR or (not result.success and graded is None)
    file.cached += bool(response.cached)
    file.unchecked += result.success and not assertions
    references = [
        each["value"] for each in assertions if isinstance(each, dict) and "value" in each
    ]
    return Row(
        name=as_text(test.get("description") or f"test-{digest(variables)[:8]}"),
        scores=_unscored(assertions) if errored else _scores(result, file),
        input=variables,
        expected=references[0] if len(references) == 1 else references or ABSENT,
        checks=digest(grading, metadata),
        metadata=metadata,
        output=response.output,
        error=as_text(result.error or "") if errored else None,
        system=file.systems[result.prompt_idx],
        repeat=result.repeat_index,
    )


def _own(values: dict[str, Any] | None) -> dict[str, Any]:
    """Leave out what promptfoo adds as it runs, which differs every time."""
    return {
        name: value
        for name, value in (values or {}).items()
        if not name.startswith(("__", "_conversation", "_promptfoo", "sessionId"))
    }


def _scores(result: _Result, file: ResultsFile) -> dict[str, Score]:
    """The overall verdict, and for each named metric whether its assertions all passed."""
    overall = result.grading_result or _Grading(result.success)
    components = [each for each in overall.component_results or () if each]
    named: dict[str, list[_Grading]] = {}
    for component in components:
        assertion = component.assertion or (component.metadata and component.metadata.assertion_set)
        if assertion and _by_model(component):
            file.model_graded.update(filter(None, (PASSED, assertion.metric)))
        # An assertion that weighs nothing always passes, and is there for its score.
        if assertion and assertion.metric and assertion.weight != 0:
            named.setdefault(assertion.metric, []).append(component)
    scores = {name: Score(value) for name, value in (result.named_scores or {}).items()}
    for name, group in named.items():
        if "{{" not in name:
            scores[name] = _combined(all(each.passed for each in group), group)
    if PASSED in scores:
        scores[f"{PASSED}_assertions"] = scores[PASSED]
    return scores | {PASSED: _combined(result.success, components or [overall])}


def _combined(passed: bool, components: list[_Grading]) -> Score:
    if passed:
        return _PASS
    failures = [each for each in components if not each.passed]
    broken = [each for each in failures if each.metadata and each.metadata.grader_error]
    if broken and len(broken) == len(failures):
        return Score(None, as_text(broken[0].reason))
    reasons = [as_text(each.reason) for each in failures if not _by_model(each)]
    rationales = [as_text(each.reason) for each in failures if _by_model(each)]
    return Score(False, "; ".join(reasons), "; ".join(rationales))


def _by_model(grading: _Grading) -> bool:
    if grading.assertion and _asks_a_model(grading.assertion.type):
        return True
    return any(map(_by_model, filter(None, grading.component_results or ())))


def _unscored(assertions: list[Any]) -> dict[str, Score]:
    """The metrics that a test would have had, if it had got as far as being graded."""
    scores = {PASSED: Score(None)}
    for each in assertions:
        if isinstance(each, dict):
            scores |= _unscored(each.get("assert") or [])
            if isinstance(name := each.get("metric"), str) and "{{" not in name:
                scores[name] = Score(None)
    return scores


def _settled(value: Any, contents: Callable[[str], str]) -> Any:
    """Grading settings, with each grader reduced to its id and each `file://` to its content."""
    if isinstance(value, list):
        return [_settled(child, contents) for child in value]
    if isinstance(value, dict):
        if isinstance(grader := value.get("provider"), dict) and "id" in grader:
            value = value | {"provider": grader["id"]}
        return {key: _settled(child, contents) for key, child in value.items()}
    if isinstance(value, str) and value.startswith("file://"):
        return value, contents(value)
    return value


def _contents(results_folder: Path, address: str) -> str:
    """The digest of an assertion's file, if it lies beside the results or in the working folder."""
    name = re.sub(r":[\w.]+$", "", address.removeprefix("file://"))
    for folder in (results_folder, Path.cwd().resolve()):
        if (path := (folder / name).resolve()).is_relative_to(folder) and path.is_file():
            with path.open("rb") as stream:
                return file_digest(stream, "sha256").hexdigest()
    return ""


FORMAT = Format(
    tool="promptfoo",
    recognises=re.compile(
        r'(?s)\{\s*"evalId"\s*:[^{]*"results"\s*:\s*\{|\{.*?"promptIdx"\s*:'
        r'|\{\s*"results"\s*:\s*\{\s*"version"'
    ).match,
    read=read,
    repeats="run promptfoo with `--repeat 5`",
    blind_spots="edits to code that an assertion imports",
    usual_names=r"\.json$",
    command="npx promptfoo eval --no-cache --output {file}",
    scores_vary=True,
)
