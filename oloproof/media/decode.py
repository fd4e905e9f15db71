"""Decode a whole media file once, and measure it."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oloproof.files import MB
from oloproof.media.files import CorruptMediaError, checked_path, read_media
from oloproof.media.frames import middles, playable_format, read_timeline
from oloproof.media.images import SIDE, ImageFingerprint, decode_image
from oloproof.media.probe import CUT_SHORT, MAX_DURATION_S, piped, source, wav_duration
from oloproof.media_formats import HEAD_BYTES, Format, format_of
from oloproof.model.case import MediaItem, MediaKind
from oloproof.model.errors import MissingEvidenceError

TICKS_PER_S = 25
_SIDE = 64
_NEARBY_TICKS = 5
_DARK_LEVEL, _DARK_SHARE = 26, 0.98
"""The thresholds of ffmpeg's blackdetect."""
_STILL_LEVEL = 20
"""Compression moves the brightness of a cell by less than this; a blink or a word, by more."""
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Picture:
    duration_s: float
    black: NDArray[np.bool_]
    """By tick, like `moved`."""
    moved: NDArray[np.bool_]
    looks: dict[int, ImageFingerprint]

    def look_at(self, time_s: float) -> ImageFingerprint:
        return self.looks[min(_tick(time_s), len(self.black) - 1)]

    def looks_near(self, time_s: float) -> list[ImageFingerprint]:
        """Closest first. A copy at another frame rate shows the same cut a moment apart."""
        ticks = sorted(_near(time_s), key=lambda tick: abs(tick - _tick(time_s)))
        return [self.looks[tick] for tick in ticks if tick in self.looks] or [self.look_at(time_s)]


@dataclass(frozen=True)
class Sound:
    duration_s: float
    peaks: NDArray[np.float32]
    """By tick: the loudest sample of any channel, where 1 is full scale."""


def stretches(
    picture: Picture | None, sound: Sound | None, silence_db: float
) -> dict[str, float | None]:
    """The longest silent, black and frozen stretch in seconds, or None if it is the whole file.

    After the shorter track ends, a player holds the last frame, or is silent.
    """
    silent = sound.peaks < 10 ** (silence_db / 20) if sound else np.ones(0, np.bool_)
    ticks = max(len(silent), len(picture.black) if picture else 0)
    flags = {"silent": np.pad(silent, (0, ticks - len(silent)), constant_values=True)}
    if picture:
        tail = 0, ticks - len(picture.black)
        flags["black"] = np.pad(picture.black, tail, "edge")
        flags["frozen"] = ~np.pad(picture.moved, tail)[1:]
    return {state: None if each.all() else _longest_s(each) for state, each in flags.items()}


def _longest_s(flags: NDArray[np.bool_]) -> float:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return int((edges[1::2] - edges[::2]).max(initial=0)) / TICKS_PER_S


def _tick(time_s: float) -> int:
    return int(time_s * TICKS_PER_S)


def _near(time_s: float) -> range:
    return range(_tick(time_s) - _NEARBY_TICKS, _tick(time_s) + _NEARBY_TICKS + 1)


def _blocks(output: IO[bytes], size: int, abandoned: threading.Event) -> Iterator[bytes]:
    while block := output.read(size):
        if abandoned.is_set():
            raise MissingEvidenceError("MediaError", "the run ended")
        yield block


def watch(
    path: Path, found: Format, frame_counts: Collection[int], abandoned: threading.Event
) -> Picture:
    """Looks are kept around the middles of equal parts, for each count of parts."""
    duration_s = read_timeline(path, found).duration_s
    wanted = {tick for n in frame_counts for t in middles(duration_s, n) for tick in _near(t)}
    on_screen = (
        # A call's recording changes size as it goes, and new filters would restart the clock.
        source(path, found, reinit_filter=0)["V:0"]
        .filter("setpts", "PTS-STARTPTS")
        .filter("scale", _SIDE, _SIDE, flags="area")
        .filter("fps", TICKS_PER_S, round="up", eof_action="pass")
    )
    black, moved, looks = bytearray(), bytearray(), {}
    anchor = cells = None
    with piped(on_screen, found, f="rawvideo", pix_fmt="rgb24", t=MAX_DURATION_S) as output:
        for tick, block in enumerate(_blocks(output, _SIDE * _SIDE * 3, abandoned)):
            cells = np.frombuffer(block, np.uint8).reshape(_SIDE, _SIDE, 3)
            light = cells @ _LUMA
            # Against the start of the still stretch, so that a slow fade or pan adds up.
            moved.append(anchor is None or bool(np.abs(light - anchor).max() > _STILL_LEVEL))
            anchor = light if moved[-1] else anchor
            black.append(bool((light < _DARK_LEVEL).mean() >= _DARK_SHARE))
            if tick in wanted:
                looks[tick] = ImageFingerprint(Image.fromarray(cells))
    if cells is None:
        raise CorruptMediaError("holds no frames")
    looks[len(black) - 1] = ImageFingerprint(Image.fromarray(cells))
    return Picture(
        duration_s, np.frombuffer(black, np.bool_), np.frombuffer(moved, np.bool_), looks
    )


def listen(
    path: Path, found: Format, rate: int, channels: int, abandoned: threading.Event
) -> Sound:
    per_tick = max(round(rate / TICKS_PER_S), 1) * channels
    peaks, count = [], 0
    pcm = {"f": "f32le", "ar": rate, "ac": channels, "t": MAX_DURATION_S + 1}
    with piped(source(path, found)["a:0"], found, **pcm) as output:
        for block in _blocks(output, 4 * per_tick * TICKS_PER_S, abandoned):
            samples = np.abs(np.frombuffer(block, "<f4"))
            peaks.append(np.maximum.reduceat(samples, np.arange(0, len(samples), per_tick)))
            count += len(samples)
    duration_s = round(count / channels / rate, 6)
    if duration_s > MAX_DURATION_S:
        raise CorruptMediaError(f"is longer than {MAX_DURATION_S:,} s, the most that is decoded")
    return Sound(duration_s, np.concatenate([np.zeros(0, np.float32), *peaks]))


MAX_IMAGE_BYTES = 256 * MB
_REMEMBERED = 256


@dataclass(frozen=True)
class Measurement:
    format: Format
    kind: MediaKind
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None
    look: ImageFingerprint | None = None
    picture: "Picture | None" = None
    sound: "Sound | None" = None


class MediaMeasurer:
    """Evaluators say what they will need as they start, before anything is measured."""

    def __init__(self) -> None:
        self.frame_counts: set[int] = set()
        self.needs_loudness = False
        self._threads = ThreadPoolExecutor(os.cpu_count())
        self._abandoned = threading.Event()
        self._recent: dict[Hashable, asyncio.Future[Measurement]] = {}

    def close(self) -> None:
        self._abandoned.set()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def measure(self, item: MediaItem) -> Measurement:
        """Raises CorruptMediaError, and whatever `read_media` does."""

        def work() -> Measurement:
            if item.kind == "image" and item.size <= MAX_IMAGE_BYTES:
                return _measure_image(read_media(item))
            return self._measure_file(checked_path(item))

        return await self._once((item.uri, item.sha256), work)

    async def measure_reference(self, path: Path) -> Measurement:
        return await self._once(path, lambda: self._measure_file(path))

    async def _once(self, key: Hashable, work: Callable[[], Measurement]) -> Measurement:
        future = self._recent.pop(key, None) or asyncio.get_running_loop().run_in_executor(
            self._threads, contextvars.copy_context().run, work
        )
        self._recent[key] = future
        if len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return await future

    def _measure_file(self, path: Path) -> Measurement:
        with path.open("rb") as file:
            found = format_of(head := file.read(HEAD_BYTES))
            if found is None:
                return _measure_image(head)
            if found.kind == "image":
                if path.stat().st_size > MAX_IMAGE_BYTES:
                    raise CorruptMediaError(f"is an image of more than {MAX_IMAGE_BYTES // MB} MB")
                return _measure_image(head + file.read())
        playable_format(path)
        if found.name == "wav" and not self.needs_loudness and (length := wav_duration(path)):
            return Measurement(found, "audio", duration_s=length)
        return self._play(path, found)

    def _play(self, path: Path, found: Format) -> Measurement:
        # Here, so that decoding images need not wait for NumPy.
        from oloproof.media.probe import probe

        tracks = probe(path, found)
        sound = listen(path, found, *tracks.sound, self._abandoned) if tracks.sound else None
        sound = sound if sound and sound.duration_s else None
        if tracks.picture:
            picture = watch(path, found, self.frame_counts, self._abandoned)
            width, height = tracks.picture
            return Measurement(
                found, "video", width, height, picture.duration_s, picture=picture, sound=sound
            )
        if not sound:
            raise CorruptMediaError("holds no sound")
        # A FLAC cut between two frames decodes cleanly, but its header counted the samples.
        if found.name == "flac" and sound.duration_s < (tracks.declared_s or 0) - 0.001:
            raise CorruptMediaError(CUT_SHORT)
        return Measurement(found, "audio", duration_s=sound.duration_s, sound=sound)


def _measure_image(data: bytes) -> Measurement:
    found = format_of(data[:HEAD_BYTES])
    if found is None or found.kind != "image":
        raise CorruptMediaError("is not in a known media format" if data else "is empty")
    # Four times the hash's size leaves its own filter enough to work on.
    picture, (width, height) = decode_image(data, found, 4 * SIDE)
    return Measurement(found, "image", width, height, look=ImageFingerprint(picture))
