"""What people do, in headless Chromium and Firefox."""

import base64
import re
import socket
import threading

import pytest
from playwright.sync_api import expect

from tests.support.browser import new_page, serving
from tests.support.media import image_bytes, transcoded, video_bytes, wav_bytes
from tests.support.project import Project
from tests.workbench.studio import (
    MARKUP,
    PRIVATE,
    build_judged,
    build_studio,
    labels_by_person,
    labels_in,
    run_id,
)

pytestmark = pytest.mark.browser


PLAY_AND_SEEK = """async (player) => {
  const event = (name) => new Promise((done) => player.addEventListener(name, done, {once: true}));
  await player.play();
  while (!player.currentTime) await event("timeupdate");
  player.pause();
  player.currentTime = 2.5;
  await event("seeked");
  return [Math.round(player.duration), player.currentTime];
}"""


def assert_media_is_shown(page):
    expect(page.locator(".file img")).to_have_js_property("naturalWidth", 320)
    for kind in ("audio", "video"):
        expect(page.locator(kind)).to_be_visible()
        assert page.locator(kind).evaluate(PLAY_AND_SEEK) == [3, 2.5]
    expect(page.locator("video")).to_have_js_property("videoWidth", 160)


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def choose(page, key):
    """Press an answer's key, once the page has shown everything."""
    expect(page.locator("#answers :enabled").first).to_be_visible()
    press(page, key)


def tab_to(page, text):
    """Move the focus to a link or a button by the keyboard alone, and follow it."""
    for _ in range(80):
        page.keyboard.press("Tab")
        if text in page.evaluate("document.activeElement.closest('a, button')?.innerText ?? ''"):
            return press(page, "Enter")
    raise AssertionError(f"Tab never reaches {text!r}")


def label_truthfully(page, count):
    for _ in range(count):
        expect(page.get_by_role("button", name="Pass")).to_be_enabled()
        shown = page.locator("main").inner_text()
        assert "private-rationale" not in page.content()
        press(page, "f" if "blurred" in shown else "p")


def sign_in(page, team, path, token=None):
    page.goto(team.url + path)
    page.get_by_role("textbox").fill(token or team.token)
    press(page, "Enter")


def test_from_a_run_to_a_failed_case_its_media_twenty_labels_and_a_validated_judge(
    project, serve, workbench, page
):
    build_studio(project, serve)
    page.goto(str(workbench("--by", "ada").base_url))
    page.get_by_role("link", name="studio v1").click()
    expect(page.locator("h1")).to_contain_text("Blocked")
    page.get_by_role("link", name="12 failed").click()
    page.get_by_role("link", name="shot-3 ").click()
    expect(page.locator("main")).to_contain_text("private-caption 3, blurred")
    expect(page.locator(".graded")).to_contain_text("private-rationale")
    assert_media_is_shown(page)
    page.locator(".file img").click()
    expect(page.locator("img:fullscreen")).to_be_visible()
    page.locator(".file img").click()
    expect(page.locator("img:fullscreen")).to_have_count(0)
    page.locator(".file img").press("Enter")
    expect(page.locator("img:fullscreen")).to_be_visible()
    page.keyboard.press("Enter")
    press(page, "ArrowRight")
    expect(page.locator("h1")).to_contain_text("shot-5")

    page.get_by_role("link", name="Review faithful").click()
    page.goto(page.url + "&sample=20")
    first = page.locator("#case").inner_text()
    choose(page, "p")
    assert labels_in(project) == {first: (True, "ada")}
    press(page, "u")
    assert labels_in(project) == {}
    expect(page.locator("#case")).to_have_text(first)
    label_truthfully(page, 20)
    expect(page.locator("#progress")).to_have_text("20 of 20 labelled")
    labels = labels_in(project)
    assert len(labels) == 20
    assert all(passed == (int(case[5:]) % 2 == 0) for case, (passed, _) in labels.items())

    press(page, "v")
    expect(page.locator("h1")).to_contain_text("Validated: the judge of faithful")
    assert project.cli("evaluators", "validate", "faithful").code == 0
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("h1")).to_contain_text("Allowed")
    assert page.logged == []


def test_two_browsers_labelling_at_once_lose_nothing(project, serve, team, page, browser):
    queue = f"/runs/{build_studio(project, serve)}/review?criterion=faithful"
    team.cli("push", "latest")
    team.collect()
    with new_page(browser) as other:
        sign_in(page, team, queue)
        sign_in(other, team, queue, team.add("bo"))
        made, pages = {}, {("ada", "p", True): page, ("bo", "f", False): other}
        for count in range(1, 7):
            for (person, _, value), own in pages.items():
                expect(own.get_by_role("button", name="Pass")).to_be_enabled()
                made[own.locator("#case").inner_text(), person] = value
            for (_, key, _), own in pages.items():
                own.keyboard.press(key)
            for own in pages.values():
                expect(own.locator(".progress .own")).to_have_count(count)
        assert len({case for case, _ in made}) >= 11
        team.cli("pull")
        assert labels_by_person(project) == made
        press(other, "u")
        del made[other.locator("#case").inner_text(), "bo"]
    team.cli("pull")
    assert labels_by_person(project) == made


def test_scores_and_preferences_are_given_and_corrected_by_keyboard(
    project, serve, workbench, page
):
    run = build_judged(project, serve)
    page.goto(f"{workbench('--by', 'ada').base_url}/runs/{run}")

    tab_to(page, "Review better")
    sides = set()
    for _ in range(8):
        shown = page.locator(".panels").inner_text()
        assert not re.search("(?i)before|after|baseline|because", shown)
        assert sorted(page.locator("mark").all_inner_texts()) == ["earlier", "later"]
        sides.add(side := "a" if shown.index("later") < shown.index("earlier") else "b")
        choose(page, side)
    assert sides == {"a", "b"}
    assert list(labels_by_person(project, "better").values()) == [1] * 8

    tab_to(page, "Review deep")
    expect(page.get_by_label("Score")).to_be_focused()
    page.keyboard.type("73")
    press(page, "Enter")
    assert list(labels_by_person(project, "deep").values()) == [73]

    tab_to(page, "Review clear")
    wrong = page.locator("#case").inner_text()
    for key in "51111111":
        choose(page, key)
    press(page, "v")
    tab_to(page, wrong)
    expect(page.locator("#labels")).to_have_text("ada: 5 the judge: 1")
    page.go_back()
    expect(page.get_by_role("heading", name="Disagreed")).to_be_visible()
    tab_to(page, wrong)
    choose(page, "2")
    expect(page.locator("h1")).to_contain_text("the judge of clear")
    expect(page.get_by_role("heading", name="Disagreed")).to_have_count(0)
    assert labels_by_person(project, "clear")[wrong, "ada"] == 2


def test_a_workspace_shows_media_and_content_that_it_never_received(project, serve, team, page):
    run = build_studio(project, serve)
    team.cli("push", "latest")
    sign_in(page, team, f"/runs/{run}/cases/3")
    expect(page.locator(".unshown").first).to_contain_text("this project has no collector")
    expect(page.locator("figcaption").first).to_contain_text("image/png")

    team.collect()
    page.reload()
    for private in PRIVATE:
        expect(page.locator("main")).to_contain_text(private)
    assert_media_is_shown(page)
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"{team.url}/runs/{run}/review?criterion=faithful&sample=20")
    label_truthfully(page, 20)
    assert [url for url in fetched if url.endswith("/notes")] == []
    assert "20 labels changed" in team.cli("pull").out
    assert team.cli("evaluators", "validate", "faithful").code == 0

    received = team.received()
    assert b"shot-3" in received
    assert b"private-" not in received
    for name in ("private-photo.png", "private-voice.wav", "private-clip.webm"):
        data = (project.root / name).read_bytes()
        for start in range(0, len(data) - 48, 500):
            pieces = [data[start + shift :][:48] for shift in range(3)]
            forms = [pieces[0], pieces[0].hex().encode(), *map(base64.b64encode, pieces)]
            assert len(set(pieces[0])) < 8 or not any(form in received for form in forms)


def test_the_browser_shows_nothing_whose_sha256_is_not_the_pushed_one(project, serve, team, page):
    run = build_studio(project, serve)
    team.cli("push", "latest")
    collector = team.collect()
    allowed = {"Access-Control-Allow-Origin": team.url}

    def swap(path, body):
        swapped = re.compile(f"{collector}/.*/{path}")
        page.route(swapped, lambda route: route.fulfill(body=body, headers=allowed))

    swap("media/0/0", image_bytes(9))
    project.write("private-voice.wav", b"altered")
    sign_in(page, team, f"/runs/{run}/cases/3")
    expect(page.locator(".unshown").nth(0)).to_contain_text("does not have the sha256")
    expect(page.locator(".unshown").nth(1)).to_contain_text("has changed since the run")
    expect(page.locator("video")).to_be_visible()
    assert page.locator(".file img").get_attribute("src") is None
    swap("content", '{"input":[["","swapped"]]}')
    page.reload()
    expect(page.locator("#collector")).to_contain_text("does not have the sha256")
    assert "swapped" not in page.content()


def test_each_run_finds_its_collector_although_another_started_and_one_hangs(
    project, serve, team, page
):
    ending = "The parcel left on Monday. " * 12
    project.suite(serve(lambda _: {"answer": ending + "It is on time."}).url, count=1)
    old = run_id(project, "--out", "base.json")
    late = serve(lambda _: {"answer": ending + "It is lost."}).url
    run = run_id(project, "--url", late, "--baseline", old)
    team.cli("push", run)
    bo = team.env | {"OLOPROOF_TOKEN": team.add("bo")}
    elsewhere = Project(project.root.parent / "elsewhere")
    elsewhere.suite(late)
    run_id(elsewhere)
    with (
        serving(project, "collect", env=bo) as holder,
        serving(elsewhere, "collect", env=team.env) as other,
        socket.create_server(("127.0.0.1", 0)) as hanging,
    ):
        team.announce(f"http://127.0.0.1:{hanging.getsockname()[1]}")
        sign_in(page, team, f"/runs/{run}/cases/0")
        expect(page.locator("mark")).to_have_text(["on time.", "lost."], timeout=8000)
        expect(page.locator("#collector")).to_be_hidden()

        assert holder in team.server.cli("workspace", "revoke", "bo").out
        page.reload()
        notice = page.locator("#collector")
        expect(notice).to_contain_text("did not answer within 10 seconds")
        expect(notice).to_contain_text(f"{other} does not hold this run")
        expect(notice).to_contain_text(f"{holder} is no longer used, because the token of bo")


def test_files_that_a_browser_cannot_decode_are_converted(project, serve, workbench, team, page):
    build_studio(project, serve)
    clips = {
        "old.mp4": "-c:v mpeg4",
        "new.mp4": "-c:v libx265 -tag:v hvc1 -x265-params log-level=0",
    }
    for name, codec in clips.items():
        clip = video_bytes(shots=(0, 1, 2), sound=wav_bytes((3, 0.5)))
        project.write(name, transcoded(clip, "mp4", codec))
    project.write("scan.tiff", image_bytes(format="tiff"))
    project.write("own.png", image_bytes(size=(100, 50)))
    project.write("shared.png", image_bytes(size=(60, 50)))
    files = ["private-photo.png", "scan.tiff", *clips]
    project.cases([{"input": {"n": 0, "files": files}, "expected": {"image": "own.png"}}])
    alike = {"type": "image_matches_reference"}
    evaluators = [
        {**alike, "criterion": "faithful", "reference_field": "image"},
        {**alike, "criterion": "usual", "reference_file": "shared.png"},
    ]
    system = {"callable": "studio:make", "records": ["media/v1"]}
    project.config(system=system, evaluators=evaluators)
    path = f"/runs/{run_id(project)}/cases/0"
    team.cli("push", "latest")
    team.collect()
    sign_in(page, team, "/")
    for site in (workbench().base_url, team.url):
        page.goto(f"{site}{path}")
        expect(page.get_by_alt_text("The output image")).to_have_js_property("naturalWidth", 320)
        for number, width in enumerate((100, 60)):
            reference = page.get_by_alt_text("The reference image").nth(number)
            expect(reference).to_have_js_property("naturalWidth", width)
        expect(page.locator("video")).to_have_count(2)
        for video in page.locator("video").all():
            expect(video).to_have_js_property("videoWidth", 160)
            expect(video).to_be_visible()
            assert video.evaluate(PLAY_AND_SEEK) == [3, 2.5]
        assert "gradient" in reference.evaluate("image => getComputedStyle(image).backgroundImage")


def test_the_keys_work_after_a_click_on_play(project, serve, workbench, page):
    run = build_studio(project, serve)
    page.goto(f"{workbench().base_url}/runs/{run}/review?criterion=faithful")
    for count, kind in enumerate(("audio", "video"), 1):
        expect(page.get_by_role("button", name="Pass")).to_be_enabled()
        player = page.locator(kind)
        # Each browser has its play button at the left of its own bar of controls.
        above = (
            48 if (kind, page.context.browser.browser_type.name) == ("video", "chromium") else 19
        )
        player.click(position={"x": 22, "y": player.bounding_box()["height"] - above})
        expect(player).not_to_have_js_property("currentTime", 0)
        press(page, "p")
        assert len(labels_in(project)) == count


def test_with_its_collector_stopped_a_page_says_so_and_takes_no_label(
    project, serve, team, page, closed_url
):
    run = build_studio(project, serve)
    team.cli("push", "latest")
    team.announce(closed_url)
    sign_in(page, team, f"/runs/{run}/review?criterion=faithful")
    expect(page.locator("#collector")).to_contain_text(f"{closed_url} did not answer")
    expect(page.get_by_role("button", name="Pass")).to_be_disabled()
    expect(page.locator("#unseen")).to_be_visible()


def test_a_collector_that_lacks_the_content_or_a_file_allows_no_label(project, serve, team, page):
    build_studio(project, serve, egress=[])
    run = run_id(project, "--out", "thinned.json")
    queue = f"/runs/{run}/review?criterion=faithful"
    elsewhere = Project(project.root.parent / "elsewhere")
    team.cli("push", "thinned.json")
    with serving(elsewhere, "collect", project.root / "thinned.json", env=team.env):
        sign_in(page, team, queue)
        expect(page.locator("#collector")).to_contain_text("from the collector's copy too")
        expect(page.locator('[data-slot="output/0"]')).to_have_text("Withheld by egress")
        expect(page.get_by_role("button", name="Pass")).to_be_disabled()
    team.cli("push", run)
    team.collect()
    (project.root / "private-clip.webm").unlink()
    page.reload()
    expect(page.locator("#unseen")).to_be_visible()
    expect(page.locator("main")).to_contain_text("private-caption")
    expect(page.locator("main")).to_contain_text("has vanished")
    expect(page.get_by_role("button", name="Pass")).to_be_disabled()


def test_a_large_file_that_changed_is_explained_too(project, serve, workbench, page):
    build_studio(project, serve)
    photo = project.write("private-photo.png", image_bytes() + bytes(3_000_000))
    run = run_id(project)
    photo.write_bytes(photo.read_bytes()[:-1] + b"!")
    page.goto(f"{workbench().base_url}/runs/{run}/cases/0")
    expect(page.locator(".unshown").first).to_contain_text("has changed since the run")


def test_markup_in_any_text_and_script_in_an_svg_run_nothing(project, serve, workbench, team, page):
    old = build_studio(project, serve, hostile=True)
    run = run_id(project, "--system-version", MARKUP)
    project.cli("report", run, "--baseline", old, "--out", "report.html")
    local = str(workbench().base_url)
    team.cli("push", old)
    team.cli("push", run)
    team.collect()
    sign_in(page, team, "/")
    paths = ["", "/cases", f"?baseline={old}", "/review?criterion=faithful", "/cases/0"]
    urls = [f"{site}/runs/{run}{path}" for site in (local, team.url) for path in paths]
    for url in [(project.root / "report.html").as_uri(), local, team.url, *urls]:
        page.goto(url)
        assert "console.log('RAN')" in page.locator("body").text_content()
        if url.endswith("/cases/0"):
            expect(page.locator('[data-slot="output/0"] dd')).to_have_text(MARKUP)
            expect(page.locator(".file img").first).to_have_js_property("naturalWidth", 40)
            drawing = page.locator(".file img").first.evaluate("image => image.src")
            assert not drawing.startswith("blob:")
        assert page.locator("#injected").count() == 0
    page.goto(f"{local}/runs/{run}/cases/0/media/0/0")
    expect(page.locator("rect")).to_have_count(1)
    assert "RAN" not in page.logged
    page.goto((project.root / "drawing.svg").as_uri())
    assert "RAN" in page.logged, "unguarded, the same file does run"


def test_no_page_is_wider_than_a_phone(project, serve, workbench, page):
    old = build_studio(project, serve, hostile=True)
    run = run_id(project, "--system-version", "v" * 80)
    site = str(workbench().base_url)
    page.set_viewport_size({"width": 360, "height": 740})
    paths = ["", f"?baseline={old}", "/cases", "/cases/0", "/cases/1", "/review?criterion=faithful"]
    for url in [site, *(f"{site}/runs/{run}{path}" for path in paths)]:
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url


def test_on_a_phone_every_tab_is_in_view_and_a_collected_pair_is_marked(project, serve, team, page):
    run = build_judged(project, serve)
    team.cli("push", run)
    team.collect()
    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, team, f"/runs/{run}/review?criterion=better")
    expect(page.locator("mark")).to_have_count(2)
    for tab in page.locator(".tabs a").all():
        box = tab.bounding_box()
        assert box["x"] + box["width"] <= 360, tab.inner_text()


def test_the_focus_stays_while_the_list_of_runs_reloads_itself(project, serve, workbench, page):
    called, release = threading.Event(), threading.Event()
    project.suite(serve(lambda _: called.set() or release.wait(120)).url)
    running = project.start("run")
    try:
        assert called.wait(60)
        page.goto(str(workbench().base_url))
        page.locator(".run").focus()
    finally:
        release.set()
        running.wait()
    expect(page.locator(".run")).to_contain_text("10 failed")
    expect(page.locator(".run")).to_be_focused()
