"""Small real models behind a real OpenAI-compatible server. They test the wire, not judgment."""

import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pytest

from tests.support.media import image_bytes, video_bytes
from tests.support.processes import ROOT

pytestmark = [pytest.mark.models, pytest.mark.timeout(1800)]

ENVIRONMENT = ROOT / ".cache/models"
PACKAGES = "torch==2.13.0 transformers[serving] pillow librosa soundfile python-multipart num2words"
TEXT, VISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"
WHISPER = "openai/whisper-tiny"
SENTENCE = "Thank you for calling. Please hold the line."


def install():
    stamp = ENVIRONMENT / "installed"
    if not (stamp.exists() and stamp.read_text() == PACKAGES):
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        pip = [ENVIRONMENT / "bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, *PACKAGES.split()], check=True)
        stamp.write_text(PACKAGES)


@pytest.fixture(scope="module")
def models():
    install()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"serve --host 127.0.0.1 --port {port} --device cpu --dtype float32".split()
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([ENVIRONMENT / "bin/transformers", *options]) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(f"{url}/health", trust_env=False)
                    break
                time.sleep(1)
            assert server.poll() is None
            yield {"base_url": f"{url}/v1", "timeout_s": 900}
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def _patience(bench):
    """The first call to a model downloads it."""
    bench.cli = lambda *arguments: bench.project.start(*arguments).wait(1200)


def assert_answered(verdict):
    print(verdict)
    assert verdict["usage"]["input_tokens"] > 100
    assert verdict["rationale"]
    if verdict["outcome"] == "missing":
        assert verdict["failure"]["kind"] == "VerdictError"


def test_a_text_model_gives_a_verdict_or_a_clean_missing(bench, models):
    bench.start(2, wrong={1}, model=TEXT, max_tokens=80, **models)
    for verdict in bench.verdicts():
        assert_answered(verdict)
    assert bench.ran.code == 3


def test_a_text_model_gives_a_score_or_a_clean_missing(bench, models):
    bench.start(2, wrong={1}, rules=(), model=TEXT, max_tokens=80, scale=[1, 5], **models)
    for verdict in bench.verdicts():
        assert_answered(verdict)
        assert 1 <= verdict.get("score", 1) <= 5


def test_a_text_model_gives_a_preference_or_a_clean_missing(bench, models):
    bench.start(1, rules=(), type="pairwise_judge", model=TEXT, max_tokens=80, **models)
    assert (recorded := bench.cli("run", "--out", "main.json")).code == 0, recorded
    bench.wrong = {0}
    bench.project.policy({"id": "better", "metric": "good", "kind": "superiority"})
    (verdict,) = bench.verdicts("--baseline", "main.json")
    assert_answered(verdict)
    assert verdict.get("score", 0) in (-1, 0, 1)


@pytest.mark.parametrize("name", ["out.webp", "out.mp4"])
def test_a_vision_model_is_shown_a_picture(bench, models, name):
    content = image_bytes(format="webp") if name == "out.webp" else video_bytes()
    bench.with_files({name: content}, model=VISION, max_tokens=40, video_frames=1, **models)
    (verdict,) = bench.verdicts()
    assert_answered(verdict)
    # The words alone are some 250 tokens.
    assert verdict["usage"]["input_tokens"] > 600


def test_whisper_transcribes_speech_for_a_judge_and_for_the_error_rate(bench, models, tmp_path):
    subprocess.run(["espeak-ng", "-s", "140", "-w", tmp_path / "said.wav", SENTENCE], check=True)
    files, transcriber = {"out.wav": (tmp_path / "said.wav").read_bytes()}, {"model": WHISPER}
    bench.with_files(files, model=TEXT, max_tokens=40, transcriber=transcriber | models, **models)
    (verdict,) = bench.verdicts()
    assert_answered(verdict)
    assert "thank you" in verdict["transcript"].lower()

    rate = {"type": "word_error_rate", "criterion": "wer", "transcriber": transcriber | models}
    bench.project.config(system=bench.system, evaluators=[rate])
    bench.project.cases([{"input": {"input": [], "output": ["out.wav"]}, "expected": SENTENCE}])
    (verdict,) = bench.verdicts()
    print(verdict)
    assert verdict["score"] <= 0.5
