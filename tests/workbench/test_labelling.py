"""The review queue and the validation page, over HTTP."""

import os
import re
from html import unescape

import httpx
import pytest

from tests.support.browser import serving
from tests.support.project import Project
from tests.workbench.studio import (
    answer,
    build_studio,
    case_on,
    label_next,
    labels_by_person,
    labels_in,
    run_id,
    words,
)


def truth(page):
    return "fail" if "blurred" in page.text else "pass"


def link_to(case, page):
    return unescape(re.search(rf'href="([^"]+)">{case}<', page.text)[1])


def validate(web, queue):
    origin = {"Origin": str(web.base_url)}
    return web.post(queue.replace("/review", "/validation"), headers=origin, follow_redirects=True)


def test_the_queue_is_blind_and_draws_the_sample_that_the_cli_does(project, serve, workbench):
    queue = f"/runs/{build_studio(project, serve)}/review?criterion=faithful&sample=5"
    web = workbench("--by", "ada")
    assert "private-rationale" not in web.get(queue).text
    assert "chip" not in web.get(queue).text
    shown = [label_next(web, queue, answer) for answer in ("pass", "fail", "pass")]
    label_next(web, queue, "undo")
    assert labels_in(project) == {shown[0]: (True, "ada"), shown[1]: (False, "ada")}
    assert label_next(web, queue + "&at=4") not in shown
    assert "2 outputs skipped" in words(web.get(queue + "&at=6"))
    assert 'value="undo' not in workbench("--by", "bo").get(queue).text
    (project.root / "judges/faithful/labels.jsonl").unlink()
    export = "--criterion", "faithful", "--sample", "3", "--out", "sheet.csv"
    project.cli("labels", "export", "latest", *export)
    assert re.findall(r"shot-\d+", project.read("sheet.csv")) == shown


def test_two_people_share_the_sample_and_see_where_they_disagree(project, serve, workbench):
    queue = f"/runs/{build_studio(project, serve)}/review?criterion=faithful"
    ada, bo = workbench("--by", "ada"), workbench("--by", "bo")
    for _ in range(6):
        pages = ada.get(queue), bo.get(queue)
        assert case_on(pages[0]) != case_on(pages[1])
        assert case_on(ada.get(queue)) == case_on(pages[0])
        answer(ada, pages[0], truth(pages[0]))
        answer(bo, pages[1], {"pass": "fail", "fail": "pass"}[truth(pages[1])])
    labels = labels_by_person(project)
    assert len(labels) == 12
    [shared] = {case for case, _ in labels if {(case, "ada"), (case, "bo")} <= set(labels)}

    end = bo.get(queue + "&at=25")
    assert "People with each other 0 of 1 0%" in words(end)
    assert "ada with the judge 6 of 6 100% bo with the judge 0 of 6 0%" in words(end)
    assert f"open {shared} " in words(end)

    dispute = ada.get(link_to(shared, end))
    assert re.search(r"ada: (pass|fail) bo: (pass|fail) the judge: \1", words(dispute))
    answer(ada, dispute, truth(dispute))
    assert f"settled {shared} " in words(ada.get(queue + "&at=25"))

    answer(bo, end, "undo")
    assert len(labels_by_person(project)) == 11
    assert {k: v for k, v in labels.items() if "ada" in k}.items() <= labels_by_person(
        project
    ).items()


def test_what_cannot_be_shown_cannot_be_labelled(project, serve, workbench, tmp_path):
    run = build_studio(project, serve, egress=["raw_inputs"])
    thinned = run_id(project, "--out", tmp_path / "thinned.json")
    elsewhere = Project(tmp_path / "elsewhere")
    (project.root / "private-voice.wav").unlink()
    for web, name, why in [
        (workbench(), run, "a recorded output file has vanished"),
        (workbench(tmp_path / "thinned.json", within=elsewhere), thinned, "Withheld by egress"),
    ]:
        page = web.get(f"/runs/{name}/review?criterion=faithful")
        assert why in words(page)
        assert 'id="unseen">This output cannot be labelled' in page.text
        assert answer(web, page).status_code == 400
    assert not (project.root / "judges").exists()
    assert not (elsewhere.root / "judges").exists()


@pytest.mark.slow
def test_the_validation_page_names_the_real_cause_and_next_step(
    project, serve, workbench, closed_url
):
    queue = f"/runs/{build_studio(project, serve)}/review?criterion=faithful&sample=20"
    web, config = workbench(), project.read("oloproof.yaml")
    while case_on(page := web.get(queue)):
        answer(web, page, truth(page))
    edited = config.replace("a sharp picture", "a crisp picture")
    project.write("oloproof.yaml", re.sub(r"http://[\d.:]+", closed_url, edited))
    down = words(validate(web, queue))
    assert "The judge gave no verdict on 20 outputs" in down
    assert "rubric" not in down
    assert "more" not in down
    project.write("oloproof.yaml", edited)
    validated = words(validate(web, queue))
    assert "Validated: the judge" in validated
    assert "another version of the judge, so run it again" in validated
    assert "Label 4 more" not in validated


def test_the_validation_page_follows_the_labels_without_loading_the_suite(
    project, serve, workbench
):
    run = f"/runs/{build_studio(project, serve)}"
    web, queue = workbench("--by", "ada"), f"{run}/review?criterion=faithful&sample=20"
    while case_on(page := web.get(queue)):
        answer(web, page, truth(page))
    assert "Blocked" in words(web.get(run))
    validated = validate(web, queue)
    assert "Allowed" in words(web.get(run))

    (project.root / "cases.jsonl").unlink()
    first = web.get(queue.replace("/review", "/label") + "&output=1")
    wrong = {"pass": "fail", "fail": "pass"}[truth(first)]
    answer(web, first, wrong)
    listed = f"Disagreed {case_on(first)} ada: {wrong} the judge: {truth(first)}"
    assert listed in words(web.get(validated.url))
    assert "cases.jsonl" in words(validate(web, queue))
    assert listed in words(web.get(validated.url))


def test_a_validation_that_is_still_reading_delays_neither_its_form_nor_a_stop(project, serve):
    page = f"/runs/{build_studio(project, serve)}/validation?criterion=faithful"
    (project.root / "cases.jsonl").unlink()
    os.mkfifo(project.root / "cases.jsonl")  # Reading it never ends.
    with serving(project, "workbench") as url:
        assert httpx.post(url + page, headers={"Origin": url}, trust_env=False).status_code == 303
