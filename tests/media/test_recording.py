"""Files are recorded by reference, and held to their digests."""

import hashlib
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from oloproof import media_file, read_media
from oloproof.files import media_root
from oloproof.media.files import checked_path
from oloproof.model.errors import MediaChangedError, MissingEvidenceError
from tests.media.suites import NONE_FAIL, SYSTEM, attempts, check, recording, said
from tests.support.folding import unfolded
from tests.support.media import audio_bytes, image_bytes, video_bytes, wav_bytes
from tests.support.project import Project

CAPTIONER = """
from PIL import Image

from oloproof import current_case, media_file, system

def render(prompt):
    Image.new("RGB", (int(prompt), 100), "teal").save(f"{prompt}.png")
    return f"{prompt}.png"

def describe(image):
    return "a teal card"

@system(name="captioner", version="v2", records=("media/v1",))
def caption(case):
    image = render(case["prompt"])            # your system writes its own file
    current_case().media([
        media_file(case["photo"], role="input"),
        media_file(image),                    # role="output" by default
    ])
    return {"caption": describe(image)}
"""
CAPTIONER_CONFIG = """
version: 1
project: captions
dataset: cases.jsonl
system:
  callable: captioner:caption
  records: [media/v1]
evaluators:
  - type: media_check
    criterion: thumbnail_fits
    kind: image
    formats: [png, jpeg, webp]
    max_width: 256
    max_height: 256
    max_bytes: 50000
"""


def test_a_decorated_system_records_its_input_and_its_output(project):
    photo = image_bytes(size=(640, 480))
    project.write("photo.png", photo)
    project.write("captioner.py", CAPTIONER)
    project.write("oloproof.yaml", CAPTIONER_CONFIG)
    project.cases({"id": n, "input": {"prompt": n, "photo": "photo.png"}} for n in ("256", "257"))
    found = attempts(project)
    assert said(found["256"], "thumbnail_fits") == "passed"
    assert said(found["257"], "thumbnail_fits") == "the output is 257 px wide, above max_width 256"
    assert found["256"]["execution"]["media"][0] == {
        "kind": "image",
        "mime_type": "image/png",
        "uri": "photo.png",
        "sha256": hashlib.sha256(photo).hexdigest(),
        "size": len(photo),
        "role": "input",
        "name": "photo.png",
        "width": 640,
        "height": 480,
    }


def test_audio_and_video_are_described_by_what_they_hold(project):
    clip = media_file(project.write("clip.mov", video_bytes("mov")), name="Opening")
    assert (clip.kind, clip.mime_type, clip.name) == ("video", "video/quicktime", "Opening")
    assert (clip.width, clip.height, clip.duration_s) == (160, 120, 2)
    voice = media_file(project.write("voice.webm", audio_bytes("webm")))
    assert (voice.kind, voice.mime_type, voice.width) == ("audio", "audio/webm", None)
    assert media_file(project.write("no-extension", wav_bytes((1.5, 0.5)))).duration_s == 1.5


@given(name=st.text("a é日%#?:-.\\", min_size=1, max_size=12), content=st.binary(max_size=64))
def test_any_file_reads_back_after_its_folder_moves(tmp_path_factory, name, content):
    folder = tmp_path_factory.mktemp("before")
    (folder / f"{name}x").write_bytes(content)
    with media_root(folder):
        item = media_file(folder / f"{name}x")
    with media_root(folder.rename(folder.with_name(f"{folder.name}-moved"))):
        assert read_media(item) == content


def test_a_file_outside_the_project_keeps_its_full_location(project, tmp_path):
    (tmp_path / "far away.png").write_bytes(image_bytes())
    with media_root(project.root):
        item = media_file(tmp_path / "far away.png")
        assert item.uri == f"file://{tmp_path}/far%20away.png"
        assert read_media(item) == image_bytes()


@pytest.mark.parametrize("read", [read_media, checked_path])
def test_a_record_cannot_be_used_to_read_another_file(project, read):
    item = media_file(project.write("a.png", b"public"))
    private = project.write("private.txt", b"hidden")
    os.mkfifo(project.root / "pipe")
    with pytest.raises(MediaChangedError) as refusal:
        read(replace(item, uri=private.as_uri()))
    assert hashlib.sha256(b"hidden").hexdigest()[:12] not in str(refusal.value)
    for uri in ("", (project.root / "pipe").as_uri(), project.root.as_uri(), "a%00b"):
        with pytest.raises(MissingEvidenceError):
            read(replace(item, uri=uri))
    read(item)
    project.write("a.png", b"PUBLIC")
    with pytest.raises(MediaChangedError):
        read(item)


@pytest.fixture
def recorded(project):
    """A passing run whose outputs and verdicts are all in the cache."""
    recording(project, {"a.png": image_bytes(1), "b.png": image_bytes(2)}, check())
    project.policy(NONE_FAIL)
    assert project.cli("run").code == 0
    project.write("calls.log", b"")
    return project


def test_stored_outputs_are_reused_after_the_project_moves(recorded, tmp_path):
    moved = Project(shutil.move(recorded.root, tmp_path / "mounted"))
    moved.config(system=SYSTEM, evaluators=[check(max_width=320)])
    elsewhere = Project(tmp_path / "elsewhere")
    assert elsewhere.cli("run", "--reuse", "--config", moved.root / "oloproof.yaml").code == 0
    assert moved.read("calls.log") == ""


def test_changed_bytes_stop_a_run_that_the_caches_could_have_served(recorded):
    recorded.write("b.png", image_bytes(2)[:-1] + b"!")
    stopped = recorded.cli("run", "--reuse")
    assert stopped.code == 5
    assert "Case `b.png`: A recorded output file (b.png) has changed" in stopped.err
    recorded.write("b.png", image_bytes(3))
    assert recorded.cli("run", "--reuse").code == 0
    assert recorded.read("calls.log") == "b.png\n"


def test_a_vanished_file_makes_its_case_missing_though_its_verdict_is_cached(recorded):
    (recorded.root / "b.png").unlink()
    finished = recorded.cli("run", "--reuse", "--json")
    assert (finished.code, finished.json["metrics"]["ok"]["missing"]) == (3, 1)
    assert "a recorded output file has vanished" in unfolded(
        recorded.cli("inspect", "latest", "--failures").out
    )


@pytest.mark.parametrize(("then", "code"), [("os.remove(path)", 3), ("open(path, 'w')", 5)])
def test_a_system_that_spoils_its_own_file_is_caught_on_a_cache_hit(recorded, then, code):
    spoiling = f"import os; path = case['files'][0]; {then}; return"
    recorded.write("recorder.py", recorded.read("recorder.py").replace("return", spoiling))
    assert recorded.cli("run").code == code


def test_cases_that_write_over_each_others_file_stop_the_run(project):
    recording(project, {"a.png": image_bytes(1), "b.png": image_bytes(2)}, check())
    sharing = """
        import shutil, time
        from oloproof import current_case, media_file

        def record(case):
            time.sleep(0.5 * (case["files"] == ["b.png"]))
            current_case().media(media_file(shutil.copy(case["files"][0], "out.png")))
    """
    project.write("recorder.py", sharing)
    stopped = project.cli("run", env={"GITHUB_ACTIONS": "true"})
    assert stopped.code == 5
    assert "a file of its own" in stopped.err
    assert "out.png" not in stopped.text


def test_an_edited_input_file_is_not_answered_from_the_cache(recorded):
    recorded.write("photo.png", image_bytes(5))
    recorded.cases([{"id": "c", "input": {"inputs": ["photo.png"], "files": ["a.png"]}}])
    for seed in (5, 5, 6):
        recorded.write("photo.png", image_bytes(seed))
        assert recorded.cli("run", "--reuse").code == 0
    assert recorded.read("calls.log") == "c\nc\n"


def test_an_evaluator_reads_checked_bytes_wherever_its_code_has_moved_to(project):
    own = {"type": "python", "criterion": "ok", "callable": "own:is_png"}
    recording(project, {"a.png": image_bytes(), "b.gif": image_bytes(0, "gif")}, own)
    code = """
        import os
        from oloproof import evaluator, read_media

        os.chdir("..")

        @evaluator
        def is_png(sample):
            return read_media(sample.media[0]).startswith(b"\\x89PNG"), "not a PNG"
    """
    project.write("own.py", code)
    assert {name: said(a) for name, a in attempts(project).items()} == {
        "a.png": "passed",
        "b.gif": "not a PNG",
    }


def test_bytes_that_a_function_returns_are_graded_but_not_stored(project):
    project.write("a.png", image_bytes())
    project.write("raw.py", "def read(case):\n    return {'image': open('a.png', 'rb').read()}")
    project.cases([{"id": "c", "input": {}}])
    is_png = {"type": "regex", "criterion": "ok", "field": "image", "pattern": "^iVBOR"}
    project.config(system={"callable": "raw:read"}, evaluators=[is_png])
    attempt = attempts(project)["c"]
    assert (said(attempt), attempt["execution"]["output"]) == (
        "passed",
        {"image": "[media omitted]"},
    )
    assert b"iVBORw0KGgo" not in project.stored_bytes()


def test_locations_stay_behind_unless_egress_lists_artifacts(project):
    recording(project, {"secret-plan.png": image_bytes()}, check(max_width=1))
    project.cases([{"id": "c", "input": {"files": ["secret-plan.png"]}}])
    kept = ["raw_outputs", "error_detail"]
    project.config(system=SYSTEM, evaluators=[check(max_width=1)], egress=kept)
    attempts(project)
    assert "secret-plan" not in project.read("run.json")
