"""`tool_calls`: whether an agent called the right tools with the right arguments."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from oloproof.evaluators.base import Checker, ReferenceEvaluator, no_reference_error, shown
from oloproof.evaluators.text import Equality
from oloproof.files import ProjectFiles
from oloproof.model.case import PASSED, Case, Sample, Verdict, failed
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.values import ABSENT, lookup, parse_json, values_in
from oloproof.secrets import excerpt
from oloproof.settings import Lower, Name, OneOrMany

MAX_EXPECTED_CALLS = 200
MAX_CALLS = 5000

_NAME_KEYS = ("name", "toolName", "tool_name", "tool")
_ARGUMENT_KEYS = ("arguments", "args", "input", "input_parameters", "tool_input", "parameters")
_WRAPPER_KEYS = ("function", "custom", "functionCall", "toolUse")
_CALL_LIST_KEYS = ("tool_calls", "toolCalls", "function_call", "invalid_tool_calls")
_ENVELOPE_KEYS = ("turns", "messages", "choices", "candidates", "message", "output")
_NOT_THE_AGENT = ("user", "human", "system", "developer", "tool", "function")
_OTHER_PARTS = re.compile(r"text|think|reason|refusal|image|file|source|step")
_CALLS_KEY = re.compile(r"call|tool|invocation|(?<![a-z])action", re.IGNORECASE)
_STEPS_KEY = re.compile(r"(step|call|action|invocation|event)s$", re.IGNORECASE)
_REFERENCE_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, *_WRAPPER_KEYS, "id", "call_id", "type"}
_EQUALITY = Equality()


class Call(NamedTuple):
    name: str
    arguments: Any
    """ABSENT when none are given. In a reference, that accepts any."""

    def __str__(self) -> str:
        arguments = "" if self.arguments is ABSENT else shown(self.arguments)
        return f"{excerpt(self.name, 80)}({arguments})"


class UnknownShapeError(ValueError):
    """The value is no known form of message or call, so it may hold calls that go unseen."""


def calls_in(value: Any) -> list[Call]:
    """The calls in a reply, a message, a call, or a list of those. Plain text has none."""
    if isinstance(value, str):
        parsed = parse_json(value.encode())
        return calls_in(parsed) if may_hold_a_call(parsed) else []
    if isinstance(value, list):
        if all(isinstance(item, str) and re.fullmatch(r"[\w.:/-]+", item) for item in value):
            return [Call(name, ABSENT) for name in value]
        return [call for item in value for call in calls_in(item)]
    if isinstance(value, dict):
        return _calls_in_object(value)
    if value is not None:
        raise UnknownShapeError
    return []


def _calls_in_object(item: dict[str, Any]) -> list[Call]:
    kind = str(item.get("type") or "")
    if item.get("role") in _NOT_THE_AGENT or _is_not_a_call(item, kind):
        return []
    if kind.startswith("tool-") and "state" in item:  # The Vercel AI SDK's UI messages.
        return [Call(kind.removeprefix("tool-"), item.get("input", ABSENT))]
    if "role" in item or kind == "ai" or item.keys() & _CALL_LIST_KEYS:
        return _calls_in_message(item)
    if call := _as_call(item):
        if _is_named_agent(item, call):
            raise UnknownShapeError
        return [call]
    for key in _ENVELOPE_KEYS:
        if isinstance(item.get(key), dict | list):
            return _calls_in_envelope(item, key)
    if item.keys() & {"content", "text"} or _OTHER_PARTS.search(kind):
        return _calls_in_message(item)
    raise UnknownShapeError


def _is_named_agent(item: dict[str, Any], call: Call) -> bool:
    """Whether what looks like a call holds calls itself. A tool's own `output` does not count."""
    keys = {key for key in item if key in _ENVELOPE_KEYS or _STEPS_KEY.search(key)}
    if call.arguments is not ABSENT:
        keys.discard("output")
    return may_hold_a_call([item[key] for key in keys - {*_WRAPPER_KEYS}])


def _calls_in_envelope(item: dict[str, Any], key: str) -> list[Call]:
    parts = [item[key]] if isinstance(item[key], dict) else item[key]
    # Further choices are alternatives to the first, and not further steps. The pieces of one
    # streamed candidate share its index.
    if key == "choices":
        parts = parts[:1]
    elif key == "candidates":
        parts = [part for part in parts if lookup(part, "index") == lookup(parts[0], "index")]
    calls = [call for part in parts for call in calls_in(part)]
    # A reply of OpenAI's Responses lists the tools that were on offer.
    read = (key, "tools") if key == "output" else (key,)
    if not calls and may_hold_a_call([value for name, value in item.items() if name not in read]):
        raise UnknownShapeError
    return calls


def _is_not_a_call(item: dict[str, Any], kind: str) -> bool:
    """Whether it is a tool's result or a list of tools, which may have names like calls."""
    if kind in ("tool", "human", "system"):  # LangChain's messages have a type for a role.
        return "content" in item and not item.keys() & _ARGUMENT_KEYS
    lists_calls = item.keys() & _CALL_LIST_KEYS
    return kind.endswith(("result", "_output", "list_tools")) and not lists_calls


def _calls_in_message(message: dict[str, Any]) -> list[Call]:
    # LangChain repeats the calls in `content`, so that is read only if no list has any.
    calls = [call for key in _CALL_LIST_KEYS if key in message for call in calls_in(message[key])]
    parts = message.get("parts") or message.get("content")
    if not calls and isinstance(parts, list):
        calls = calls_in([part for part in parts if isinstance(part, dict)])
    elif not calls and isinstance(parts, str | dict):
        calls = calls_in(parts)
    elsewhere = {key: value for key, value in message.items() if key not in ("parts", "content")}
    if not calls and _hides_calls(elsewhere):
        raise UnknownShapeError
    return calls


def _hides_calls(value: Any) -> bool:
    """Whether a value in which no call was read still seems to list some."""
    for part in values_in(value):
        for key, child in part.items() if isinstance(part, dict) else ():
            if child and isinstance(child, list) and _CALLS_KEY.search(key):
                return True
    return may_hold_a_call(value)


def _as_call(item: dict[str, Any]) -> Call | None:
    inner = _first(item, _WRAPPER_KEYS, dict, item)
    if (name := _first(inner, _NAME_KEYS, str, None)) is None:
        # OpenAI's built-in tools, such as `web_search_call`, go by their type.
        kind = str(item.get("type"))
        return Call(kind[:-5], item.get("action", ABSENT)) if kind.endswith("_call") else None
    arguments = _first(inner, _ARGUMENT_KEYS, object, ABSENT)
    if isinstance(arguments, str):
        parsed = parse_json(arguments.strip().encode() or b"{}")
        arguments = arguments if parsed is ABSENT else parsed
    return Call(name, arguments)


def _first(item: dict[str, Any], keys: tuple[str, ...], kind: type, default: Any) -> Any:
    """The first value under these keys that is of this kind, and not null."""
    for key in keys:
        if (value := item.get(key)) is not None and isinstance(value, kind):
            return value
    return default


def may_hold_a_call(value: Any) -> bool:
    """Whether some object inside has both a name and arguments."""
    calls = (_as_call(part) for part in values_in(value) if isinstance(part, dict))
    return any(call and call.arguments is not ABSENT for call in calls)


class ToolCalls(ReferenceEvaluator):
    type: Literal["tool_calls"]
    order: Annotated[Literal["exact", "subsequence", "any"], Lower] = "subsequence"
    arguments: Annotated[Literal["exact", "subset", "ignore"], Lower] = "exact"
    forbidden: Annotated[list[Name], OneOrMany] = Field([], description="Tools never to call.")
    max_calls: int | None = Field(None, ge=0, description="The most calls in one case.")

    revision = 1

    @property
    def _has_limits(self) -> bool:
        return bool(self.forbidden) or self.max_calls is not None

    def applies_to(self, case: Case) -> bool:
        return self._has_limits or super().applies_to(case)

    def _is_reference(self, value: Any) -> bool:
        """False where only the limits apply: the case has no reference, or one for other checks."""
        if self._has_limits and not self.reference_path:
            return isinstance(value, list) and all(
                isinstance(v, dict) and _as_call(v) for v in value
            )
        return value is not ABSENT

    def check_cases(self, cases: Sequence[Case], files: ProjectFiles) -> None:
        references = (lookup(case.expected, self.reference_path) for case in cases)
        compares = self.expected_field or self.model_fields_set & {"order", "arguments"}
        if compares and not any(map(self._is_reference, references)):
            raise no_reference_error(cases, self.reference_path, "expected_field")
        super().check_cases(cases, files)

    def reference_fault(self, reference: Any) -> str | None:
        if not self._is_reference(reference):
            return None
        try:
            calls = _expected_calls(reference)
        except UnknownShapeError:
            return (
                "is not a list of calls. Set `expected_field` to one such as "
                '[{"name": "search", "arguments": {"query": "tea"}}].'
            )
        if len(calls) > MAX_EXPECTED_CALLS:
            return f"has more than {MAX_EXPECTED_CALLS} calls. Split the case."
        return None

    def value_in(self, output: Any) -> Any:
        """A message that calls no tool mostly lacks the key for calls, which is no fault."""
        if (value := super().value_in(output)) is not ABSENT:
            return value
        assert self.field
        listing = self.field.partition(".*")[0]
        if (parent := lookup(output, listing)) is ABSENT:
            parent = lookup(output, listing.rpartition(".")[0])
        names_calls = _CALLS_KEY.search(self.field.removesuffix(".*").rpartition(".")[2])
        is_silent = isinstance(parent, dict | list | str) and not _hides_calls(parent)
        return [] if names_calls and is_silent else ABSENT

    def checker(self, files: ProjectFiles) -> Checker:
        def check(value: Any, sample: Sample) -> Verdict:
            made = _calls_made(value)
            fault = self._broken_limit(made)
            reference = lookup(sample.expected, self.reference_path)
            if not fault and self._is_reference(reference):
                fault = self._mismatch(_expected_calls(reference), made)
            return failed(fault) if fault else PASSED

        return check

    def _broken_limit(self, made: list[Call]) -> str | None:
        for call in made:
            if call.name in self.forbidden:
                return f"called {call}, which is forbidden"
        if self.max_calls is not None and len(made) > self.max_calls:
            return f"expected at most {self.max_calls} calls, got {len(made)}: {_names(made)}"
        return None

    def _mismatch(self, wanted: list[Call], made: list[Call]) -> str | None:
        if made and not wanted:
            return f"expected no call, got {_names(made)}"
        # For each expected call, the positions of the calls that would do.
        fits = [[at for at, call in enumerate(made) if self._fits(call, one)] for one in wanted]
        if [] in fits:
            one, used = wanted[fits.index([])], {at for positions in fits for at in positions}
            if not (namesakes := [at for at, call in enumerate(made) if call.name == one.name]):
                return f"expected {one}, got {_names(made)}"
            nearest = made[min(namesakes, key=used.__contains__)]
            difference = self._difference(nearest.arguments, one.arguments)
            assert difference
            path, *values = difference
            expected, got = ("nothing" if value is ABSENT else shown(value) for value in values)
            return f"{one.name}: expected {excerpt(path, 80) or 'arguments'} {expected}, got {got}"
        if _ORDERS[self.order](fits, len(made)):
            return None
        return f"expected {_names(wanted)}, got {_names(made)}"

    def _fits(self, call: Call, wanted: Call) -> bool:
        unchecked = self.arguments == "ignore" or wanted.arguments is ABSENT
        return call.name == wanted.name and (
            unchecked or not self._difference(call.arguments, wanted.arguments)
        )

    def _difference(self, given: Any, wanted: Any, path: str = "") -> tuple[str, Any, Any] | None:
        """The first argument that departs from the reference: its path, and both values."""
        if given is ABSENT and not path:
            given = {}
        if not (isinstance(given, dict) and isinstance(wanted, dict)):
            return None if _EQUALITY.holds(given, wanted) else (path, wanted, given)
        for key in wanted if self.arguments == "subset" else wanted | given:
            inner = f"{path}.{key}" if path else key
            if found := self._difference(given.get(key, ABSENT), wanted.get(key, ABSENT), inner):
                return found
        return None


def _calls_made(value: Any) -> list[Call]:
    try:
        calls = calls_in(value)
    except UnknownShapeError:
        summary = "the output is no known form of message or call; set `field` to the calls"
        raise MissingEvidenceError("ReplyError", summary, shown(value)) from None
    if len(calls) > MAX_CALLS:
        raise MissingEvidenceError("LimitError", f"the output has more than {MAX_CALLS:,} calls")
    return calls


def _expected_calls(reference: Any) -> list[Call]:
    """Read a reference strictly, so that a slip in it never makes a check easier to pass."""
    if isinstance(reference, str):
        parsed = parse_json(reference.encode())
        reference = parsed if isinstance(parsed, dict | list) else reference
    calls = []
    for item in reference if isinstance(reference, list) else filter(None, [reference]):
        found = calls_in(item if isinstance(item, dict) else [item])
        is_message = isinstance(item, dict) and "role" in item
        if not (found or is_message):
            raise UnknownShapeError
        unchecked = isinstance(item, dict) and not is_message and found[0].arguments is ABSENT
        if unchecked and any(item[key] is not None for key in item.keys() - _REFERENCE_KEYS):
            raise UnknownShapeError  # Perhaps `arguments` is misspelt.
        calls += found
    return calls


def _names(calls: list[Call]) -> str:
    return excerpt(", ".join(call.name for call in calls), 200) or "no call"


def _in_exact_order(fits: list[list[int]], made: int) -> bool:
    return len(fits) == made and all(at in positions for at, positions in enumerate(fits))


def _in_subsequence(fits: list[list[int]], made: int) -> bool:
    last = -1
    for positions in fits:
        last = next((at for at in positions if at > last), made)
    return last < made


def _in_any_order(fits: list[list[int]], made: int) -> bool:
    """Whether each expected call can have a call to itself (Kuhn's bipartite matching)."""
    holders: dict[int, int] = {}

    def assign(wanted: int, tried: set[int]) -> bool:
        for at in fits[wanted]:
            if at not in tried:
                tried.add(at)
                if at not in holders or assign(holders[at], tried):
                    holders[at] = wanted
                    return True
        return False

    return all(assign(wanted, set()) for wanted in range(len(fits)))


_ORDERS: dict[str, Callable[[list[list[int]], int], bool]] = {
    "exact": _in_exact_order,
    "subsequence": _in_subsequence,
    "any": _in_any_order,
}
