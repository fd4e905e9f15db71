"""Evaluators share their work, spread it over the cores, and stream what is long."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.media.suites import NONE_FAIL, check, matches, recording
from tests.support.media import ffmpeg, image_bytes, video_bytes
from tests.support.processes import Process, clean_environment
from tests.support.service import Reply

LISTS_OPENS = """
import sys
from oloproof.cli import main

sys.addaudithook(lambda event, about: event == "open" and sys.stderr.write(f"opened {about[0]}\\n"))
main()
"""
PRINTS_PEAK = """
import atexit, resource
from oloproof.cli import main

def peak():
    own = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    print(max(int(own.split()[1]), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) // 1024)

atexit.register(peak)
main()
"""


def test_three_evaluators_read_an_image_once(project):
    project.write("reference.png", image_bytes())
    files = {f"{side}.png": image_bytes(size=(side, side)) for side in (100, 200, 300)}
    alike = matches(reference_file="reference.png")
    recording(project, files, alike, check("small", max_width=500), check("png", formats="png"))
    finished = Process(["run"], project.root, script=project.write("spy.py", LISTS_OPENS)).wait()
    assert finished.code == 0
    assert [finished.err.count(f"/{name}\n") for name in files] == [1, 1, 1]


def test_videos_are_decoded_once_each_and_side_by_side(project):
    logging = f"""
        #!/bin/sh
        case "$*" in *rawvideo*) echo start >> "$LOG"; sleep 0.7; echo end >> "$LOG";; esac
        exec {shutil.which("ffmpeg")} "$@"
    """
    project.write("bin/ffmpeg", logging).chmod(0o755)
    project.write("reference.mp4", video_bytes())
    evaluators = [
        check(max_black_s=1),
        check("short", max_duration_s=5),
        *(matches("video", f"alike{n}", reference_file="reference.mp4", frames=n) for n in (2, 5)),
    ]
    recording(project, {"a.mp4": video_bytes(), "b.mov": video_bytes("mov")}, *evaluators)
    env = {"PATH": f"{project.root}/bin:{os.environ['PATH']}", "LOG": f"{project.root}/log"}
    metrics = project.cli("run", "--json", env=env).json["metrics"]
    assert {metric["estimate"] for metric in metrics.values()} == {1}
    events = project.read("log").split()
    assert events.count("start") == 3
    assert events[:2] == ["start", "start"] or os.cpu_count() == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_long_video_from_a_service_is_never_whole_in_memory(project, serve):
    noise = "-f lavfi -i color=gray:s=640x480:d=2,noise=alls=100:allf=t+u"
    clip = ffmpeg(f"{noise} -c:v mjpeg -q:v 2 -pix_fmt yuvj420p", "mov")
    path = project.root / "long.mov"
    loop = ["-stream_loop", "40", "-i", project.write("clip.mov", clip), "-c", "copy", path]
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *loop], check=True)
    assert path.stat().st_size > 400 << 20

    with path.open("rb") as file:
        service = serve(lambda _: Reply(iter(lambda: file.read(1 << 20), b""), 200, "video/mov"))
        project.cases([{"input": {}}])
        evaluators = [check(min_duration_s=80), matches("video", "same", reference_file="long.mov")]
        project.config(service.url, {"media": True}, evaluators=evaluators)
        project.policy(NONE_FAIL)
        command = [sys.executable, "-c", PRINTS_PEAK, "run"]
        options = {"cwd": project.root, "env": clean_environment(), "capture_output": True}
        finished = subprocess.run(command, check=True, **options)
    shutil.rmtree(project.root)
    assert int(finished.stdout.split()[-1]) < 200
