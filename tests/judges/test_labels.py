"""The sheet that people label in, and the calls that a review queue makes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from oloproof.egress import restrict
from oloproof.judges import labels
from oloproof.model.errors import ConfigError
from oloproof.run_file import read_run
from tests.fakes.providers import Compatible
from tests.judges.bench import read_sheet, sheet_text, truthfully
from tests.support.service import Reply


@pytest.fixture
def run(bench):
    bench.start(30, wrong=range(10))
    bench.cli("run", "--out", "run.json")
    return read_run(bench.project.root / "run.json")


def saved(bench):
    return {key: x.passed for key, x in labels.read_labels(bench.project.root, "good").items()}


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
    for sheet in sheets:
        for key in wanted:
            labels.remove_label(bench.project.root, "good", key)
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
    assert "5 labelled already" in bench.cli(*again).out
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


def test_concurrent_reviewers_lose_no_label(bench, run):
    root, draws = bench.project.root, labels.draw_sample(run, "good")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda d: labels.save_label(root, run, "good", d.key, True, "test"), draws))
    labels.remove_label(root, "good", draws[3].key)
    assert set(saved(bench)) == {draw.key for draw in draws} - {draws[3].key}


def test_labels_made_on_a_run_without_content_merge_in_and_validate(bench, run):
    root, bare = bench.project.root, restrict(run, ())
    made = [
        labels.new_label(draw.key, draw.position >= 10, "test")
        for draw in labels.draw_sample(bare, "good")
    ]
    assert labels.merge_labels(root, run, "good", made) == 30
    assert bench.validate().code == 0

    corrected = labels.save_label(root, run, "good", made[0].key, not made[0].passed, "later")
    assert labels.merge_labels(root, run, "good", made) == 0
    assert labels.read_labels(root, "good")[made[0].key] == corrected
    with pytest.raises(ConfigError, match="only random samples count"):
        labels.save_label(root, run, "good", "out_invented", True, "test")


def test_a_criterion_cannot_name_a_path(bench):
    bench.start(criterion="../../up", rules=())
    bench.cli("run")
    bench.cli("labels", "export", "latest", "--criterion", "../../up", "--out", "s.csv")
    (path,) = bench.project.root.parent.rglob("labels.jsonl")
    assert path.parent.parent == bench.project.root / "judges"
