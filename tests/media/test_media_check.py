"""`media_check` on files of every format."""

import os
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image, ImageDraw

from tests.media.suites import attempts, check, failing, matches, passing, recording, said, verdicts
from tests.support import media
from tests.support.media import audio_bytes, encoded, ffmpeg, image_bytes, scene, video_bytes

TONE, HUSH = (1, 0.5), (1, 0)


def one_of_each():
    return {
        **{f"a.{name}": image_bytes(0, name) for name in media.IMAGE_FORMATS},
        **{f"a.{name}": audio_bytes(name, TONE, TONE) for name in media.AUDIO_FORMATS},
        **{f"a.{name}": video_bytes(name) for name in media.VIDEO_FORMATS},
    }


def test_every_format_is_measured_and_a_failure_says_against_what(project):
    found = verdicts(project, one_of_each(), check(min_width=400, max_duration_s=1.5))
    narrow, long = "the output is {} px wide, below min_width 400", "the output lasts 2 s, above"
    long += " max_duration_s 1.5"
    assert found == {
        **{f"a.{name}": narrow.format(320) for name in media.IMAGE_FORMATS},
        **{f"a.{name}": long for name in media.AUDIO_FORMATS},
        **{f"a.{name}": f"{narrow.format(160)}; {long}" for name in media.VIDEO_FORMATS},
    }


def test_the_format_comes_from_the_bytes(project):
    files = {
        "jpeg-in.png": image_bytes(0, "jpeg"),
        "right.JPG": image_bytes(0, "jpeg"),
        "no-extension": image_bytes(),
        "unlisted.gif": image_bytes(0, "gif"),
        "sound.png": audio_bytes(),
        "page.png": b"<html>Bad gateway</html>",
        "heavy.png": image_bytes(size=(640, 480)),
    }
    found = verdicts(project, files, check(kind="image", formats=["PNG", "jpg"], max_bytes=20_000))
    heavy = f"the output has {len(files['heavy.png']):,} bytes, above max_bytes 20,000"
    assert found.pop("sound.png").startswith(
        "the output is labelled png, but holds wav; the output is audio, not image"
    )
    assert found == {
        "jpeg-in.png": "the output is labelled png, but holds jpeg",
        "right.JPG": "passed",
        "no-extension": "passed",
        "unlisted.gif": "the output is gif, not jpeg or png",
        "page.png": "the output is not in a known media format",
        "heavy.png": heavy,
    }


def test_a_truncated_or_empty_file_fails_whatever_its_format(project):
    frames = {"save_all": True, "append_images": [scene(1), scene(2)]}
    whole = one_of_each() | {
        "moving.gif": encoded(scene(), "gif", **frames),
        "moving.webp": encoded(scene(), "webp", **frames),
        "header-first.mp4": video_bytes(options="-movflags faststart"),
        "streamed.mp3": ffmpeg("-i {0}", "mp3", audio_bytes(), piped=True),
        "streamed.webm": ffmpeg("-i {0} -c copy", "webm", video_bytes("webm"), piped=True),
    }
    files = {"empty.png": b"", "empty.mp4": b"", "no-samples.wav": media.wav_bytes((0, 0))}
    for name, content in whole.items():
        for length in (44, len(content) * 2 // 3 + 1, len(content) - 3):
            files[f"{length}-{name}"] = content[:length]
    assert failing(verdicts(project, files, check())) == set(files)


@pytest.mark.slow
def test_damage_in_the_middle_of_a_file_fails(project):
    def scratched(content):
        middle = len(content) * 3 // 5
        return content[:middle] + bytes(range(256)) * 2 + content[middle + 512 :]

    files = {name: scratched(one_of_each()[name]) for name in ("a.png", "a.flac", "a.ogg", "a.mp4")}
    assert failing(verdicts(project, files, check())) == set(files)


def test_a_streamed_file_has_its_real_length(project):
    wav = audio_bytes("wav", TONE, TONE)
    files = {
        f"{size:x}.wav": wav[:4]
        + struct.pack("<I", size)
        + wav[8:40]
        + struct.pack("<I", size)
        + wav[44:]
        for size in (0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF)
    }
    files["piped.flac"] = ffmpeg("-i {0}", "flac", wav, piped=True)
    files["float.wav"] = ffmpeg("-i {0} -c:a pcm_f32le -ac 2", "wav", wav, piped=True)
    for extra in ({}, {"max_silence_s": 1}):
        exactly = check(min_duration_s=2, max_duration_s=2, **extra)
        assert passing(verdicts(project, files, exactly)) == set(files)


def streamed_sound(*parts):
    wav = audio_bytes("wav", *parts)
    formats = {"wav": "wav", "mp3": "mp3", "flac": "flac", "aac": "adts"}
    return {name: ffmpeg("-i {0}", muxer, wav, piped=True) for name, muxer in formats.items()}


def test_a_cut_file_that_states_no_length_never_passes(project):
    speech = streamed_sound(TONE, TONE, (0.3, 0))
    fragments = "-i {0} -c:v libx264 -g 5 -movflags frag_keyframe+empty_moov"
    fragmented = ffmpeg(fragments, "mp4", video_bytes(), piped=True)
    live = ffmpeg("-i {0} -c copy -live 1 -cluster_time_limit 400", "webm", video_bytes("webm"))
    whole = {f"whole.{name}": content for name, content in speech.items()}
    whole["whole.mp4"] = fragmented

    def until(content, marker):
        """Cut where a frame or a fragment starts, about half way."""
        return content[: content.index(marker, len(content) // 2)]

    between_frames = {
        "a.wav": speech["wav"][:-20_000],
        "a.mp3": until(speech["mp3"], b"\xff\xf3"),
        "a.flac": until(speech["flac"], b"\xff\xf8"),
        "a.aac": until(speech["aac"], b"\xff\xf1"),
        "a.mp4": fragmented[: fragmented.rindex(b"moof") - 4],
        "a.webm": live[: live.rindex(b"\x1f\x43\xb6\x75")],
    }
    within_frames = {
        "b.wav": speech["wav"][:-1],
        "b.mp3": between_frames["a.mp3"] + b"\xff\xf3",
        "b.aac": speech["aac"][:-3],
        "b.mp4": fragmented[: fragmented.rindex(b"mdat") - 4],
    }
    files = whole | between_frames | within_frames
    recording(project, files, check(), check("long_enough", min_duration_s=1.95))
    found = attempts(project)
    bare = {name: said(attempt) for name, attempt in found.items()}
    assert (passing(bare), failing(bare)) == (set(whole), set(within_frames))
    assert all("Set min_duration_s" in bare[name] for name in between_frames)
    bounded = {name: said(attempt, "long_enough") for name, attempt in found.items()}
    assert failing(bounded) == set(files) - set(whole)


def test_theora_that_ends_on_a_still_keeps_its_length(project):
    stalls = "-f lavfi -i testsrc=d=1:s=160x120:r=10,tpad=stop_mode=clone:stop_duration=3"
    files = {
        "a.ogv": ffmpeg(f"{stalls} -c:v libtheora -q:v 7", "ogv"),
        "a.mkv": ffmpeg(f"{stalls} -c:v libtheora -q:v 7 -g 300", "mkv"),
    }
    project.write("reference.mp4", ffmpeg(f"{stalls} -pix_fmt yuv420p", "mp4"))
    exact = check(min_duration_s=3.95, max_duration_s=4.05)
    alike = matches("video", "alike", reference_file="reference.mp4", duration_tolerance_s=0.1)
    recording(project, files, exact, alike, check("moves", max_frozen_s=2))
    for attempt in attempts(project).values():
        assert (said(attempt), said(attempt, "alike")) == ("passed", "passed")
        assert 2.7 < float(said(attempt, "moves").split()[5]) < 3.2


def test_sizes_are_those_that_a_viewer_shows(project):
    on_its_side = Image.Exif()
    on_its_side[0x0112] = 6
    files = {
        f"turned.{name}": image_bytes(0, name, (160, 120), exif=on_its_side)
        for name in ("png", "jpeg", "webp", "tiff")
    }
    files |= {f"turned.{name}": media.rotated(video_bytes(name), name) for name in ("mp4", "mov")}
    files["narrow-pixels.webm"] = video_bytes("webm", size=(240, 160), options="-vf setsar=1/2")
    recording(project, files, check(min_width=120, max_width=120, min_height=160, max_height=160))
    for attempt in attempts(project).values():
        (item,) = attempt["execution"]["media"]
        assert (said(attempt), item["width"], item["height"]) == ("passed", 120, 160)


def test_a_videos_length_is_that_of_its_frames(project):
    long_sound = audio_bytes("wav", (4, 0.5))
    files = {
        "talks-on.webm": video_bytes("webm", sound=long_sound),
        "one-frame.mp4": video_bytes(options="-frames:v 1"),
        "no-duration.webm": ffmpeg("-i {0} -c copy", "webm", video_bytes("webm"), piped=True),
    }
    assert verdicts(project, files, check(min_duration_s=1.9, max_duration_s=2.1)) == {
        "talks-on.webm": "the output has sound that lasts 4 s, above max_duration_s 2.1",
        "one-frame.mp4": "the output lasts 0.1 s, below min_duration_s 1.9",
        "no-duration.webm": "passed",
    }


def test_silence_is_the_longest_quiet_stretch(project):
    files = {f"gap.{name}": audio_bytes(name, TONE, HUSH, TONE) for name in ("wav", "flac")}
    files |= {f"pauses.{n}": audio_bytes(n, *[(0.4, 0.5), (0.4, 0)] * 3) for n in ("mp3", "ogg")}
    files["hiss.wav"] = audio_bytes("wav", (0.2, 0.001))
    files["soft.wav"] = audio_bytes("wav", (1, 0.01))
    files["opposed.wav"] = ffmpeg("-i {0} -af pan=stereo|c0=c0|c1=-1*c0", "wav", audio_bytes())
    files["mute.mp4"] = video_bytes()
    files["sound-stops.webm"] = video_bytes("webm", sound=audio_bytes())
    found = verdicts(project, files, check(max_silence_s=0.5))
    assert passing(found) == {"pauses.mp3", "pauses.ogg", "soft.wav", "opposed.wav"}
    assert found["gap.wav"] == "the output is silent for 1 s, above max_silence_s 0.5"
    assert found["gap.flac"] == found["gap.wav"]
    assert found["hiss.wav"] == found["mute.mp4"] == "the output is silent throughout"
    assert "above max_silence_s" in found["sound-stops.webm"]
    soft = {"soft.wav": files["soft.wav"]}
    assert failing(verdicts(project, soft, check(max_silence_s=0.5, silence_db=-30))) == set(soft)


def test_black_and_frozen_stretches_and_the_audio_track(project):
    blinked = scene(0, (160, 120))
    ImageDraw.Draw(blinked).rectangle((80, 60, 85, 63), "white")
    files = {
        "lively.mp4": video_bytes("mp4", (0, 1, 2), sound=audio_bytes()),
        "blinks.mp4": video_bytes("mp4", (0, blinked, 0)),
        "blackout.mov": video_bytes("mov", (0, "black", "black", 1)),
        "stalls.webm": video_bytes("webm", (0, 1, 1, 1, 2)),
        "still.mp4": video_bytes("mp4", (3,), options="-g 3"),
    }
    conditions = {"max_black_s": 1.5, "max_frozen_s": 1.5, "audio_track": True}
    recording(project, files, *(check(key, **{key: value}) for key, value in conditions.items()))
    found = attempts(project)
    black, frozen, track = ({n: said(a, key) for n, a in found.items()} for key in conditions)
    assert failing(black) == {"blackout.mov"}
    assert black["blackout.mov"] == "the output is black for 2 s, above max_black_s 1.5"
    assert passing(frozen) == {"lively.mp4", "blinks.mp4"}
    assert float(frozen["stalls.webm"].split()[5]) == pytest.approx(3, abs=0.15)
    assert frozen["still.mp4"] == "the output is frozen throughout"
    assert passing(track) == {"lively.mp4"}
    assert track["still.mp4"] == "the output has no audio track"


def test_every_file_of_the_role_counts_and_there_must_be_one(project):
    files = {
        "big.png": image_bytes(),
        "small.png": image_bytes(size=(9, 9)),
        "a.wav": audio_bytes(),
    }
    recording(project, files, check(max_width=100))
    inputs = {
        "none": {"inputs": ["small.png"], "files": []},
        "second": {"files": ["small.png", "big.png"]},
        "mixed": {"inputs": ["big.png"], "files": ["small.png", "a.wav"]},
        "no-picture": {"files": ["a.wav"]},
    }
    project.cases({"id": name, "input": value} for name, value in inputs.items())
    assert {name: said(attempt) for name, attempt in attempts(project).items()} == {
        "none": "no output media was recorded",
        "second": "output 2 is 320 px wide, above max_width 100",
        "mixed": "passed",
        "no-picture": "max_width needs image or video, and none was recorded",
    }


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + image_bytes()[24:29]
    return image_bytes()[:12] + header + struct.pack(">I", zlib.crc32(header)) + image_bytes()[33:]


def test_odd_files_are_refused_or_read_as_plain_files(project, serve):
    service = serve(lambda request: {})
    project.write("real.mp4", video_bytes())
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{service.url}/a.ts\n#EXT-X-ENDLIST\n"
    files = {
        "huge.png": png_claiming(60_000, 60_000),
        "huge.mov": ffmpeg("-i {0} -c copy", "mov", encoded(Image.new("1", (8000, 6000)))),
        "playlist.mp4": playlist.encode(),
        "tagged-playlist.mp3": b"ID3\4\0\0\0\0\0\0" + playlist.encode(),
        "list.mp4": b"ffconcat version 1.0\nfile real.mp4\n",
        "-i.mp4": video_bytes(),
        "concat:real.mp4|%d.mp3": audio_bytes("mp3"),
    }
    found = verdicts(project, files, check())
    assert passing(found) == {"-i.mp4", "concat:real.mp4|%d.mp3"}
    assert failing(found) == set(files) - passing(found)
    assert "more than 80,000,000 pixels" in found["huge.png"]
    assert "more than 40,000,000 pixels" in found["huge.mov"]
    assert not service.requests


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"formats": ["pgn"]}, "Did you mean `png`?"),
        ({"min_width": 9, "max_width": 8}, "is above `max_width`"),
        ({"kind": "image", "max_duration_s": 3}, "does not apply to `kind: image`"),
    ],
)
def test_conditions_that_cannot_work_are_refused_with_their_line(project, settings, message):
    recording(project, {"a.png": image_bytes()}, check(**settings))
    refused = project.cli("run")
    assert (refused.code, message in refused.err, "oloproof.yaml:" in refused.err) == (
        2,
        True,
        True,
    )


def test_without_ffmpeg_images_and_wav_work_and_the_rest_says_what_to_install(project):
    bare = {"PATH": str(project.root)}
    recording(project, {"a.png": image_bytes(), "a.wav": audio_bytes()}, check())
    assert {said(attempt) for attempt in attempts(project, env=bare).values()} == {"passed"}
    for evaluator, calls in ((check(kind="video"), ""), (check(), "a.mp4\n")):
        recording(project, {"a.mp4": video_bytes(), "calls.log": b""}, evaluator)
        project.cases([{"id": "a.mp4", "input": {"files": ["a.mp4"]}}])
        stopped = project.cli("run", env=bare)
        assert (stopped.code, project.read("calls.log")) == (2, calls)
        assert "apt-get install ffmpeg" in stopped.err


@pytest.mark.parametrize("program", ["ffmpeg", "ffprobe"])
def test_a_program_that_is_killed_leaves_the_case_missing(project, program):
    project.write(f"bin/{program}", "#!/bin/sh\nkill -9 $$").chmod(0o755)
    recording(project, {"a.mp3": audio_bytes("mp3")}, check())
    attempt = attempts(project, env={"PATH": f"{project.root}/bin:{os.environ['PATH']}"})["a.mp3"]
    assert said(attempt).startswith(f"missing: {program} crashed")


def test_without_the_extra_the_run_says_what_to_install(project):
    recording(project, {"a.png": image_bytes()}, check())
    without = "import sys; sys.modules['imagehash'] = None; from oloproof.cli import main; main()"
    stopped = subprocess.run(
        [sys.executable, "-c", without, "run"], cwd=project.root, capture_output=True, text=True
    )
    assert stopped.returncode == 2
    assert "pip install imagehash" in stopped.stderr
