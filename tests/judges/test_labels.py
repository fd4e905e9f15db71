"""The sheet that people label in, and the calls that a review queue makes."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from oloproof.egress import restrict
from oloproof.judges import labels
from oloproof.judges.files import consensus, standing
from oloproof.model.errors import ConfigError
from oloproof.model.validation import Label
from oloproof.run_file import read_run
from tests.fakes.providers import Compatible
from tests.judges.bench import read_sheet, sheet_text, truthfully
from tests.support.folding import unfolded
from tests.support.processes import ROOT
from tests.support.service import Reply


@pytest.fixture
def run(bench):
    bench.start(30, wrong=range(10))
    bench.cli("run", "--out", "run.json")
    return read_run(bench.project.root / "run.json")


def saved(bench):
    current = standing(labels.read_history(bench.project.root, "good"))
    return {key: consensus(by.values()) for key, by in current.items()}


def test_the_sample_is_blind_shuffled_and_the_start_of_any_larger_one(bench, run):
    small, large = bench.export(10), bench.export(99)
    assert list(small[0]) == ["criterion", "case", "input", "expected", "output", "passed", "key"]
    assert {row["passed"] for row in large} == {""}
    assert (large[:10], len(large)) == (small, 30)
    assert [row["case"] for row in large] != [record.id for record in run.cases]

    bench.fake.judge = lambda seen: False
    bench.configure(model="another")
    bench.cli("run")
    assert bench.export(10) == small


def test_a_group_is_drawn_once_and_a_failed_call_never(bench):
    bench.start(fake=Compatible(), suite={"replicates": 2})
    bench.project.cases([{"input": {"n": n}, "group_id": f"g{n // 4}"} for n in range(12)])
    bench.service.answer = lambda r: Reply(status=400) if r.json["n"] < 4 else r.json["n"] // 4
    bench.cli("run")
    assert sorted(row["output"] for row in bench.export(12)) == ["1", "2"]


def test_an_output_stays_text_in_a_spreadsheet(bench):
    outputs = ["=1+1", "@name", " -2", 'a,"b"\nc\u2028é', "\x1b[31m", "x" * 40_000]
    bench.start(len(outputs), fake=Compatible())
    bench.service.answer = lambda request: outputs[request.json["n"]]
    bench.cli("run")
    cells = [row["output"] for row in sorted(bench.export(9), key=lambda row: row["case"])]
    assert cells[:5] == ["'=1+1", "'@name", "' -2", outputs[3], "\ufffd[31m"]
    assert len(cells[5]) < 32_767


def test_a_sheet_reads_the_same_however_it_was_saved(bench, run):
    rows = [row | {"note": "très bien"} for row in truthfully(bench.export(12))]
    wanted = {row["key"]: row["passed"] == "True" for row in rows}

    def spelt(yes, no):
        return [row | {"passed": yes if wanted[row["key"]] else no} for row in rows]

    capitals = [{name.title(): cell for name, cell in reversed(row.items())} for row in rows]
    sheets = [
        sheet_text(spelt("WAHR", "FALSCH"), delimiter=";").encode("cp1252"),
        sheet_text(spelt(" Yes", "n"), delimiter="\t").encode("utf-16"),
        f"Review,,\n\n{sheet_text(capitals[::-1])},,,\n".encode("utf-8-sig"),
        sheet_text([{"key": r["key"], "passed": r["passed"]} for r in spelt("1", "0")]).encode(),
    ]
    unlabelled = bench.project.read("judges/good/labels.jsonl")
    for sheet in sheets:
        bench.project.write("judges/good/labels.jsonl", unlabelled)
        bench.project.write("saved.csv", sheet)
        imported = bench.cli("labels", "import", "saved.csv")
        assert "Imported 12 labels, 12 new or changed" in imported.out
        assert saved(bench) == wanted


@pytest.mark.slow
def test_a_sheet_with_a_mistake_is_refused_whole(bench, run):
    rows = truthfully(bench.export(3))
    other_way = rows[0] | {"passed": str(rows[0]["passed"] == "False")}
    mistakes = {
        "sheet.csv:4: `passed` is `maybe`": [*rows[:2], rows[2] | {"passed": "maybe"}],
        "sheet.csv:5: this row is not from a sample": [*rows, rows[0] | {"key": "mine"}],
        "sheet.csv:5: an earlier row labels this output": [*rows, other_way],
        "no row is labelled": [row | {"passed": ""} for row in rows],
        "no `passed` column": [{"key": row["key"], "ok": "yes"} for row in rows],
    }
    for message, sheet in mistakes.items():
        refused = bench.take_back(sheet)
        assert (refused.code, message in refused.err) == (2, True), refused
    assert saved(bench) == {}


@pytest.mark.slow
def test_exporting_again_never_overwrites_labels_that_were_not_imported(bench, run):
    bench.project.write("sheet.csv", sheet_text(truthfully(bench.export(5))).encode())
    again = "labels", "export", "latest", "--criterion", "good", "--out", "sheet.csv"
    assert "would be lost" in bench.cli(*again).err
    bench.cli("labels", "import", "sheet.csv")
    assert "5 labelled already" in unfolded(bench.cli(*again).out)
    filled = [bool(row["passed"]) for row in read_sheet(bench.project.root / "sheet.csv")]
    assert filled == [True] * 5 + [False] * 25


@pytest.mark.slow
def test_a_part_of_a_run_or_one_without_content_gives_no_sheet(bench):
    bench.start(4, suite={"egress": []})
    bench.cli("run", "--out", "bare.json")
    bench.cli("run", "--shard", "1/2")

    def export(run, criterion="good"):
        return bench.cli("labels", "export", run, "--criterion", criterion, "--out", "s.csv").err

    assert "would not be random" in export("latest")
    assert "withheld by `egress`" in export("bare.json")
    assert "Did you mean `good`?" in export("latest", "god")


def queue(bench, run, draw, value, by):
    """Label one output as the workbench's queue does."""
    draws = labels.draw_sample(run, "good")
    drawn, label = draws[: draws.index(draw) + 1], labels.new_label(draw.key, value, by)
    labels.save_labels(bench.project.root, "good", [label], run.id, drawn, made_now=True)


def test_people_who_label_at_once_lose_nothing_and_undo_only_their_own(bench, run):
    draws = labels.draw_sample(run, "good", 6)
    with ThreadPoolExecutor(8) as pool:
        jobs = itertools.product(draws, ("ana", "ben"))
        list(pool.map(lambda job: queue(bench, run, job[0], True, job[1]), jobs))
    queue(bench, run, draws[3], None, "ana")
    current = standing(labels.read_history(bench.project.root, "good"))
    assert [sorted(current[draw.key]) for draw in draws[2:4]] == [["ana", "ben"], ["ben"]]
    assert sum(map(len, current.values())) == 11


def test_labels_made_on_a_run_without_content_merge_in_once_with_their_undos(bench, run):
    root, draws = bench.project.root, labels.draw_sample(restrict(run, ()), "good")
    made = [labels.new_label(draw.key, draw.position >= 10, "ana") for draw in draws]
    assert labels.save_labels(root, "good", made, run.id, draws) == 30
    assert bench.validate().code == 0

    undo = Label(made[0].key, None, "ana", "2999-01-01T00:00:00.000+00:00")
    assert labels.save_labels(root, "good", [undo, *made]) == 1
    assert made[0].key not in saved(bench)
    # A label made here holds, although the other machine's clock is ahead.
    queue(bench, run, draws[0], True, "ana")
    assert saved(bench)[made[0].key] is True
    with pytest.raises(ConfigError, match="only random samples count"):
        labels.save_labels(root, "good", [labels.new_label("out_invented", True, "ana")])


def test_an_import_takes_only_changed_cells_and_reports_conflicts(bench, run):
    untouched, changed, contested, own, agreed = draws = labels.draw_sample(run, "good", 5)
    for draw in (untouched, changed):
        queue(bench, run, draw, True, "ana")
    rows = bench.export(5)
    for draw, by in ((untouched, "ana"), (contested, "ana"), (own, "ben"), (agreed, "ana")):
        queue(bench, run, draw, False, by)
    cells = "TRUE", "false", "true", "true", "false"
    sheet = [row | {"passed": cell} for row, cell in zip(rows, cells, strict=True)]
    imported = bench.take_back(sheet, by="ben").out
    assert [saved(bench)[draw.key] for draw in draws] == [False, False, None, False, False]
    assert "Imported 5 labels, 3 new or changed" in imported
    named = [f"Conflict on {draw.case_id}:" in imported for draw in draws]
    assert named == [True, False, True, True, False]
    current = standing(labels.read_history(bench.project.root, "good"))
    assert {by: x.value for by, x in current[changed.key].items()} == {"ana": True, "ben": False}


@pytest.mark.slow
def test_importing_a_sheet_again_takes_its_corrections_and_reverts_none(bench, run):
    first, second = labels.draw_sample(run, "good", 2)
    rows = [row | {"passed": "true"} for row in bench.export(2)]
    bench.take_back(rows)
    queue(bench, run, first, False, "test")
    again = bench.take_back([rows[0], rows[1] | {"passed": "false"}])
    assert "1 new or changed" in again.out
    assert saved(bench) == {first.key: False, second.key: False}


@pytest.mark.slow
def test_a_dispute_counts_against_the_judge_until_someone_settles_it(bench, run):
    bench.label(12)
    first = labels.draw_sample(run, "good")[0]
    queue(bench, run, first, first.position < 10, "ana")
    refused = bench.validate()
    assert f"Disputed between people, so counted against the judge: {first.case_id}" in refused.out
    assert "Between people        0 / 1" in refused.out
    rows = bench.export(12)
    assert (rows[0]["passed"], rows[0]["exported"][:8]) == ("", "disputed")
    bench.take_back(truthfully(rows), by="ben")
    assert bench.validate("--json").json["agreement"]["overall"]["right"] == 12


@pytest.mark.slow
def test_cases_that_left_the_suite_drop_out_of_the_sample(bench, run):
    gone = [row["case"] for row in bench.export(30)[:2]]
    bench.project.cases(
        [{"id": f"c{n}", "input": {"n": n}} for n in range(30) if f"c{n}" not in gone]
    )
    bench.cli("run")
    bench.label(30)
    validated = bench.validate("--json")
    assert (validated.code, validated.json["skipped"]) == (0, [])
    assert validated.json["agreement"]["overall"]["total"] == 28


def test_released_labels_are_kept_whole_when_the_file_is_next_written(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/v1/project/judges", tmp_path / "judges")
    path = tmp_path / "judges/good/labels.jsonl"
    before = list(map(json.loads, path.read_text().splitlines()))
    labels.save_labels(tmp_path, "good", [labels.new_label(before[1]["key"], True, "ana")])
    header, *rows = map(json.loads, path.read_text().splitlines())
    assert (before[0]["schema"], header["schema"]) == ("oloproof.labels/v1", "oloproof.labels/v2")
    assert [row for row in rows if row.get("by") != "ana"] == before[1:]


def test_a_criterion_cannot_name_a_path(bench):
    bench.start(criterion="../../up", rules=())
    bench.cli("run")
    bench.cli("labels", "export", "latest", "--criterion", "../../up", "--out", "s.csv")
    (path,) = bench.project.root.parent.rglob("labels.jsonl")
    assert path.parent.parent == bench.project.root / "judges"
