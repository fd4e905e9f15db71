"""Judges that see and hear."""

import io
import random
import textwrap

import pytest
import yaml
from PIL import Image

from tests.fakes.providers import KEY, PROVIDERS, Anthropic, Compatible, OpenAI
from tests.judges.bench import ENV
from tests.support.media import audio_bytes, encoded, image_bytes, video_bytes
from tests.support.service import Reply

COLOURS = {"red": (255, 0, 0), "lime": (0, 255, 0), "blue": (0, 0, 255), "white": (255, 255, 255)}
BLOCK = """
  - type: rubric_judge
    criterion: caption_matches
    provider: openai_compatible
    base_url: http://localhost:11434/v1
    model: qwen2.5vl
    rubric_text: Pass only if the caption truthfully describes the attached image.
    media: output
    video_frames: 4
    transcriber:
      model: whisper-1
"""


def colour_of(image):
    pixel = image.convert("RGB").getpixel((5, 5))
    return next(name for name, rgb in COLOURS.items() if pixel == pytest.approx(rgb, abs=30))


def plain(colour, format="png"):
    return encoded(Image.new("RGB", (32, 32), colour), format)


def noise(seed, side):
    return encoded(Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side**2)))


def transcriber(bench, fake):
    url = f"{bench.serve(fake).url}/v1"
    return {"model": "whisper-1", "base_url": url, "api_key_env": "OPENAI_API_KEY"}


def test_the_documented_block_judges_an_image_a_video_and_audio(bench):
    files = {"out.png": plain("red"), "out.mp4": video_bytes(shots=COLOURS), "in.png": plain("red")}
    fake = bench.with_files(files, {"out.wav": audio_bytes()})
    block = textwrap.dedent(BLOCK).replace("http://localhost:11434", bench.server.url)
    bench.project.config(system=bench.system, evaluators=yaml.safe_load(block))
    openai = OpenAI()
    at_home = {"OPENAI_BASE_URL": f"{bench.serve(openai).url}/v1"}

    keyless = bench.cli("run", env=at_home)
    assert (keyless.code, "OPENAI_API_KEY is not set" in keyless.err) == (2, True)
    finished = bench.cli("run", "--json", env=at_home | ENV)
    assert finished.json["metrics"]["caption_matches"]["passed"] == 2
    shown = next(seen for seen in fake.seen if seen.images)
    assert list(map(colour_of, shown.images)) == ["red", *COLOURS]
    assert openai.heard[0]["model"] == b"whisper-1"
    assert all(KEY not in str(call.headers) for call in bench.server.calls)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_provider_is_shown_named_images_frames_and_transcripts(bench, provider):
    files = {
        "in.webp": plain("red", "webp"),
        "out.gif": plain("lime", "gif"),
        "out-jpeg.png": plain("blue", "jpeg"),
        "out.webm": video_bytes("webm", COLOURS),
        "out.flac": audio_bytes("flac"),
    }
    listener = transcriber(bench, OpenAI(hears=lambda audio: " Good morning. "))
    fake = bench.with_files(files, fake=provider(), video_frames=[0.5, 3], transcriber=listener)
    (verdict,) = bench.verdicts()
    (seen,) = fake.seen
    assert list(zip(seen.names, map(colour_of, seen.images), strict=True)) == [
        ("input image 1", "red"),
        ("output image 1", "lime"),
        ("output image 2", "blue"),
        ("output video 1, frame at 0.50 s", "red"),
        ("output video 1, frame at 3.00 s", "white"),
    ]
    assert seen.case["transcripts"] == {"output audio 1": "Good morning."}
    assert (verdict["outcome"], verdict["transcript"]) == (
        "passed",
        "output audio 1: Good morning.",
    )
    assert verdict["facts"]["ffmpeg"]
    assert "120 in, 15 out, 9 to transcribe" in bench.ran.out


def test_native_audio_is_attached_as_wav_or_mp3(bench):
    files = {f"out.{name}": audio_bytes(name) for name in ("wav", "mp3", "ogg")}
    fake = bench.with_files(files, fake=OpenAI(), audio="native")
    assert bench.verdicts()[0]["outcome"] == "passed"
    sounds = fake.seen[0].sounds
    assert sounds[:2] == [("wav", files["out.wav"]), ("mp3", files["out.mp3"])]
    assert sounds[2][0] == "wav"


@pytest.mark.slow
def test_images_within_our_limits_are_fitted_to_anthropics(bench):
    heavy, wide = noise(0, 1250), encoded(Image.new("RGB", (9000, 90), "red"))
    assert 3_932_160 < len(heavy) < 5 * 2**20
    many = {f"out{n}.png": noise(n, 1100) for n in range(8)}
    fake = bench.with_files({"a.png": heavy, "b.png": wide}, many, fake=Anthropic())
    assert [verdict["outcome"] for verdict in bench.verdicts()] == ["passed", "passed"]
    assert not fake.refusals


def test_past_the_limits_a_case_is_missing_and_bad_media_is_a_failure(bench):
    fake = bench.with_files(
        {f"out{n}.png": plain("red") for n in range(21)},
        {"heavy.png": noise(0, 1400)},
        {"cut.png": image_bytes()[:2000]},
        {"cut.mp4": video_bytes()[:900]},
        {"cut.wav": audio_bytes()[:500]},
        {"in.png": plain("red")},
        media="output",
        audio="native",
    )
    verdicts = bench.verdicts()
    assert [verdict["outcome"] for verdict in verdicts] == ["missing"] * 2 + ["failed"] * 4
    assert "20 images and frames at most" in verdicts[0]["failure"]["summary"]
    assert "5 MB at most" in verdicts[1]["failure"]["summary"]
    assert verdicts[5]["reason"] == "no output media recorded"
    assert not fake.seen


def test_only_changed_media_is_judged_again_and_no_byte_of_it_is_stored(bench):
    fake = bench.with_files({"a.png": image_bytes(1)}, {"b.png": image_bytes(2)})
    bench.verdicts()
    bench.project.write("b.png", plain("blue"))
    bench.verdicts()
    assert [colour_of(seen.images[0]) for seen in fake.seen[2:]] == ["blue"]
    assert b"iVBORw0KGgo" not in bench.project.stored_bytes()


def test_audio_with_no_transcriber_stops_the_run(bench):
    bench.with_files({"out.wav": audio_bytes()})
    stopped = bench.cli("run")
    assert (stopped.code, "has no `transcriber`" in stopped.err) == (2, True)


@pytest.mark.parametrize("declared", [{}, {"video_frames": 2}])
def test_video_with_no_ffmpeg_stops_the_run(bench, declared):
    bench.with_files({"out.mp4": video_bytes()}, **declared)
    stopped = bench.cli("run", env={"PATH": str(bench.project.root)})
    assert (stopped.code, "apt-get install ffmpeg" in stopped.err) == (2, True)


def test_a_transcriber_that_errs_leaves_the_case_missing(bench):
    listener = transcriber(bench, OpenAI(hears=lambda audio: Reply.of({"words": []})))
    fake = bench.with_files({"out.wav": audio_bytes()}, transcriber=listener)
    assert bench.verdicts()[0]["failure"]["summary"] == "transcriber gave no text"
    assert not fake.seen


@pytest.mark.slow
def test_a_changed_media_judge_is_validated_from_any_folder(bench):
    cases = [{f"out{n}.png": plain("red" if n < 8 else "blue")} for n in range(20)]
    fake = bench.with_files(*cases, fake=Compatible(lambda s: colour_of(s.images[0]) == "blue"))
    bench.cli("run")
    rows = bench.export(20)
    for row in rows:
        content = (bench.project.root / row["media"].removeprefix("output: ")).read_bytes()
        row["passed"] = colour_of(Image.open(io.BytesIO(content))) == "blue"
    bench.take_back(rows)
    bench.configure(media="output")
    bench.project.root = bench.project.root.parent
    assert bench.validate("--config", "project/oloproof.yaml").code == 0
    assert len(fake.seen) == 40
