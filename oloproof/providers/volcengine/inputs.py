"""Check all that the caller gave before anything is sent, and report every problem at once."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import httpx

from oloproof.model.errors import ConfigError
from oloproof.privacy import secrets
from oloproof.providers.volcengine.records import InputError
from oloproof.providers.volcengine.videos import read_video

KEY_VARIABLE = "BYTED_AIRESEARCH_VIDEOEVAL_API_KEY"
URL_VARIABLE = "BYTED_AIRESEARCH_VIDEOEVAL_BASE_URL"
HOST = "https://console.volcengine.com"
KEY_PAGE = f"{HOST}/datatester/ai-research/audience/list?tab=apikey"
MAX_VIDEOS = 10
_MAX_TIMEOUT_S = 86_400


@dataclass(frozen=True)
class Access:
    base_url: str
    timeout_s: int | None
    key: str = field(repr=False)


class Inputs:
    """Each method returns its value as it is to be sent. Leaving the block raises what is wrong."""

    def __enter__(self) -> Self:
        self._problems: list[str] = []
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._problems and not error_type:
            raise InputError(self._problems)

    def access(self, api_key: str | None, timeout_s: object) -> Access:
        key, url = self._key(api_key), self._base_url()
        return Access(url, self.count("--timeout", timeout_s, _MAX_TIMEOUT_S), key)

    def batch(self, paths: Sequence[Path], attached: int) -> int:
        """Returns the bytes to upload."""
        count = len(paths) + attached
        if not count:
            self._problems.append("There is no video to evaluate. Name one with --file.")
        if count > MAX_VIDEOS:
            self._problems.append(
                f"{count} videos were given, and a task holds at most {MAX_VIDEOS}. "
                "Split them into several tasks."
            )
        size = 0
        # A stray glob is refused without reading all that it matched.
        for path in paths[: 2 * MAX_VIDEOS]:
            try:
                size += len(read_video(path))
            except ConfigError as error:
                self._problems.append(str(error))
        return size

    def identifier(self, option: str, value: object) -> str:
        """A task id becomes part of a URL's path, where it must not lead elsewhere."""
        text = str(value).strip()
        if not re.fullmatch(r"\w[\w.:-]{0,199}", text, re.ASCII):
            self._refuse(option, value, "an id as Volcengine gave it, such as 12345")
        return text

    def text(self, option: str, value: str | None) -> str | None:
        if value and re.search(r"[\ud800-\udfff]", value):
            self._refuse(option, value, "UTF-8 text")
        return value if value and value.strip() else None

    def choice(self, option: str, value: object, choices: Sequence[str]) -> str | None:
        found = {choice.lower(): choice for choice in choices}.get(str(value).strip().lower())
        if value is not None and not found:
            self._refuse(option, value, f"one of {', '.join(choices)}")
        return found

    def count(self, option: str, value: object, most: int = 999_999_999) -> int | None:
        text = str(value).strip()
        if re.fullmatch(r"\d{1,9}", text) and 1 <= int(text) <= most:
            return int(text)
        if value is not None:
            self._refuse(option, value, f"a whole number from 1 to {most:,}")
        return None

    def _refuse(self, option: str, value: object, wanted: str) -> None:
        self._problems.append(f"{option} is `{secrets.excerpt(str(value), 60)}`. Give {wanted}.")

    def _key(self, given: str | None) -> str:
        keys = [(given or "").strip(), os.environ.get(KEY_VARIABLE, "").strip()]
        for key in keys:
            secrets.register(key)
        key = keys[0] or keys[1]
        if not key:
            self._problems.append(
                f"There is no API key. Set {KEY_VARIABLE} or pass --api-key. "
                f"Create or look up a key at {KEY_PAGE}"
            )
        elif not re.fullmatch("[!-~]+", key):
            self._problems.append(
                "The API key holds a space, a line break or a character outside ASCII. "
                f"Copy the key alone from {KEY_PAGE}"
            )
        return key

    def _base_url(self) -> str:
        text = os.environ.get(URL_VARIABLE, "").strip().rstrip("/") or HOST
        with suppress(httpx.InvalidURL, UnicodeError):
            url = httpx.URL(text)
            if url.scheme in ("http", "https") and url.host and not re.search("[@?#]", text):
                return text
        self._problems.append(f"{URL_VARIABLE} is not a plain address. Write it like {HOST}")
        return text
