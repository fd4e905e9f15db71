"""Measure each file once for all evaluators, on every core."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from oloproof.media.containers import CUT_SHORT, wav_duration
from oloproof.media.errors import CorruptMediaError
from oloproof.media.frames import playable_format
from oloproof.media.images import decode_image
from oloproof.media.looks import SIDE, Look
from oloproof.media.reading import checked_path, read_media
from oloproof.model.files import MB
from oloproof.model.media import HEAD_BYTES, Format, MediaItem, MediaKind, format_of

if TYPE_CHECKING:
    from oloproof.media.playing import Picture, Sound

MAX_IMAGE_BYTES = 256 * MB
_REMEMBERED = 256


@dataclass(frozen=True)
class Measurement:
    format: Format
    kind: MediaKind
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None
    look: Look | None = None
    picture: "Picture | None" = None
    sound: "Sound | None" = None


class Measurer:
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
        from oloproof.media.playing import listen, watch
        from oloproof.media.tracks import probe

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
    return Measurement(found, "image", width, height, look=Look(picture))
