"""Make users' and models' text stay text, wherever it is shown."""

import re
from collections.abc import Callable, Sequence

_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# CI runners obey `::name::` at the start of a line, and `##[name]` or `##vso[` anywhere in it.
_LOG_COMMAND = re.compile(r"^\s*:(?=:)|##(?=(?:vso|teamcity)?\[)")
_MARK = "\0"
"""Stands on both sides of a quoted text. `plain` leaves none inside it."""


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def common_length(one: Sequence[str], other: Sequence[str]) -> int:
    """How many characters or words two texts share at their start."""
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def differing_parts(before: str, after: str, limit: int) -> tuple[str, str]:
    """Both texts, cut to `limit` so that their first difference stays in view."""
    same = common_length(before, after)
    if max(len(before), len(after)) > limit and same > limit // 2 and before != after:
        before, after = (f"…{text[same - limit // 3 :]}" for text in (before, after))
    return shorten(before, limit), shorten(after, limit)


def plain(text: str) -> str:
    """One line that neither a terminal nor a job log will act on."""
    visible = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _LOG_COMMAND.sub(r"\g<0> ", visible)


def plain_lines(text: str) -> str:
    return "\n".join(map(plain, text.split("\n")))


def quote(text: str) -> str:
    """Mark a user's text within a sentence, so that each medium can make it inert its own way."""
    return _MARK + plain(shorten(text, 300)) + _MARK


def unquote(sentence: str, quoted: Callable[[str], str] = str, mark: str = _MARK) -> str:
    """The sentence, with `quoted` applied to each text that `quote` marked."""
    return "".join(quoted(part) if n % 2 else part for n, part in enumerate(sentence.split(mark)))


def code(text: str, limit: int = 200) -> str:
    """A Markdown code span: the one place where GitHub renders nothing and mentions no one."""
    line = plain(shorten(text, limit))
    if not line.strip():
        line = f'"{line}"'
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def code_block(text: str, language: str = "text") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{plain_lines(text)}\n{fence}"


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    """The cells are Markdown. A pipe would end a cell even inside a code span."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )
