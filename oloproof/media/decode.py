"""Decode a whole media file once, and measure it."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oloproof.files import MB
from oloproof.media.files import CorruptMediaError, checked_path, read_media
from oloproof.media.images import HASH_SIDE, ImageFingerprint, decode_image, later_frames
from oloproof.media.probe import (
    CUT_SHORT,
    FINAL_S,
    MAX_DURATION_S,
    QUIET,
    TOO_LONG,
    check_ending,
    middles,
    piped,
    probe,
    read_timeline,
    read_wav,
    source,
)
from oloproof.media_formats import HEAD_BYTES, Format, format_of
from oloproof.model.case import MediaItem, MediaKind
from oloproof.model.errors import MissingEvidenceError

MAX_IMAGE_BYTES = 256 * MB
TICKS_PER_S = 25
"""Video and sound are sampled in steps, called ticks, of 0.04 s."""
_REMEMBERED = 256
_ANIMATION_FRAMES = 7
_SAME_LENGTH_S = 0.1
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
    fingerprints: dict[int, ImageFingerprint]

    def at(self, time_s: float) -> ImageFingerprint:
        return self.fingerprints[min(_tick(time_s), len(self.black) - 1)]

    def near(self, time_s: float) -> list[ImageFingerprint]:
        """The frames around a time, closest first. Another frame rate moves a cut slightly."""
        ticks = sorted(_near(time_s), key=lambda tick: abs(tick - _tick(time_s)))
        return [self.fingerprints[t] for t in ticks if t in self.fingerprints] or [self.at(time_s)]


@dataclass(frozen=True)
class Sound:
    duration_s: float
    peaks: NDArray[np.float32]
    """By tick: the loudest sample of any channel, where 1 is full scale."""
    ends_quietly: bool


@dataclass(frozen=True)
class Measurement:
    format: Format
    kind: MediaKind
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None
    fingerprints: tuple[ImageFingerprint, ...] = ()
    """Of an image: its first frame, then moments spread over it if it is animated."""
    picture: Picture | None = None
    sound: Sound | None = None
    may_be_cut: bool = False
    """It states no length and nothing shows that it ended, so a cut would leave no trace."""

    def longest_stretches(self, silence_db: float) -> dict[str, float | None]:
        """The longest silent, black and frozen stretch in seconds; None if it is the whole file.

        After the shorter track ends, a player holds the last frame, or is silent.
        """
        silent = self.sound.peaks < 10 ** (silence_db / 20) if self.sound else np.ones(0, np.bool_)
        ticks = max(len(silent), len(self.picture.black) if self.picture else 0)
        flags = {"silent": np.pad(silent, (0, ticks - len(silent)), constant_values=True)}
        if self.picture:
            tail = 0, ticks - len(self.picture.black)
            flags["black"] = np.pad(self.picture.black, tail, "edge")
            flags["frozen"] = ~np.pad(self.picture.moved, tail)[1:]
        return {state: None if each.all() else _longest_s(each) for state, each in flags.items()}


class MediaMeasurer:
    """Decodes files in threads, and shares each result among a run's evaluators.

    Evaluators set `frame_counts` and `needs_loudness` as they start, before anything is measured.
    """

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
        marks_end = check_ending(path, found)
        if found.name == "wav" and not self.needs_loudness:
            wav = read_wav(path)
            if wav.duration_s and (marks_end or wav.ends_quietly is not None):
                may_be_cut = not (marks_end or wav.ends_quietly)
                return Measurement(found, "audio", duration_s=wav.duration_s, may_be_cut=may_be_cut)
        return self._decode(path, found, marks_end)

    def _decode(self, path: Path, found: Format, marks_end: bool) -> Measurement:
        tracks = probe(path, found)
        sound = self._decode_sound(path, found, *tracks.sound) if tracks.sound else None
        sound_s = sound.duration_s if sound else 0
        # For other formats, ffprobe works out a streamed file's length from what is left of it.
        stated_s = tracks.declared_s if found.name in ("flac", "webm", "mkv") else None
        if tracks.picture:
            length = read_timeline(path, found, tracks).duration_s
            picture = self._decode_picture(path, found, length)
            ended = marks_end or (stated_s and max(length, sound_s) > stated_s - _SAME_LENGTH_S)
            return Measurement(
                found, "video", *tracks.picture, length, (), picture, sound, not ended
            )
        if not sound:
            raise CorruptMediaError("holds no sound")
        # A FLAC cut between two frames decodes cleanly, but its header counted the samples.
        if found.name == "flac" and sound_s < (stated_s or 0) - 0.001:
            raise CorruptMediaError(CUT_SHORT)
        ended = marks_end or (
            sound_s > stated_s - _SAME_LENGTH_S if stated_s else sound.ends_quietly
        )
        return Measurement(found, "audio", duration_s=sound_s, sound=sound, may_be_cut=not ended)

    def _decode_picture(self, path: Path, found: Format, duration_s: float) -> Picture:
        """Keep fingerprints only around the moments that some evaluator compares."""
        moments = [moment for count in self.frame_counts for moment in middles(duration_s, count)]
        wanted = {tick for moment in moments for tick in _near(moment)}
        on_screen = (
            # Keep the filters when the frame size changes, since new ones would restart the clock.
            source(path, found, reinit_filter=0)["V:0"]
            .filter("setpts", "PTS-STARTPTS")
            .filter("scale", _SIDE, _SIDE, flags="area")
            .filter("fps", TICKS_PER_S, round="up", eof_action="pass")
        )
        black, moved, fingerprints = [], [], {}
        anchor = cells = None
        with piped(on_screen, found, f="rawvideo", pix_fmt="rgb24", t=MAX_DURATION_S) as output:
            for tick, block in enumerate(self._blocks(output, _SIDE * _SIDE * 3)):
                cells = np.frombuffer(block, np.uint8).reshape(_SIDE, _SIDE, 3)
                light = cells @ _LUMA
                # Compare with the start of the still stretch, so that a slow fade or pan adds up.
                moved.append(anchor is None or np.abs(light - anchor).max() > _STILL_LEVEL)
                anchor = light if moved[-1] else anchor
                black.append((light < _DARK_LEVEL).mean() >= _DARK_SHARE)
                if tick in wanted:
                    fingerprints[tick] = ImageFingerprint(Image.fromarray(cells))
        if cells is None:
            raise CorruptMediaError("holds no frames")
        # The last frame stays on screen until the track ends.
        held = range(len(black) - 1, max(_tick(duration_s), len(black)))
        last, tail = ImageFingerprint(Image.fromarray(cells)), (0, len(held) - 1)
        fingerprints |= {tick: last for tick in held if tick in wanted or tick == held[-1]}
        return Picture(duration_s, np.pad(black, tail, "edge"), np.pad(moved, tail), fingerprints)

    def _decode_sound(self, path: Path, found: Format, rate: int, channels: int) -> Sound | None:
        per_tick = max(round(rate / TICKS_PER_S), 1) * channels
        peaks, count, final = [], 0, np.zeros(0, np.float32)
        pcm = {"f": "f32le", "ar": rate, "ac": channels, "t": MAX_DURATION_S + 1}
        with piped(source(path, found)["a:0"], found, **pcm) as output:
            for block in self._blocks(output, 4 * per_tick * TICKS_PER_S):
                samples = np.abs(np.frombuffer(block, "<f4"))
                peaks.append(np.maximum.reduceat(samples, np.arange(0, len(samples), per_tick)))
                final = np.append(final, samples)[-round(rate * FINAL_S) * channels :]
                count += len(samples)
        duration_s = round(count / channels / rate, 6)
        if duration_s > MAX_DURATION_S:
            raise CorruptMediaError(TOO_LONG)
        return Sound(duration_s, np.concatenate(peaks), final.max() < QUIET) if count else None

    def _blocks(self, output: IO[bytes], size: int) -> Iterator[bytes]:
        while block := output.read(size):
            if self._abandoned.is_set():
                raise MissingEvidenceError("MediaError", "the run ended")
            yield block


def _measure_image(data: bytes) -> Measurement:
    found = format_of(data[:HEAD_BYTES])
    if found is None or found.kind != "image":
        raise CorruptMediaError("is not in a known media format" if data else "is empty")
    # Decoding at four times the hash's size is faster, and leaves the hash unchanged.
    first, size = decode_image(data, found, 4 * HASH_SIDE)
    frames = chain([first], later_frames(data, found, _ANIMATION_FRAMES))
    return Measurement(found, "image", *size, fingerprints=tuple(map(ImageFingerprint, frames)))


def _longest_s(flags: NDArray[np.bool_]) -> float:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return int((edges[1::2] - edges[::2]).max(initial=0)) / TICKS_PER_S


def _tick(time_s: float) -> int:
    return int(time_s * TICKS_PER_S)


def _near(time_s: float) -> range:
    return range(_tick(time_s) - _NEARBY_TICKS, _tick(time_s) + _NEARBY_TICKS + 1)
