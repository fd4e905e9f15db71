"""Datasets as people and spreadsheets save them."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oloproof import ConfigError
from oloproof.files import ProjectFiles
from oloproof.suite.dataset import load_dataset
from tests.support.project import ANSWER_IS_RIGHT

ROWS = [
    {
        "id": "0042",
        "input": {"text": 'two\nlines, "quoted"; café\u2028'},
        "expected": {"answer": "007"},
    },
    {"id": "b", "input": {"text": "日本語"}, "expected": {"answer": "yes"}},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", header=("id", "input.text", "expected.answer"), rows=ROWS, **dialect):
    page = io.StringIO()
    cells = [[row["id"], row["input"]["text"], row["expected"]["answer"]] for row in rows]
    csv.writer(page, delimiter=delimiter, **dialect).writerows([header, *cells])
    return page.getvalue()


def loaded(folder, name, content, encoding="utf-8"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    cases = load_dataset(ProjectFiles(folder), name, encoding)
    return [{"id": case.id, "input": case.input, "expected": case.expected} for case in cases]


SAVED = {
    "clean.jsonl": JSONL,
    "mark.jsonl": JSONL.encode("utf-8-sig"),
    "utf16.jsonl": JSONL.encode("utf-16"),
    "crlf.jsonl": JSONL.replace("}\n", "}\r\n"),
    "blank-lines.jsonl": "\n" + JSONL.replace("}\n", "}\n  \n\n"),
    "no-last-newline.jsonl": JSONL.rstrip(),
    "array.jsonl": json.dumps(ROWS),
    "pretty.json": json.dumps(ROWS, indent=2),
    "clean.csv": table(),
    "UPPER.CSV": table(quoting=csv.QUOTE_ALL),
    "excel.csv": table().encode("utf-8-sig"),
    "semicolons.csv": table(";"),
    "sep-line.csv": "sep=;\r\n" + table(";"),
    "tabs.tsv": table("\t"),
    "unicode-text.txt": table("\t").encode("utf-16"),
    "title.csv": "Support cases, March,,\r\n,,\r\n" + table() + ",,\r\n\r\n",
    "headings.csv": table(header=("ID", " Input.Text ", "EXPECTED.ANSWER")),
    "remarks.csv": table().replace("\r\n", ",Remarks\r\n"),
    "spaced.csv": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "spare-columns.csv": table().replace("\r\n", ",,\r\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_gives_the_same_cases(tmp_path, name):
    assert loaded(tmp_path, name, SAVED[name]) == ROWS


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r"), max_size=20)


@settings(max_examples=80)
@given(st.lists(TEXT, min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_a_table(tmp_path_factory, texts, delimiter):
    rows = [
        {"id": f"c{n}", "input": {"text": f"<{text}"}, "expected": {"answer": f"<{text}"}}
        for n, text in enumerate(texts)
    ]
    assert loaded(tmp_path_factory.getbasetemp(), "any.csv", table(delimiter, rows=rows)) == rows


def test_a_legacy_encoding_is_named_not_guessed(tmp_path):
    content = '{"input": "a"}\n{"id": "b", "input": "café", "expected": 1}'.encode("cp1252")
    with pytest.raises(ConfigError, match=r"old.jsonl:2: .*`dataset_encoding`"):
        loaded(tmp_path, "old.jsonl", content)
    assert loaded(tmp_path, "old.jsonl", content, "cp1252")[1]["input"] == "café"


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.jsonl", "\n", "there are no cases"),
        ("a.csv", "id,input\n", "there are no cases"),
        ("a.jsonl", '{"input": 1}\n{"input": ', ":2: not valid JSON"),
        ("a.jsonl", '{"input": 1, "input": 2}', "line 1 column 2 and line 1 column 14"),
        ("a.jsonl", '{"id": 1, "input": 1}\n\n{"id": "1", "input": 2}', ":3: .* at .*a.jsonl:1"),
        ("a.jsonl", '{"input": 1, "expceted": 1}', "Did you mean `expected`"),
        ("a.jsonl", '{"input": NaN}', "NaN is not a JSON number"),
        ("a.jsonl", '{"expected": 1}', "has no input"),
        ("a.jsonl", '{"input": "\\ud800"}', ":1: .*cannot be stored"),
        ("a.jsonl", '"hello"', "must be an object"),
        ("a.csv", "question,answer\nq,a\n", "no header row with an `input`"),
        ("a.csv", "input,input\n1,2\n", "column 1 and column 2"),
        ("a.csv", "input,expected\nred, green,blue\n", ":2: cell 3"),
        ("a.csv", 'input,expected\n"open,1\nnext,2\n', ":2: not valid CSV"),
        ("a.csv", "input,expected\n,1\n", ":2: this row has no input"),
        ("a.csv", "input,expcted.a\n1,2\n", "Did you mean `expected`"),
        ("a.csv", "input,Conversation group\n1,2\n", "unknown key `conversation_group`"),
        ("a.xlsx", "PK", "not a readable workbook"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, name, content, said):
    with pytest.raises(ConfigError, match=f"{name}.*{said}" if said[0] != ":" else name + said):
        loaded(tmp_path, name, content)


def test_a_cell_matches_a_number_or_its_text_but_a_code_stays_text(project, serve):
    answers = [1042, "1042", 1042.0, True, None, "0042", 42, 1043]
    cells = ["1042", "1042", "1042", "TRUE", "null", "0042", "0042", "1042"]
    service = serve(lambda request: {"answer": answers[int(request.json)]})
    project.suite(service.url, dataset="cases.csv", evaluators=[ANSWER_IS_RIGHT])
    rows = "".join(f"r{n},{n},{cell}\n" for n, cell in enumerate(cells))
    project.write("cases.csv", f"id,input,expected.answer\n{rows}none,0,\n")
    level = project.cli("run", "--json").json["metrics"]["correct"]
    assert (level["passed"], level["observed"], level["excluded"]) == (6, 8, 1)
    failures = project.cli("inspect", "latest", "--failures").out.splitlines()
    assert [line for line in failures if line.startswith("r")] == ["r6", "r7"]


def test_numbers_with_commas_match_unless_they_are_ambiguous(project, serve):
    pairs = [("1,50", 1.5), ("1.234,5", 1234.5), ("1,234.5", 1234.5), ("0,125", 0.125)]
    pairs += [("1,50", 150), ("1,500", 7), ("1,500", 1500)]
    service = serve(lambda request: {"answer": pairs[int(request.json)][1]})
    project.suite(service.url, dataset="cases.csv")
    rows = "".join(f"r{n};{n};{cell}\n" for n, (cell, _) in enumerate(pairs))
    project.write("cases.csv", f"id;input;expected.answer\n{rows}")
    result = project.cli("run", "--json").json
    assert (result["metrics"]["correct"]["passed"], list(result["missing"].values())) == (
        4,
        [["r6"]],
    )


@pytest.mark.parametrize(
    "inputs",
    [
        ["one", '"Two', "three", 'four"', "five"],
        ["one", '"Two" she said', '"three"', "four", "five"],
        ["one", "two", "three", "four", '"never closed'],
    ],
)
def test_a_quote_in_a_tsv_that_has_no_quoting_is_text(tmp_path, inputs):
    text = "input\texpected\n" + "".join(f"{cell}\tyes\n" for cell in inputs)
    assert [row["input"] for row in loaded(tmp_path, "plain.tsv", text)] == inputs


def test_a_git_lfs_pointer_is_named(project, closed_url):
    project.suite(closed_url)
    project.write("cases.jsonl", "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n")
    ended = project.cli("check")
    assert (ended.code, "Git LFS" in ended.err, "lfs: true" in ended.err) == (2, True, True)


def test_every_row_of_a_tsv_with_a_stray_quote_is_run(project, serve):
    service, inputs = serve(lambda request: "yes"), ["one", '"Two', "three", 'four"', "five"]
    check = {"type": "exact_match", "criterion": "correct"}
    project.suite(service.url, dataset="plain.tsv", evaluators=[check])
    project.write("plain.tsv", "input\texpected\n" + "".join(f"{cell}\tyes\n" for cell in inputs))
    assert project.cli("run").code == 0
    assert sorted(call.json for call in service.calls) == sorted(inputs)
