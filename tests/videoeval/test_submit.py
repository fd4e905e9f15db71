"""What `submit` sends, and what it refuses to send."""

import os
import random

import pytest

from tests.fakes.volcengine import KEY

FIFTY_MB = 52_428_800


def padded(mp4, size):
    """Still a valid MP4: a `free` box holds the filling."""
    extra = size - len(mp4)
    return mp4 + extra.to_bytes(4) + b"free" + bytes(extra - 8)


def test_it_uploads_each_file_then_creates_the_task_and_does_not_poll(
    cli, clips, project, volcengine
):
    done = cli("submit", *clips(3))
    assert done.code == 0
    assert volcengine.steps == ["upload", "upload", "upload", "create"]
    names = ["clip0.mp4", "clip1.mp4", "clip2.mp4"]
    assert volcengine.uploads == [(name, (project.root / name).read_bytes()) for name in names]
    assert volcengine.created == [
        {
            "form_id": 0,
            "agent_id": 125,
            "audience_id": 3664529,
            "attachment_ids": ["501", "502", "503"],
        }
    ]
    for request in volcengine.service.requests:
        assert request.headers["Authorization"] == f"bearer {KEY}"
        assert request.headers["x-product-version"] == "20"
        assert int(request.headers["Content-Length"]) == len(request.body)
    assert "Uploading 2 of 3: clip1.mp4" in done.err
    assert "Submitted 3 videos as task 7001" in done.out
    assert "later with `oloproof videoeval detail --task-id 7001`" in done.out


def test_every_optional_field_reaches_the_service(cli, clips, volcengine):
    done = cli(
        *("submit", *clips(1), "--prompt", '开头 "hook"\nと音楽', "--language", "ZH"),
        *("--enable-typical-user", "--typical-user-count", "4", "--enable-report"),
        *("--typical-user-selection-mode", "profile"),
    )
    assert done.code == 0
    assert volcengine.created[0] == {
        "form_id": 0,
        "agent_id": 125,
        "audience_id": 3664529,
        "attachment_ids": ["501"],
        "prompt": '开头 "hook"\nと音楽',
        "language": "zh",
        "is_typical_user_enabled": True,
        "typical_user_count": 4,
        "typical_user_selection_mode": "PROFILE",
        "is_report_enabled": True,
    }


def test_json_is_one_envelope_with_no_link_to_the_video(cli, clips):
    done = cli("submit", *clips(10), "--json")
    envelope = done.json
    assert list(envelope) == ["status", "message", "request_id", "data", "error"]
    assert (done.code, envelope["status"], envelope["error"]) == (0, "success", None)
    expected = {"task_id": "7001", "task_status": "TASK_RUNNING", "submitted_video_count": 10}
    assert expected.items() <= envelope["data"].items()
    assert "/stored/" not in done.text


def test_an_eleventh_video_uploads_nothing(cli, clips, volcengine):
    for videos in (clips(11), [*clips(10), "--attachment-id", "9"], ["--attachment-id", "9"] * 11):
        done = cli("submit", *videos)
        assert done.code == 2
        assert "11 videos were given, and a task holds at most 10" in done.err
    assert volcengine.steps == []


def test_a_bad_last_file_uploads_nothing(cli, clips, project, volcengine):
    project.write("last.mp4", b"<html>Sign in to download</html>")
    done = cli("submit", *clips(9), "--file", "last.mp4")
    assert (done.code, volcengine.steps) == (2, [])
    assert "last.mp4: not an MP4" in done.err


def test_all_problems_are_reported_at_once(cli, project, volcengine, mp4, encode):
    files = {
        "empty.mp4": (b"", "the file is empty"),
        "movie.mp4": (encode("-f", "mov"), "video/quicktime"),
        "phone.mp4": (encode("-f", "3gp", source="testsrc=d=0.2:s=128x96"), "video/3gpp"),
        "matroska.mp4": (encode("-f", "matroska"), "video/x-matroska"),
        "sound.mp4": (encode("-f", "mp4", source="sine=d=0.2"), "no video track"),
        "header.mp4": (mp4[:32] + bytes(500), "incomplete"),
        "pointer.mp4": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        "large.mp4": (padded(mp4, FIFTY_MB + 1), "52,428,801 bytes is over the limit of 50 MB"),
    }
    for name, (data, _) in files.items():
        project.write(name, data)
    os.mkfifo(project.root / "pipe.mp4")
    causes = {name: cause for name, (_, cause) in files.items()}
    causes |= {"pipe.mp4": "not a file", ".": "not a file", "absent.mp4": "No such file"}
    options = {
        "--language": "ja",
        "--typical-user-count": "0",
        "--typical-user-selection-mode": "random",
        "--timeout": "soon",
        "--prompt": os.fsdecode(b"caf\xe9"),
    }
    done = cli(
        *("submit", "--json", *(f"--file={name}" for name in causes)),
        *(f"{option}={value}" for option, value in options.items()),
        API_KEY="",
    )
    assert (done.code, volcengine.steps) == (2, [])
    problems = done.json["error"]["details"]["problems"]
    for start, cause in (causes | dict.fromkeys(options, "Give") | {"There": "API key"}).items():
        assert any(line.startswith(start) and cause in line for line in problems), start
    assert len(problems) == len(causes) + len(options) + 2  # The key, and the count.


def test_no_video_is_an_error_and_there_is_no_upload_command(cli, volcengine):
    assert "Name one with --file" in cli("submit").err
    assert "No such command" in cli("upload").err
    assert volcengine.steps == []


def test_exactly_fifty_megabytes_is_taken(cli, project, volcengine, mp4):
    # Counted, not parsed: the stand-in's form parser would take seconds over it.
    volcengine.instead["upload"] = lambda request: {"data": {"id": len(request.body)}}
    volcengine.instead["create"] = lambda request: {"id": request.json["attachment_ids"][0]}
    project.write("full.mp4", padded(mp4, FIFTY_MB))
    done = cli("submit", "--file", "full.mp4", "--json")
    assert FIFTY_MB < int(done.json["data"]["task_id"]) < FIFTY_MB + 300


def test_mp4s_as_tools_write_them_are_taken(cli, project, volcengine, encode, mp4):
    data_box = mp4.index(b"mdat") - 4
    size = int.from_bytes(mp4[data_box : data_box + 4])
    wide_header = (1).to_bytes(4) + b"mdat" + (size + 8).to_bytes(8)
    videos = [
        encode("-f", "mp4", "-movflags", "faststart"),
        encode("-f", "mp4", "-movflags", "frag_keyframe+empty_moov+default_base_moof"),
        encode("-f", "ipod"),
        encode("-f", "lavfi", "-i", "sine=d=0.4", "-map", "1", "-map", "0", "-f", "mp4"),
        mp4 + b"a camera's own trailer",
        mp4[: data_box - 8] + wide_header + mp4[data_box + 8 :],
    ]
    files = [project.write(f"{n}.mp4", data) for n, data in enumerate(videos)]
    assert cli("submit", *(f"--file={file}" for file in files)).code == 0
    assert [data for _, data in volcengine.uploads] == videos


@pytest.mark.parametrize("layout", [(), ("-movflags", "faststart")])
def test_a_video_cut_short_anywhere_is_refused(cli, project, volcengine, encode, layout):
    whole = encode("-f", "mp4", *layout)
    sizes = [len(whole) - 1, *random.Random(1).sample(range(8, len(whole) - 1), 9)]
    files = [project.write(f"{size}.mp4", whole[:size]) for size in sizes]
    done = cli("submit", *(f"--file={file}" for file in files))
    assert (done.err.count("an incomplete MP4"), volcengine.steps) == (10, [])


def test_only_the_base_name_is_sent_and_it_ends_in_mp4(cli, project, volcengine, mp4):
    names = {
        "private/夏の 広告.MP4": "夏の 広告.MP4",
        "download": "download.mp4",
        'a"b\r\nX: y.mp4': "a%22b%0D%0AX: y.mp4",
        os.fsdecode(b"caf\xe9.mp4"): "caf\ufffd.mp4",
    }
    for name in names:
        project.write(name, mp4)
    assert cli("submit", *(f"--file={name}" for name in names)).code == 0
    assert [name for name, _ in volcengine.uploads] == list(names.values())


def test_a_file_that_changes_after_the_check_is_not_uploaded(cli, clips, project, volcengine):
    def overwrite(_):
        project.write("clip1.mp4", b"private notes")

    volcengine.instead["upload"] = overwrite
    done = cli("submit", *clips(2))
    assert (done.code, volcengine.steps) == (5, ["upload"])
    assert "clip1.mp4 changed after it was checked" in done.err
