"""Decode a picture or a sound from start to end, keeping only a few numbers a second."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oloproof.media.errors import CorruptMediaError
from oloproof.media.frames import middles, read_timeline
from oloproof.media.looks import Look
from oloproof.media.tracks import MAX_DURATION_S, piped, source
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.media import Format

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
    looks: dict[int, Look]

    def look_at(self, time_s: float) -> Look:
        return self.looks[min(_tick(time_s), len(self.black) - 1)]

    def looks_near(self, time_s: float) -> list[Look]:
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
                looks[tick] = Look(Image.fromarray(cells))
    if cells is None:
        raise CorruptMediaError("holds no frames")
    looks[len(black) - 1] = Look(Image.fromarray(cells))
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
