"""Other people's datasets: each runs with a mapping, or from `init`, and without an edit."""

import gzip
import io
import json
import re
from datetime import date
from pathlib import Path

import pytest
import yaml

from oloproof import ConfigError
from oloproof.files import ProjectFiles
from oloproof.suite.dataset import load_dataset
from oloproof.suite.mapping import DatasetSettings
from tests.support.folding import unfolded
from tests.support.service import Reply


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def workbook(merged=(), **sheets):
    import openpyxl

    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(file)
    return file.getvalue()


def parquet(rows):
    import pyarrow.parquet

    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


def load(folder, name, content, **mapping):
    content = content() if callable(content) else content
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = DatasetSettings.model_validate({"path": name, **mapping})
    return load_dataset(ProjectFiles(folder), settings)


ROWS = [{"Q": "Zwölf, bitte?", "A": "0042", "n": 1.5}, {"Q": "two\nlines", "A": "yes", "n": None}]
GRID = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
CSV = 'Q,A,n\n"Zwölf, bitte?",0042,1.5\n"two\nlines",yes,\n'
NAMED = {"input": {"text": "Q"}, "expected": "A"}
NUMBERED = {"input": {"text": 1}, "expected": 2}
FILES = {
    "a.jsonl": (jsonl(ROWS), NAMED),
    "nan.jsonl": (jsonl(ROWS).replace("null", "NaN"), NAMED),
    "a.jsonl.gz": (gzip.compress(jsonl(ROWS).encode()), NAMED),
    "lists.jsonl": (jsonl(GRID[1:]), NUMBERED),
    "split.json": (json.dumps({"data": GRID[1:]}), NUMBERED | {"rows": "data"}),
    "nested.json": (json.dumps({"v": 1, "set": {"rows": ROWS}}), NAMED | {"rows": "set.rows"}),
    "deep.json": (json.dumps([{"qas": [row]} for row in ROWS]), NAMED | {"rows": "*.qas"}),
    "by-id.json": (json.dumps({"set": dict(enumerate(ROWS))}), NAMED | {"rows": "set"}),
    "a.yaml": (yaml.safe_dump(ROWS), NAMED),
    "nested.yml": (yaml.safe_dump({"tests": ROWS}), NAMED | {"rows": "tests"}),
    "a.csv": (CSV, NAMED),
    "a.csv.gz": (gzip.compress(CSV.encode("utf-16")), NAMED),
    "title.csv": ("My cases,,\n\n" + CSV.replace("Q,A", "q,a"), NAMED),
    "bare.csv": (CSV.partition("\n")[2], NUMBERED),
    "bare-semicolons.csv": ('Zwölf, bitte?;0042;1,5\n"two\nlines";yes;\n', NUMBERED),
    "fenced.csv": (f"```csv\n{CSV}```\n", NAMED),
    "bare-hint.csv": ("sep=,\n" + CSV.partition("\n")[2], NUMBERED),
    "unnamed.csv": (CSV.replace("Q,A", "Q,"), NAMED | {"expected": 2}),
    "a.xlsx": (lambda: workbook(Notes=[["Read me"]], Cases=[["Title"], [], *GRID]), NAMED),
    "sheets.xlsx": (lambda: workbook(Old=GRID[:2], New=GRID), NAMED | {"rows": "New"}),
    "a.parquet": (lambda: parquet([row | {"image": b"\xff"} for row in ROWS]), NAMED),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_cases(tmp_path, name):
    content, mapping = FILES[name]
    cases = load(tmp_path, name, content, **mapping)
    assert [(c.input, c.expected) for c in cases] == [({"text": r["Q"]}, r["A"]) for r in ROWS]


def test_a_workbooks_cells_read_as_they_would_in_its_csv(tmp_path):
    cells = [1042, 0.1 + 0.2, True, date(2026, 1, 2), 123456789012345]
    book = workbook(Sheet=[["input", "expected"], *(["q", cell] for cell in cells)])
    texts = [case.expected for case in load(tmp_path, "a.xlsx", book)]
    assert texts == ["1042", "0.3", "TRUE", "2026-01-02", "123456789012345"]


@pytest.mark.parametrize("ending", ["xls", "ods", "xlsb"])
def test_the_other_kinds_of_workbook_read_alike(tmp_path, ending):
    # LibreOffice 7.4 wrote the first two, with a merged cell, and pyxlsbwriter the last, without.
    book = Path(__file__).with_name("workbooks") / f"cases.{ending}"
    cases = load(tmp_path, book.name, book.read_bytes())
    assert [case.expected for case in cases[:10]] == [
        *("1042", "0.3", "TRUE", "2026-01-02", "123456789012345", "0042", "Zwölf, bitte?"),
        *("two\nlines", "  two  spaces", "2026-01-02 03:04:05"),
    ]
    assert [case.group_id for case in cases[:2]] == ["doc", "doc" if ending == "xls" else None]


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    rows = [["input", "group_id"], ["q1", "doc"], ["q2"], ["q3"]]
    cases = load(tmp_path, "a.xlsx", workbook(["B2:B3"], Sheet=rows))
    assert [case.group_id for case in cases] == ["doc", "doc", None]


def test_lists_in_cells_and_paths_into_them(tmp_path):
    table = """q,ids,odd,more\n"[1]","['a', 'b']","['a' 'b']","{""tag"": ""x""}"\n"""
    mapping = {"input": {"text": "q", "list": "q:json"}, "expected": ["ids", "odd"]}
    (case,) = load(tmp_path, "a.csv", table, metadata="more.tag", **mapping)
    assert (case.input, case.expected) == ({"text": "[1]", "list": [1]}, [["a", "b"], "['a' 'b']"])
    assert case.metadata == {"more.tag": "x"}


def test_a_key_that_is_not_mapped_keeps_its_own_column(tmp_path):
    rows = jsonl([{"id": "a", "input": "q", "ideal": 1, "group_id": "g", "metadata": "text"}])
    (case,) = load(tmp_path, "a.jsonl", rows, expected="ideal", metadata=None)
    assert (case.id, case.input, case.expected, case.group_id) == ("a", "q", 1, "g")


@pytest.mark.parametrize(
    ("name", "content", "mapping", "said"),
    [
        (
            "a.csv",
            "question,answer\nq,a\n",
            {"input": "question", "expected": "anser"},
            "Did you mean `answer`",
        ),
        ("a.jsonl", jsonl(ROWS), {"input": {"a": "Q", "b": "context"}}, "no row has `context`"),
        ("a.jsonl", jsonl([*ROWS, {"A": 1}]), NAMED, ":3: this row has no input"),
        ("a.csv", "q,a\nr,s,t\n", NUMBERED, ":2: this row has 3 cells"),
        ("a.csv", "Title,\nq,a\nr,s\nt,u\n", NUMBERED, ":1: .* may be a title"),
        ("a.csv", "Question,Answer\nq,a\n", NUMBERED, ":1: .* looks like a header"),
        ("a.csv", "q,a\n", {"input": 1, "expected": 3}, "no row has `3`"),
        ("a.json", '{"data": []}', {"rows": "date"}, "Did you mean `data`"),
        ("a.json", '{"d": [{"input": 1, "metadata": {"a": NaN}}]}', {"rows": "d"}, "NaN"),
        ("a.yaml", "- input: 1\n- input: 2\n  expeted: 3\n", {}, ":2: unknown key"),
        ("a.xlsx", lambda: workbook(Old=GRID, New=GRID), NAMED, "several sheets"),
        ("a.parquet", lambda: parquet([{"Q": b"\xff", "A": 1}]), NAMED, "row 1: .* bytes"),
        ("a.parquet", lambda: parquet(ROWS)[:-20], NAMED, "not readable as Parquet"),
        ("a.jsonl.gz", gzip.compress(jsonl(ROWS).encode(), mtime=0)[:-9], NAMED, "not whole gzip"),
    ],
)
def test_a_wrong_mapping_or_file_is_refused(tmp_path, name, content, mapping, said):
    with pytest.raises(ConfigError, match=said):
        load(tmp_path, name, content, **mapping)


def test_a_glob_reads_each_file_and_refuses_an_id_in_two(tmp_path):
    load(tmp_path, "part-2.jsonl", '{"id": "b", "input": 2}')
    cases = load(tmp_path, "part-1.jsonl", '{"id": "a", "input": 1}', path="part-*.jsonl")
    assert [case.id for case in cases] == ["a", "b"]
    with pytest.raises(ConfigError, match=r"part-3.jsonl:1: .*part-1.jsonl:1"):
        load(tmp_path, "part-3.jsonl", '{"id": "a", "input": 1}', path="part-*.jsonl")


# Files in the shapes of published datasets, each with a service that answers it rightly.
SUMS = [(f"What is {n} plus {n}?", 2 * n) for n in (4, 11, 600)]
CAPITALS = [("Capital of Peru?", "Lima"), ("Capital of Mali?", "Bamako")]
PUBLISHED = {
    "gsm8k.jsonl": (
        jsonl({"question": q, "answer": f"Add them: <<1+1={a}>>{a}\n#### {a:,}"} for q, a in SUMS),
        {q: {"answer": f"I add the 2 numbers, and get {a}."} for q, a in SUMS},
    ),
    "mmlu.csv": (
        "".join(f"{q},1,{a},3,5,B\n" for q, a in SUMS),
        {q: "A close call, but the answer is B." for q, _ in SUMS},
    ),
    "evals.jsonl": (
        jsonl({"input": [{"role": "user", "content": q}], "ideal": a} for q, a in CAPITALS),
        {q: {"choices": [{"message": {"role": "assistant", "content": a}}]} for q, a in CAPITALS},
    ),
    "deepeval.json": (
        json.dumps(
            [
                {"input": q, "actual_output": None, "expected_output": a, "context": ["Atlas"]}
                for q, a in CAPITALS
            ]
        ),
        {q: {"id": "r1", "response": f"It is {a}."} for q, a in CAPITALS},
    ),
    "ragas.csv": (
        "user_input,reference_contexts,reference,synthesizer_name\n"
        + "".join(
            f"{q},['Atlas'],{a} is the seat of its government.,single\n" for q, a in CAPITALS
        ),
        {q: {"answer": f"{a} is the seat of its government."} for q, a in CAPITALS},
    ),
    "squad.json": (
        json.dumps(
            {"data": [{"qas": [{"id": a, "question": q, "answer": a}]} for q, a in CAPITALS]}
        ),
        {q: {"answer": a} for q, a in CAPITALS},
    ),
    "sheet.xlsx": (
        lambda: workbook(
            Notes=[["Read me"]],
            Tests=[
                ["Our tests"],
                ["Question", "Expected answer", "Owner"],
                *((q, a, "QA") for q, a in SUMS),
            ],
        ),
        {q: {"result": a} for q, a in SUMS},
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_error_prints_a_mapping_that_works(tmp_path, name):
    content, replies = PUBLISHED[name]
    with pytest.raises(ConfigError) as refusal:
        load(tmp_path, name, content)
    mapping = yaml.safe_load(re.search(r"dataset: (.*)", str(refusal.value))[1])
    cases = load(tmp_path, name, content, **mapping)
    assert [question in str(case.input) for question, case in zip(replies, cases, strict=True)] == [
        True
    ] * len(replies)
    assert all(case.expected for case in cases)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if n == "gsm8k.jsonl" else pytest.mark.slow) for n in PUBLISHED],
)
def test_init_writes_a_suite_that_tells_right_from_wrong(project, serve, name):
    content, replies = PUBLISHED[name]
    project.write(name, content() if callable(content) else content.encode())
    right = serve(lambda request: next(a for q, a in replies.items() if q in str(request.json)))
    assert project.cli("init", "--dataset", name, "--url", right.url).code == 0
    assert len(right.calls) == 1
    (level,) = project.cli("run", "--json", "--out", "main.json").json["metrics"].values()
    assert (level["estimate"], level["observed"]) == (1, len(replies))
    wrong = serve(lambda request: {"answer": "None of these", "response": "No", "result": 0})
    assert project.cli("run", "--url", wrong.url, "--baseline", "main.json").code in (1, 3)


def test_init_sends_the_key_that_the_service_asks_for(project, serve):
    def answer(request):
        if "message" in request.json:
            return {"answer": "Lima"}
        return Reply.of({"detail": [{"type": "missing", "loc": ["body", "message"]}]}, status=422)

    project.write("a.csv", "question,answer\nCapital of Peru?,Lima\n")
    assert project.cli("init", "--dataset", "a.csv", "--url", serve(answer).url).code == 0
    http = yaml.safe_load(project.read("oloproof.yaml"))["system"]["http"]
    assert http["body"] == {"message": "{{input.question}}"}


def test_check_names_unused_columns_and_a_large_group(project, closed_url):
    rows = "".join(f"q{n},{n},x,{'big' if n < 6 else n},y\n" for n in range(10))
    project.write("a.csv", "q,a,why,doc,owner\n" + rows)
    mapping = {"input": "q", "expected": {"answer": "a", "why": "why"}, "group_id": "doc"}
    project.suite(closed_url, dataset={"path": "a.csv", **mapping})
    said = project.cli("check").out
    assert "Nothing uses `owner`, `expected.why`" in said
    assert "`big` holds 6 of the 10 cases" in unfolded(said)
