"""Make image, audio and video files for tests. The same seed always gives the same scene."""

import io
import math
import random
import struct
import subprocess
import tempfile
import wave
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

IMAGE_FORMATS = ("png", "jpeg", "webp", "gif")
AUDIO_FORMATS = ("wav", "mp3", "flac", "ogg")
VIDEO_FORMATS = ("mp4", "mov", "webm")
_CODECS = {
    "mp4": "-c:v libx264 -preset veryfast -pix_fmt yuv420p -c:a aac",
    "mov": "-c:v libx264 -preset veryfast -pix_fmt yuv420p -c:a aac",
    "webm": "-c:v libvpx -deadline realtime -b:v 400k -pix_fmt yuv420p -c:a libopus",
}


def scene(seed=0, size=(320, 240)):
    """A picture of soft, overlapping shapes, which hashes like a photograph."""
    draws = random.Random(seed)

    def colour():
        return tuple(draws.randrange(256) for _ in range(3))

    image = Image.new("RGB", (320, 240), colour())
    pen = ImageDraw.Draw(image)
    for _ in range(30):
        x, y, radius = draws.randrange(320), draws.randrange(240), draws.randrange(15, 70)
        shape = draws.choice([pen.ellipse, pen.rectangle])
        shape((x - radius, y - radius, x + radius, y + radius), colour())
    return image.filter(ImageFilter.GaussianBlur(1)).resize(size, Image.Resampling.BICUBIC)


def encoded(image, format="png", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def image_bytes(seed=0, format="png", size=(320, 240), **options):
    return encoded(scene(seed, size), format, **options)


def wav_bytes(*parts, rate=16_000):
    """Each part is (seconds, amplitude from 0 to 1) of a 440 Hz tone."""
    samples = [
        round(32767 * amplitude * math.sin(2 * math.pi * 440 * n / rate))
        for seconds, amplitude in parts or [(1, 0.5)]
        for n in range(round(seconds * rate))
    ]
    with wave.open(buffer := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(struct.pack(f"<{len(samples)}h", *samples))
    return buffer.getvalue()


@cache
def ffmpeg(arguments, format, *inputs, piped=False):
    """The file that ffmpeg writes. `{0}`, `{1}`... in `arguments` are files holding `inputs`.

    With `piped` it cannot go back to fill in sizes and durations, as when a service streams.
    """
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(index)) for index in range(len(inputs))]
        for path, content in zip(paths, inputs, strict=True):
            path.write_bytes(content)
        out = Path(folder, f"out.{format}")
        target = ["-f", format, "pipe:"] if piped else [out]
        command = ["ffmpeg", "-nostdin", "-v", "error", *arguments.format(*paths).split(), *target]
        written = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        return written if piped else out.read_bytes()


def audio_bytes(format="wav", *parts):
    wav = wav_bytes(*parts)
    return wav if format == "wav" else ffmpeg("-i {0}", format, wav)


def video_bytes(format="mp4", shots=(0, 1), *, fps=10, size=(160, 120), sound=None, options=""):
    """Each shot lasts a second: a scene's seed, a colour's name, or an image.

    `sound` is the bytes of an audio file, and `options` go to ffmpeg.
    """
    stills = [
        Image.new("RGB", size, shot) if isinstance(shot, str) else _still(shot, size)
        for shot in shots
    ]
    pixels = b"".join(still.tobytes() * fps for still in stills)
    picture = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {fps} -i {{0}}"
    inputs = (pixels, sound) if sound else (pixels,)
    track = "-i {1}" if sound else ""
    return ffmpeg(f"{picture} {track} {_CODECS[format]} {options}", format, *inputs)


def _still(shot, size):
    return scene(shot, size) if isinstance(shot, int) else shot.convert("RGB").resize(size)


def transcoded(video, format, options=""):
    return ffmpeg(f"-i {{0}} {_CODECS[format]} {options}", format, video)


def rotated(video, format="mp4"):
    """The same frames, marked to be shown a quarter turn clockwise, as a phone marks them."""
    assert format in ("mp4", "mov")
    upright = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
    turned = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    track = video.index(b"tkhd")
    return video[:track] + video[track:].replace(upright, turned, 1)
