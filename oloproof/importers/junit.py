"""Read JUnit XML, as pytest, DeepEval, Jest and others write it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, iterparse

from msgspec.structs import replace

from oloproof.importers.formats import (
    MAX_WHOLE_BYTES,
    PASSED,
    Format,
    ResultsFile,
    Row,
    Score,
    parse_time,
)
from oloproof.model.values import MAX_NESTING

_PASS = {PASSED: Score(True)}
_REPEAT = re.compile(r"(?:(\[.*)-|\[)(\d{1,4})-(\d{1,4})\]")
"""The end of a name under pytest-repeat: `[2-5]` or `[PARAMETERS-2-5]` is the second of five."""
_NO_ANSWER = re.compile(
    r"[\w.]{0,200}(Connect|Timeout|RateLimit|Authentication|API|HTTP|URL|InternalServer|Unavailable"
    r"|OpenAI)\w*(:|$)|KeyError: '\w*API_KEY'|TypeError: fetch failed"
)
"""The start of a failure in which the test got no answer to check. It is missing evidence."""


def read(file: ResultsFile) -> Iterator[Row]:
    from defusedxml import DefusedXmlException, ElementTree

    if file.path.stat().st_size > MAX_WHOLE_BYTES:
        raise file.error("larger than the limit of 512 MB. Turn off the capture of logs.")
    file.gated = [PASSED]
    path: list[Element] = []
    rows: list[Row] = []
    instant: set[int] = set()
    try:
        with file.path.open("rb") as stream:
            # Entities can be declared only before the first element, so from there on the faster
            # parser is safe.
            next(ElementTree.iterparse(stream, ("start",), forbid_dtd=True))
            stream.seek(0)
            for event, element in iterparse(stream, ("start", "end")):
                if event == "start":
                    path.append(element)
                    if len(path) > MAX_NESTING or not path[0].tag.startswith("testsuite"):
                        raise file.error("XML, but not a JUnit report. Check the path.")
                    continue
                path.pop()
                if element.tag == "testcase":
                    rows.append(_row(element, file))
                    if element.get("time") == "0":
                        instant.add(len(rows) - 1)
                    del path[-1][-1:]  # Free the memory of the cases that have been read.
                elif element.tag in ("testsuite", "testsuites"):
                    file.made = file.made or parse_time(element.get("timestamp"))
                    is_pytest = any("pytest" in e.get("name", "") for e in (element, *path))
                    yield from _suite(element, rows, instant, is_pytest, file)
                    rows, instant = [], set()
    except DefusedXmlException:
        raise file.error("declares a document type, which a JUnit report never needs.") from None
    except (ParseError, LookupError) as error:
        raise ValueError(str(error)) from None


def _row(case: Element, file: ResultsFile) -> Row:
    group, title = case.get("classname", "").strip(), case.get("name", "").strip()
    name = title if group in ("", title) else f"{group}::{title}"
    found = {child.tag: child for child in case}
    metadata = {} if group in ("", title) else {"class": group}
    for each in found.get("properties", ()):
        metadata[each.get("name", "")] = each.get("value", "")
    retries = sum(child.tag.startswith(("flaky", "rerun")) for child in case)
    row = Row(name, _PASS, metadata=metadata, repeat=1, retries=retries)
    skip = found.get("skipped")
    if "failure" in found:
        if _NO_ANSWER.match(message := _message(found["failure"])):
            return replace(row, error=message)
        return replace(row, scores={PASSED: Score(False, message)})
    if "error" in found:
        if found["error"].get("message") in ("collection failure", "internal error"):
            raise file.error(
                f"pytest stopped before it ran all tests, at `{name[:200]}`. Fix that."
            )
        return replace(row, error=_message(found["error"]))
    if skip is not None and skip.get("type") == "pytest.xfail":
        return replace(row, scores={PASSED: Score(False, "it failed, as the test expects")})
    not_run = case.get("status") in ("notrun", "disabled", "skipped")
    # A nameless case is the one that pytest was running when it was interrupted.
    if not title:
        raise file.error("a test has no name, so the run was interrupted. Run the tests again.")
    return replace(row, skipped=True) if skip is not None or not_run else row


def _message(element: Element) -> str:
    """The message, without the stack trace that Jest puts after it."""
    return (element.get("message") or element.text or "").partition("\n    at ")[0].strip()


def _suite(
    suite: Element, rows: list[Row], instant: set[int], is_pytest: bool, file: ResultsFile
) -> Iterator[Row]:
    """Yield a suite's rows. `instant` holds the positions of those that took no time."""
    declares_faults = any(suite.get(key, "0").strip("0") for key in ("failures", "errors"))
    unexplained = rows and declares_faults and not any(map(_severity, rows))
    if unexplained or suite.find("error") is not None:
        raise file.error("reports an error outside any test. Fix it, and run the tests again.")
    if is_pytest:
        yield from _with_repeats(_with_reruns(rows))
        return
    # Jest lists a `test.todo` like a pass that took no time, but leaves it out of the count.
    declared = suite.get("tests", "")
    if declared.isdecimal() and int(declared) < len(rows):
        for position in instant:
            rows[position] = replace(rows[position], skipped=_severity(rows[position]) < 2)
    # Sort so that tests of the same name are numbered alike, whichever of them ran first.
    yield from sorted(rows, key=_severity)


def _severity(row: Row) -> int:
    if not row.scores[PASSED].value:
        return 3
    return 2 if row.error is not None else int(row.skipped)


def _with_reruns(rows: list[Row]) -> list[Row]:
    """Keep the worst entry of each test.

    pytest adds one for an error in teardown, and one that looks like a pass for each rerun.
    """
    by_name: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_name[row.name].append(row)
    merged = []
    for entries in by_name.values():
        worst = max(entries, key=_severity)
        reruns = sum(not _severity(entry) for entry in entries) - (not _severity(worst))
        merged.append(replace(worst, retries=reruns) if reruns else worst)
    return merged


def _with_repeats(rows: list[Row]) -> Iterator[Row]:
    """Give the repeats of a test one name, where all of its entries are numbered 1 to N of N."""
    by_function: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_function[row.name.partition("[")[0]].append(row)
    for function, entries in by_function.items():
        found = [m for row in entries if (m := _REPEAT.fullmatch(row.name, len(function)))]
        sizes = Counter(match[1] for match in found)
        repeated = len(found) == len(entries) and all(
            1 <= int(match[2]) <= int(match[3]) == sizes[match[1]] > 1 for match in found
        )
        if not repeated:
            yield from entries
            continue
        for row, match in zip(entries, found, strict=True):
            name = f"{function}{match[1]}]" if match[1] else function
            yield replace(row, name=name, repeat=int(match[2]))


FORMAT = Format(
    tool="JUnit",
    recognises=re.compile("<").match,
    read=read,
    repeats="run pytest with pytest-repeat's `--count 5`, or give the reports of five runs",
    blind_spots="edits to a test's code or data, or whether a model graded it",
    usual_names=r"\.xml$",
    command="pytest --junitxml {file}",
)
