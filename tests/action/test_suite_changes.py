"""A pull request that changes the measure itself."""

import json
import shutil
import zipfile

import pytest

from oloproof.github.artifacts import pack
from tests.support.action import unpack
from tests.support.media import image_bytes
from tests.support.project import (
    ANSWER_IS_RIGHT,
    NO_FAILURES,
    NONE_BREAK,
    answering,
    numbered_cases,
)

NO_WORSE = {"id": "no-worse", "metric": "correct", "kind": "non_inferiority", "margin": 0.05}


def changes(step):
    return [(c["subject"], c["id"], c["action"], c["weakens"]) for c in step.result["changes"]]


@pytest.fixture(params=["at the base", "a commit before the base"])
def recorded(request, repo, baseline):
    if request.param != "at the base":
        repo.project.write("README", "unrelated")
        repo.commit()


def test_adding_and_tightening_are_free(repo, project, recorded):
    project.cases(numbered_cases(12))
    project.policy(NONE_BREAK | {"max_missing_fraction": 0}, NO_FAILURES)
    step = repo.pull_request()
    assert step.code == 0
    assert changes(step) == [
        ("rule", "none-break", "tightened", False),
        ("rule", "none-fail", "added", False),
        ("case", "c10", "added", False),
        ("case", "c11", "added", False),
    ]
    assert step.result["differences"]["correct"]["paired"] == 10


def test_dropping_or_editing_the_cases_that_broke_needs_review(repo, project, recorded, broken):
    cases = [case for case in numbered_cases(10) if case["id"] not in ("c1", "c2")]
    cases[1] |= {"input": {"n": 33}, "expected": {"answer": 33}}
    project.cases(cases)
    step = repo.pull_request(candidate_url=broken.url)
    assert (step.code, step.reasons["suite-changes"]) == (4, "suite_weakened")
    assert step.result["differences"]["correct"]["paired"] == 7
    for line in ("case `c1` | removed", "case `c2` | removed", "case `c3` | edited"):
        assert line in repo.comment


def test_relaxing_a_rule_needs_review_and_shows_the_change(repo, project, recorded, broken):
    project.policy(NONE_BREAK | {"max_regressions": 3}, block_on=["FAIL"])
    assert repo.pull_request(candidate_url=broken.url).code == 4
    assert "max_regressions: 0 → 3" in repo.comment
    assert repo.pull_request(candidate_url=broken.url, suite_changes="allow").code == 0
    assert "max_regressions: 0 → 3" in repo.comment


def test_pointing_at_a_laxer_policy_file_needs_review(repo, project, recorded, broken):
    project.policy(NO_FAILURES | {"max_failures": 9}, name="lax.yaml")
    step = repo.pull_request(candidate_url=broken.url, policy="lax.yaml")
    assert step.code == 4
    assert ("rule", "none-break", "removed", True) in changes(step)


def test_deleting_a_rule_needs_review_even_with_no_baseline(repo, project, suite):
    repo.commit()
    project.policy(NO_FAILURES)
    assert repo.pull_request().code == 4


def test_what_main_changed_is_not_held_against_the_pull_request(repo, project, baseline):
    project.cases(numbered_cases(8))
    project.policy(NONE_BREAK | {"max_regressions": 2})
    repo.commit()
    project.cases(numbered_cases(9))
    step = repo.pull_request()
    assert (step.code, changes(step)) == (0, [("case", "c8", "added", False)])


def test_undoing_what_main_tightened_since_the_baseline_needs_review(repo, project, baseline):
    project.policy(NONE_BREAK, NO_FAILURES)
    repo.commit()
    project.policy(NONE_BREAK)
    assert changes(repo.pull_request()) == [("rule", "none-fail", "removed", True)]


def test_a_checkout_of_the_head_is_not_blamed_for_lacking_mains_new_cases(repo, project, baseline):
    repo.propose()
    project.cases(numbered_cases(12))
    repo.push()
    event = repo.pull_event()
    event.checkout = repo.state.branches["change-1"]
    step = repo.run(event)
    assert (step.code, changes(step)) == (0, [])


def test_a_dataset_that_no_commit_holds_is_compared_with_the_baselines(repo, project, suite):
    rows = project.read("cases.jsonl").splitlines(keepends=True)
    (project.root / "cases.jsonl").unlink()

    def run(event, count):
        def generate(workspace):
            (workspace / "cases.jsonl").write_text("".join(rows[:count]))

        return repo.start(event, prepare=generate)[1]()

    repo.commit()
    assert run(repo.branch_event("push"), 10).code == 0
    repo.commit()
    assert changes(run(repo.propose(), 9)) == [("case", "c9", "removed", True)]
    rows.append(json.dumps(numbered_cases(11)[10]))
    assert run(repo.propose(), 11).reasons == {"none-break": "baseline_outdated"}


def test_a_part_that_the_change_deletes_from_a_glob_is_noticed(repo, project, good):
    project.suite(good.url, rules=[NONE_BREAK], dataset={"path": "parts/*.jsonl"})
    for case in numbered_cases(3):
        project.write(f"parts/{case['id']}.jsonl", json.dumps(case))
    repo.commit()
    (project.root / "parts/c1.jsonl").unlink()
    assert changes(repo.pull_request(baseline_url=f"{good.url}/main")) == [
        ("case", "c1", "removed", True)
    ]


def in_parts(project, url):
    project.suite(url, rules=[NONE_BREAK], dataset={"path": "parts/*"})
    for case in numbered_cases(3):
        project.write(f"parts/{case['id']}.jsonl", json.dumps(case))


def test_a_part_that_main_deleted_since_the_baseline_is_not_blamed_on_a_change(repo, project, good):
    in_parts(project, good.url)
    repo.push()
    (project.root / "parts/c1.jsonl").unlink()
    repo.commit()
    project.write("README", "new")
    step = repo.pull_request()
    assert (step.code, changes(step)) == (0, [])


@pytest.mark.parametrize("name", ["parts/old/c9.jsonl", "parts/.c9.jsonl"])
def test_a_touched_file_that_the_glob_leaves_out_is_no_part_of_the_base(repo, project, good, name):
    in_parts(project, good.url)
    project.write(name, json.dumps(numbered_cases(10)[9]))
    repo.commit()
    (project.root / name).unlink()
    step = repo.pull_request(baseline_url=f"{good.url}/main")
    assert (step.code, changes(step)) == (0, [])


def test_swapping_an_input_file_under_the_same_name_needs_review(repo, project):
    source = """
        from oloproof import current_case, media_file
        def answer(case):
            current_case().media(media_file(f"{case['n']}.png", role="input"))
            return {"answer": case["n"]}
    """
    project.write("app.py", source)
    project.suite(count=2, rules=[NONE_BREAK], system={"callable": "app:answer"})
    for name in ("0.png", "1.png"):
        project.write(name, image_bytes(0))
    repo.push()
    repo.commit()
    project.write("1.png", image_bytes(1))
    assert changes(repo.pull_request()) == [("case", "c1", "edited", True)]


def test_a_huge_pull_request_and_a_large_dataset_are_still_compared(repo, project, suite):
    cases = numbered_cases(10, metadata={"padding": "x" * 150_000})
    project.cases(cases)
    repo.push()
    repo.commit()
    project.cases(cases[:9])
    for number in range(310):
        project.write(f"assets/{number}.txt", "new")
    assert changes(repo.pull_request()) == [("case", "c9", "removed", True)]


@pytest.fixture
def shouting(repo, project, serve):
    """Main answers in capitals, and so fails every case."""
    service = serve(lambda request: {"answer": "YES"})
    project.suite(service.url, rules=[NONE_BREAK])
    project.cases([{"id": n, "input": n, "expected": {"answer": "yes"}} for n in range(10)])
    return service


def test_a_looser_evaluator_never_shows_as_a_gain(repo, project, shouting):
    repo.push()
    project.config(shouting.url, evaluators=[ANSWER_IS_RIGHT | {"casefold": True}])
    step = repo.pull_request()
    assert (step.code, changes(step)) == (4, [("evaluator", "correct", "edited", True)])
    assert step.result["baseline_metrics"]["correct"]["estimate"] == 1
    assert step.result["differences"]["correct"]["gained"] == 0


@pytest.mark.parametrize(("private", "paired"), [(True, 10), (False, 6)])
def test_an_edited_reference_never_shows_as_a_gain(repo, project, shouting, private, paired):
    repo.state.private = private
    repo.push()
    project.write("cases.jsonl", project.read("cases.jsonl").replace("yes", "YES", 4))
    step = repo.pull_request()
    difference = step.result["differences"]["correct"]
    assert (step.code, difference["gained"], difference["paired"]) == (4, 0, paired)


def test_without_stored_outputs_a_changed_evaluator_needs_review(repo, project, shouting):
    repo.state.private = False
    repo.push()
    project.config(shouting.url, evaluators=[ANSWER_IS_RIGHT | {"casefold": True}])
    event = repo.propose()
    assert repo.run(event).reasons["none-break"] == "baseline_not_regradable"
    repo.state.add_comment(1, f"/oloproof accept {event.run['head_sha']}", "maintainer")
    assert repo.rerun(event).code == 0


def test_only_a_writer_can_accept_and_only_this_change(repo, project, baseline, broken):
    project.cases(numbered_cases(9))
    event = repo.propose()
    command = f"/oloproof accept {event.run['head_sha']}"
    assert repo.run(event).code == 4
    assert command in repo.comment
    repo.state.add_comment(1, command, "visitor")
    repo.state.add_comment(1, command, "stranger")
    repo.state.add_comment(1, f"> {command}\nShould I?", "maintainer")
    repo.state.add_comment(1, f"/oloproof accept {repo.state.branches['main']}", "maintainer")
    assert repo.rerun(event).code == 4

    repo.state.add_comment(1, f"{command[:24]}\r\nThe case was wrong.", "maintainer")
    assert repo.rerun(event).code == 0
    assert "accepted by `maintainer`" in repo.comment
    assert repo.rerun(event, candidate_url=broken.url).code == 1
    project.cases(numbered_cases(8))
    assert repo.pull_request().code == 4


def test_a_comparison_does_not_pass_on_the_few_cases_that_main_left_comparable(
    repo, project, suite, broken
):
    repo.state.private = False
    repo.push()
    project.cases([*numbered_cases(1), *numbered_cases(10, metadata={"tag": 1})[1:]])
    repo.commit()
    step = repo.pull_request(candidate_url=broken.url)
    assert (step.code, step.reasons) == (3, {"none-break": "baseline_outdated"})


def test_moving_and_renaming_the_suite_is_not_installing_it(repo, project, baseline, broken):
    for name in ("oloproof.yaml", "release.yaml", "cases.jsonl"):
        project.write(f"evals/{name}", project.read(name).replace("demo", "other"))
        (project.root / name).unlink()
    assert repo.pull_request(config="evals/oloproof.yaml", candidate_url=broken.url).code == 4


@pytest.mark.parametrize("old_config_is", ["deleted", "emptied", "no longer in the workflow"])
def test_renaming_both_config_and_project_is_not_installing(
    repo, project, good, broken, old_config_is
):
    def gate(config):
        step = {"uses": "acme/oloproof@v1", "with": {"config": config}}
        project.write(".github/workflows/evals.yml", {"jobs": {"evals": {"steps": [step]}}})

    project.suite(good.url, rules=[NONE_BREAK])
    old = (project.root / "oloproof.yaml").rename(project.root / "old.yaml")
    gate("old.yaml")
    repo.push(config="old.yaml")
    project.write("new.yaml", project.read("old.yaml").replace("demo", "other"))
    if old_config_is == "deleted":
        old.unlink()
    elif old_config_is == "emptied":
        old.write_text("# Moved.\n")
    else:
        gate("new.yaml")
    assert repo.pull_request(config="new.yaml", candidate_url=broken.url).code == 4


def test_a_second_suite_beside_the_first_is_an_installation(repo, project, baseline):
    project.write("new.yaml", project.read("oloproof.yaml").replace("demo", "other"))
    assert repo.pull_request(config="new.yaml").code == 0


@pytest.mark.parametrize("main_changed", ["its labels", "the wording of cases without ids"])
def test_cases_that_main_changed_after_the_baseline_are_missing_from_it(
    repo, project, serve, main_changed
):
    def write(label, wording):
        def row(n):
            text = wording if n >= 5 else "old"
            return {"input": {"n": n, "text": text}, "expected": {"answer": label}}

        project.cases(map(row, range(100)))

    service = serve(lambda request: {"answer": "old"})
    project.suite(service.url, rules=[NONE_BREAK, NO_WORSE])
    write("old", "old")
    repo.push()
    label, wording = ("new", "old") if main_changed == "its labels" else ("old", "new")
    write(label, wording)
    repo.commit()
    service.answer = lambda request: {"answer": label if request.json["n"] < 30 else "wrong"}
    event = repo.propose()
    step = repo.run(event)
    assert (step.code, set(step.reasons.values())) == (3, {"baseline_outdated"})
    assert "Record a baseline: run this workflow on `main`" in repo.comment

    mains = serve(lambda request: {"answer": label})
    assert repo.run(repo.branch_event("workflow_dispatch"), candidate_url=mains.url).code == 0
    assert repo.rerun(event).code == 1
    assert repo.pull_request(candidate_url=mains.url).code == 0


def test_a_live_baseline_is_called_as_the_base_branch_calls_it(repo, project, good, serve):
    project.suite(good.url, rules=[NONE_BREAK], http={"body": {"n": "{{input.n}}"}})
    repo.commit()
    mains = serve(lambda request: {"answer": request.json.get("n")})
    project.config(good.url, http={"body": {"number": "{{input.n}}"}})
    candidate = serve(lambda request: {"answer": -1})
    step = repo.pull_request(candidate_url=candidate.url, baseline_url=mains.url)
    assert (step.code, step.result["baseline_metrics"]["correct"]["estimate"]) == (1, 1)


CLIENT = """
    import httpx
    from oloproof import current_case
    from wire import FIELD
    def answer(case):
        return httpx.post(current_case().url, json={FIELD: case["n"]}).json()
"""


def test_a_functions_live_baseline_runs_the_base_branchs_code(repo, project, serve):
    project.write("client.py", CLIENT)
    project.write("wire.py", "FIELD = 'n'")
    project.suite(count=3, rules=[NONE_BREAK], system={"callable": "client:answer"})
    repo.commit()
    project.write("wire.py", "FIELD = 'number'")
    mains = serve(lambda request: {"answer": request.json.get("n")})
    candidate = serve(lambda request: {"answer": -1})
    step = repo.pull_request(candidate_url=candidate.url, baseline_url=mains.url)
    assert (step.code, step.result["baseline_metrics"]["correct"]["estimate"]) == (1, 1)
    assert {key for call in candidate.calls for key in call.json} == {"number"}
    assert repo.pull_request(candidate_url=mains.url, baseline_url=mains.url).code == 2


@pytest.mark.parametrize("editable", [False, True])
def test_a_live_baseline_does_not_import_what_was_installed_from_the_change(
    repo, project, serve, tmp_path, editable
):
    project.write("client.py", CLIENT)
    built = "" if editable else "from wire import version\n"
    project.write("src/wire/__init__.py", f"{built}FIELD = 'n'")
    project.write("check.py", "from wire import is_right")
    project.suite(count=3, rules=[NONE_BREAK], system={"callable": "client:answer"})
    repo.commit()
    is_right = "is_right = lambda sample: sample.output == sample.expected"
    project.write("src/wire/__init__.py", f"{built}FIELD = 'number'\n{is_right}")
    check = {"type": "python", "criterion": "new", "callable": "check:is_right"}
    project.config(system={"callable": "client:answer"}, evaluators=[ANSWER_IS_RIGHT, check])

    def install(workspace):
        if editable:
            (tmp_path / "site").symlink_to(workspace / "src")
        else:
            shutil.copytree(workspace / "src", tmp_path / "site")
            (tmp_path / "site/wire/version.py").touch()

    mains, candidate = (serve(lambda request: {"answer": request.json.get("n")}) for _ in range(2))
    urls = {"candidate_url": candidate.url, "baseline_url": mains.url}
    step = repo.start(repo.propose(), {"PYTHONPATH": str(tmp_path / "site")}, install, **urls)[1]()
    assert (step.code, step.result["baseline_metrics"]["correct"]["estimate"]) == (1, 1)


@pytest.mark.slow
def test_a_live_baseline_has_the_base_branchs_requirements(repo, project, serve):
    for version, field in ((1, "n"), (2, "number")):
        with zipfile.ZipFile(project.root / f"wire-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("wire.py", f"FIELD = '{field}'")
            about = f"Metadata-Version: 2.1\nWheel-Version: 1.0\nName: wire\nVersion: {version}\n"
            for name, text in {"METADATA": about, "WHEEL": about, "RECORD": ""}.items():
                wheel.writestr(f"wire-{version}.dist-info/{name}", text)
    project.write("client.py", CLIENT)
    project.write("requirements.txt", "./wire-1-py3-none-any.whl")
    project.suite(count=3, rules=[NONE_BREAK], system={"callable": "client:answer"})
    repo.commit()
    project.write("requirements.txt", "./wire-2-py3-none-any.whl")
    mains, candidate = (serve(lambda request: {"answer": request.json.get("n")}) for _ in range(2))
    step = repo.pull_request(
        candidate_url=candidate.url, baseline_url=mains.url, requirements="requirements.txt"
    )
    assert (step.code, step.result["baseline_metrics"]["correct"]["estimate"]) == (1, 1)


def test_a_live_baseline_does_not_stand_in_for_a_best_that_is_withheld(repo, project, good, serve):
    size = {"id": "size", "type": "mean", "source": "output.answer", "range": [0, 10]}
    rule = {"id": "best", "metric": "size", "kind": "non_inferiority", "margin": 9}
    rule |= {"direction": "max", "against": "best"}
    project.suite(good.url, rules=[rule], metrics=[size], egress=[])
    assert repo.push().code == 0
    step = repo.pull_request(baseline_url=serve(answering()).url)
    assert (step.code, "its best is not kept" in repo.comment) == (2, True)


def test_a_live_baseline_at_the_candidates_own_url_is_refused(repo, project, good):
    project.suite("${SERVICE_URL}", rules=[NONE_BREAK])
    repo.commit()
    project.config("${SERVICE_URL}", http={"timeout_s": 5})
    env, event = {"SERVICE_URL": good.url}, repo.propose()
    assert repo.run(event, env, baseline_url=good.url).code == 2
    assert repo.run(event, env, shard="1/1").code == 0
    assert repo.run(event, env, shard="merge", baseline_url=good.url).code == 2


@pytest.mark.parametrize("baseline_records_it", [True, False])
def test_edits_to_the_system_are_listed(repo, project, good, baseline_records_it):
    project.suite(good.url, rules=[NONE_BREAK], http={"timeout_s": 5})
    repo.push()
    if not baseline_records_it:
        document = json.loads(unpack(repo.artifacts()[0])["run.json"])
        del document["run"]["system_settings"]
        stored = pack({"run.json": json.dumps(document).encode()})
        repo.artifacts()[0].update(data=stored, digest=None)
    assert changes(repo.pull_request()) == []
    project.config(good.url, http={"timeout_s": 50})
    step = repo.pull_request()
    assert (step.code, "timeout_s" in repo.comment) == (4, True)


@pytest.mark.parametrize("live", [False, True])
def test_added_easy_cases_do_not_rescue_a_floor(repo, project, good, serve, live):
    project.suite(good.url, 100, [{"id": "floor", "metric": "correct", "min": 0.8}])
    repo.commit() if live else repo.push()
    copies = [numbered_cases(100)[99] | {"id": f"copy{n}"} for n in range(250)]
    project.cases([*numbered_cases(400), *copies])
    inputs = {"baseline_url": good.url} if live else {}
    halved = serve(answering(wrong=range(50)))
    assert repo.pull_request(candidate_url=halved.url, **inputs).code == 1
