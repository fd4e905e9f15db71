"""Gather rows into tests with stable ids, and turn each test into a case of the run."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from sys import intern
from unicodedata import normalize

from oloproof.egress import scrub_case, scrub_execution
from oloproof.importers.formats import PASSED, Format, Part, ResultsFile, Row, Score
from oloproof.media_formats import without_media
from oloproof.model import case as model
from oloproof.model.case import Attempt, Case, CaseRecord, Execution, Failure, Verdict
from oloproof.model.run import Metric
from oloproof.model.values import ABSENT, MAX_NESTING, digest, nested_too_deeply
from oloproof.secrets import excerpt, scrub

MAX_RESULTS = 1_000_000
MAX_REPLICATES = 100
VARIANT = "variant"
"""The slice that keeps providers, prompts, models and tasks apart."""
ROUNDING = 1e-6
_MAX_ID = 200
_NO_SCORE = Score(None)


class Test:
    """The rows that are repeats of one test on one system."""

    __slots__ = ("digests", "id", "name", "rows", "variant")

    def __init__(self, name: str, digests: tuple[str, str]) -> None:
        self.name = self.id = name
        self.digests = digests
        """Of its input, and of its reference and checks."""
        self.variant = ""
        self.rows: list[Row] = []


def _rows(file: ResultsFile, found: Format) -> Iterator[Row]:
    try:
        for row in found.read(file):
            for value in (row.input, row.expected, row.output, row.metadata):
                if value and isinstance(value, (dict, list)) and nested_too_deeply(value):
                    raise RecursionError
            yield row
    except (ValueError, RecursionError, OSError, OverflowError) as error:
        cause = f"nested over {MAX_NESTING} deep" if isinstance(error, RecursionError) else error
    except (KeyError, TypeError, AttributeError):
        cause = "a field is absent, or of the wrong type"
    else:
        return
    raise file.error(
        f"not whole {found.tool} results ({excerpt(str(cause), 200)}). "
        "If the file was cut off, run the tool again."
    )


def read_tests(files: list[ResultsFile], found: Format) -> tuple[list[Test], tuple[str, ...]]:
    """Gather the rows into tests with ids of their own. Also return the skipped tests' names."""
    tests: dict[object, Test] = {}
    skipped: dict[str, None] = {}
    count = 0
    for file in files:
        copies: dict[object, int] = {}
        for row in _rows(file, found):
            if (count := count + 1) > MAX_RESULTS:
                raise file.error(f"more than {MAX_RESULTS:,} results. Split them into suites.")
            asked = digest([row.task, row.name] if row.input is ABSENT else row.input)
            reference = digest([] if row.expected is ABSENT else [row.expected], row.checks)
            key, copy = (row.task, row.system, row.name, asked, reference), 1
            if row.repeat is not None:
                copies[key, row.repeat] = copy = copies.get((key, row.repeat), 0) + 1
            if (test := tests.get((key, copy))) is None:
                test = tests[key, copy] = Test(row.name, (asked, intern(reference)))
            test.rows.append(row)
    for found_under, test in list(tests.items()):
        if test.rows[0].skipped and all(row.skipped for row in test.rows):
            skipped[as_id(test.name)] = None
            del tests[found_under]
    if not tests:
        cause = "every test was skipped" if skipped else "holds no results for single tests"
        raise files[0].error(f"{cause}, so there is no evidence. Check how the tool was run.")
    _name_tests(list(tests.values()), [system for file in files for system in file.systems])
    return list(tests.values()), tuple(skipped)


def _name_tests(tests: list[Test], order: list[tuple[Part, ...]]) -> None:
    """Set each test's variant and id. The id leaves out whatever all of a task's systems share.

    So a lone prompt or model may be edited, and its results still pair with the baseline's.
    """
    systems: dict[str, dict[tuple[Part, ...], None]] = defaultdict(lambda: dict.fromkeys(order))
    for test in tests:
        systems[test.rows[0].task][test.rows[0].system] = None
    variants = {
        (task, system): as_id("/".join(filter(None, (task, name))))
        for task, found in systems.items()
        for system, name in _system_names(list(found)).items()
    }
    # Tests that share a name but differ in content are told apart by their digests.
    first: dict[tuple[str, str], Test] = {}
    ambiguous = set()
    for test in tests:
        other = first.setdefault(key := (test.rows[0].task, test.name), test)
        if other.digests != test.digests:
            ambiguous.add(key)
    taken: dict[str, int] = {}
    for test in tests:
        row = test.rows[0]
        test.variant = variants[row.task, row.system]
        if (row.task, row.name) in ambiguous:
            test.name += f" ({digest(*test.digests)[:8]})"
        test.id = as_id(f"{test.variant}/{test.name}" if test.variant else test.name)
        taken[test.id] = copy = taken.get(test.id, 0) + 1
        if copy > 1:
            test.id += f" #{copy}"


def _system_names(systems: list[tuple[Part, ...]]) -> dict[tuple[Part, ...], str]:
    names: dict[Part, str] = {}
    for same_kind in zip(*systems, strict=True):
        parts = list(dict.fromkeys(same_kind))
        labels = Counter(part.label for part in parts)
        for position, part in enumerate(parts if len(parts) > 1 else (), 1):
            is_own = part.label and labels[part.label] == 1
            names[part] = part.label if is_own else f"{part.label or part.kind}-{position}"
    return {system: "/".join(names[p] for p in system if p in names) for system in systems}


def as_id(name: str) -> str:
    text: str = scrub(normalize("NFC", " ".join(name.split())))
    return text if len(text) <= _MAX_ID else f"{text[: _MAX_ID - 10]}… {digest(name)[:8]}"


def count_replicates(tests: list[Test]) -> int:
    """The number of repeats that every case gets. Rows beyond it are combined with the others."""
    counts = Counter(len(test.rows) for test in tests)
    # Where a format numbers its repeats, a test with fewer was meant to have fewer. Elsewhere
    # it has lost a row, which is missing evidence.
    is_numbered = tests[0].rows[0].repeat is not None
    usual = max(counts, key=lambda count: (counts[count], count))
    return min(min(counts) if is_numbered else usual, MAX_REPLICATES)


def scores_by_variant(tests: list[Test]) -> dict[str, frozenset[str]]:
    names: dict[str, set[str]] = defaultdict(set)
    for test in tests:
        for row in test.rows:
            names[test.variant].update(row.scores)
    # A variant whose every call failed is taken to be missing every score.
    every = set().union(*names.values())
    return {variant: frozenset(own or every) for variant, own in sorted(names.items())}


class RecordMaker:
    """Makes the case records of one run.

    `variants` are as `scores_by_variant` gives them, and `metrics` by their names in the rows.
    """

    def __init__(
        self,
        tests: list[Test],
        variants: dict[str, frozenset[str]],
        metrics: dict[str, Metric],
        replicates: int,
        found: Format,
        slice_keys: list[str],
    ) -> None:
        self._metrics, self._replicates, self._slice_keys = metrics, replicates, slice_keys
        self._scores_vary = found.scores_vary
        self._names = variants
        # Cases share these few values, which saves time and memory.
        self._split_metrics, self._slices = lru_cache(self._split), lru_cache(self._named_slices)
        shared = Counter((test.rows[0].task, test.name) for test in tests if test.variant)
        self._shared = {key for key, count in shared.items() if count > 1}

    def record(self, test: Test) -> CaseRecord:
        first, count = test.rows[0], self._replicates
        names = self._names[test.variant]
        if self._scores_vary:
            names = frozenset(name for row in test.rows for name in row.scores)
        applied, excluded = self._split_metrics(names)
        # The same test on several systems is one piece of evidence about their common inputs.
        group = first.group_id
        if not group and (first.task, test.name) in self._shared:
            group = as_id(f"{first.task}/{test.name}".lstrip("/"))
        asked = first.name if first.input is ABSENT else first.input
        metadata = first.metadata | {VARIANT: test.variant} if test.variant else first.metadata
        case = scrub_case(
            Case(test.id, without_media(asked), without_media(first.expected), metadata, group)
        )
        input_digest, reference_digest = test.digests
        if len(test.rows) > count:
            # Combining repeats lowers a pass rate, so pair only cases that were combined alike.
            reference_digest = digest(reference_digest, len(test.rows), count)
        return CaseRecord(
            id=test.id,
            input_digest=input_digest,
            reference_digest=reference_digest,
            group_id=group,
            slices=self._slices(*map(case.slice_value, self._slice_keys)),
            excluded=excluded,
            case=case,
            attempts=tuple([self._attempt(test.rows[n::count], applied) for n in range(count)]),
        )

    def _split(self, scored: frozenset[str]) -> tuple[list[str], tuple[str, ...]]:
        """The names of the metrics that apply to a test, and the ids of those that do not."""
        applied = [name for name in self._metrics if name in scored or name == PASSED]
        return applied, tuple(m.id for name, m in self._metrics.items() if name not in applied)

    def _named_slices(self, *values: str | None) -> dict[str, str]:
        return {k: v for k, v in zip(self._slice_keys, values, strict=True) if v is not None}

    def _attempt(self, rows: list[Row], names: list[str]) -> Attempt:
        """Usually from one row. Several count as their worst, or for a score as their mean."""
        if not rows:
            return Attempt(Execution(failure=Failure("ResultError", "a repeat has no result")))
        retries = sum([row.retries for row in rows])
        for row in rows:
            if row.error is not None or row.skipped:
                detail = "a repeat was skipped" if row.error is None else excerpt(row.error, 1000)
                failure = Failure("ResultError", "the tool reported an error", detail)
                return Attempt(Execution(failure=failure, retries=retries))
        verdicts = {}
        for name in names:
            metric = self._metrics[name]
            scores = tuple([self._score(row, name, names) for row in rows])
            verdicts[metric.id] = _verdict(scores, metric.kind == "rate", metric.low, metric.high)
        shown = min(rows, key=_has_passed).output
        execution = Execution(without_media(shown), digest=digest(shown), retries=retries)
        return Attempt(scrub_execution(execution), verdicts)

    def _score(self, row: Row, name: str, applied: list[str]) -> Score:
        parts = self._metrics[name].settings.get("all")
        if parts is None:
            return row.scores.get(name, _NO_SCORE)
        values = [row.scores.get(part, _NO_SCORE).value for part in parts if part in applied]
        best = [_best(self._metrics[part]) for part in parts if part in applied]
        if any(value not in (None, end) for value, end in zip(values, best, strict=True)):
            return Score(False)
        return _NO_SCORE if None in values else Score(True)


def _has_passed(row: Row) -> bool:
    return bool(row.scores.get(PASSED, _NO_SCORE).value)


def _best(metric: Metric) -> float:
    return metric.low if metric.lower_is_better else metric.high


@lru_cache(1000)
def _verdict(scores: tuple[Score, ...], is_rate: bool, low: float, high: float) -> Verdict:
    values = [score.value for score in scores if score.value is not None]
    worst = min(scores, key=lambda score: -math.inf if score.value is None else score.value)
    reason, rationale = (text and excerpt(text, 1000) for text in (worst.reason, worst.rationale))
    if worst.value is None:
        failure = Failure("ResultError", "it has no score", reason or rationale)
        return Verdict("missing", failure=failure)
    if is_rate:
        return (
            model.PASSED if worst.value else Verdict("failed", reason=reason, rationale=rationale)
        )
    mean = sum(values) / len(values)
    within = min(max(mean, low), high)
    return Verdict(
        "scored", within if abs(mean - within) <= ROUNDING else mean, reason, None, rationale
    )
