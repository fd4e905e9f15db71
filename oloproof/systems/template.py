"""Fill `{{input.x}}` placeholders. Values go in as structure, so nothing needs escaping."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oloproof.model.case import Case
from oloproof.model.errors import suggest
from oloproof.model.values import ABSENT, as_text, lookup, paths_in

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s\"]+)\s*\}\}")


def _visible(case: Case) -> dict[str, Any]:
    # `expected` is left out on purpose: a system must not see its reference.
    return {"id": case.id, "input": case.input, "metadata": case.metadata}


def placeholders(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from _PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        for child in template.values() if isinstance(template, dict) else template:
            yield from placeholders(child)


def fill_text(template: str, case: Case, escape: Callable[[str], str] = str) -> str:
    return _PLACEHOLDER.sub(lambda m: escape(as_text(lookup(_visible(case), m[1]))), template)


def fill(template: Any, case: Case) -> Any:
    """A string that is only a placeholder takes the value's own type."""
    if isinstance(template, dict):
        return {key: fill(child, case) for key, child in template.items()}
    if isinstance(template, list):
        return [fill(child, case) for child in template]
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    return lookup(_visible(case), whole[1]) if whole else fill_text(template, case)


def unfillable(template: Any, cases: Sequence[Case]) -> str | None:
    """What is wrong, if some case lacks a value that the template names."""
    for path in dict.fromkeys(placeholders(template)):
        for case in cases:
            if lookup(_visible(case), path) is ABSENT:
                known = paths_in(_visible(case))
                return f"case `{case.id}` has no `{path}`. {suggest(path, known, 'values')}"
    return None
