"""Writing in chunks and sharing memory change nothing that a run file says."""

import io
import json
import zipfile

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oloproof.github import artifacts
from oloproof.github.artifacts import pack
from oloproof.model.case import PASSED, Attempt, Case, CaseRecord, Execution, Verdict, failed
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Policy
from oloproof.model.run import Run, SystemInfo
from oloproof.run_file import decode_run, encode_run

# Equal in Python, or but for the order of their keys, and yet not the same input.
LOOKALIKES = st.sampled_from([1, 1.0, True, "1", {"a": 1, "b": 2}, {"b": 2, "a": 1}])
VERDICTS = st.dictionaries(
    st.sampled_from(["correct", "polite"]),
    st.sampled_from([PASSED, Verdict("passed", rationale="Fine."), failed("no")]),
)


def record(number, asked="hello", verdicts=()):
    attempt = Attempt(Execution('"cases":['), dict(verdicts))
    return CaseRecord(f"c{number}", "i", "r", case=Case(f"c{number}", asked), attempts=(attempt,))


def written(records):
    run = Run(
        tuple(records),
        (),
        Policy(),
        id="run_1",
        project='"cases":[]',
        created_at="",
        status="complete",
        system=SystemInfo("intake", "v1"),
    )
    return b"".join(encode_run(run))


@pytest.mark.parametrize("count", [0, 1, 99, 100, 101, 200, 1001])
def test_the_chunks_are_one_document_with_every_case(count):
    run = json.loads(written(map(record, range(count))))["run"]
    assert [case["id"] for case in run["cases"]] == [f"c{n}" for n in range(count)]
    assert run["project"] == '"cases":[]'


@settings(derandomize=True)
@given(st.lists(st.tuples(LOOKALIKES, LOOKALIKES, VERDICTS), max_size=5))
def test_a_run_reads_the_same_beside_any_other(rows):
    data = written(record(n, own, verdicts) for n, (own, _, verdicts) in enumerate(rows))
    beside = [record(n, other) for n, (_, other, _) in enumerate(rows)]
    for read, (own, _, verdicts) in zip(decode_run(data, "f", beside).cases, rows, strict=True):
        assert repr(read.case.input) == repr(own)
        assert list(read.attempts[0].verdicts.items()) == list(verdicts.items())


def test_what_is_equal_is_held_once():
    beside = [record(0, verdicts={"correct": PASSED})]
    (read,) = decode_run(written(beside), "run.json", beside).cases
    assert read.case is beside[0].case
    assert read.attempts[0].verdicts is beside[0].attempts[0].verdicts


@pytest.mark.parametrize("cases", [msgspec.UNSET, None, {}, [{"id": "c0"}], [1]])
def test_a_file_with_damaged_cases_is_refused(cases):
    document = json.loads(written([record(0)]))
    del document["run"]["cases"]
    document["run"] |= {} if cases is msgspec.UNSET else {"cases": cases}
    with pytest.raises(ConfigError, match=r"run\.json: not a whole run file"):
        decode_run(json.dumps(document).encode(), "run.json")


def test_a_damaged_case_is_named_by_its_place():
    document = json.loads(written(map(record, range(3))))
    del document["run"]["cases"][2]["id"]
    with pytest.raises(ConfigError, match=r"\$\.cases\[2\].*missing required field `id`"):
        decode_run(json.dumps(document).encode(), "run.json")


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_ARCHIVE_BYTES"])
def test_an_archive_is_packed_from_chunks_up_to_its_limits(limit, monkeypatch):
    def files():
        return {"whole": b"a" * 30, "chunked": iter([b"b" * 30, b"c" * 30])}

    with zipfile.ZipFile(io.BytesIO(pack(files()))) as archive:
        assert [archive.read(name) for name in files()] == [b"a" * 30, b"b" * 30 + b"c" * 30]
    monkeypatch.setattr(artifacts, limit, 80)
    assert pack(files()) is None
