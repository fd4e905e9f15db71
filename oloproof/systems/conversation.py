"""A case of several turns: what each request is filled with, and the output that they make."""

from collections.abc import Iterator, Sequence
from typing import Any

from oloproof.model.case import Case
from oloproof.model.errors import suggest
from oloproof.model.values import ABSENT, as_text, lookup, paths_in
from oloproof.settings import SettingError
from oloproof.systems.settings import HttpSettings
from oloproof.systems.template import Values, paths_named, unfillable, values_of

MAX_TURNS = 200
_ANSWER_PATHS = ("choices.0.message.content", "message.content", "content", "text")
"""Where the text of an answer is, in the replies of the common chat formats."""


class Conversation:
    def __init__(self) -> None:
        self._messages: list[dict[str, Any]] = []
        self._outputs: list[Any] = []
        self._replies: list[Any] = []

    def say(self, turn: Any) -> Values:
        """Add a user's turn, and return the values of `{{turn}}` and `{{messages}}`."""
        self._messages.append({"role": "user", "content": turn})
        return {"turn": turn, "messages": list(self._messages)}

    def hear(self, output: Any, reply: Any) -> None:
        self._outputs.append(output)
        self._replies.append(reply)
        self._messages.append({"role": "assistant", "content": _content_of(output)})

    def ending_in(self, state: Any) -> tuple[Any, Any]:
        """The conversation's output, and the same with each whole reply in place of its output."""
        output, replies = (
            {"last": turns[-1], "turns": turns, "state": state}
            for turns in (self._outputs, self._replies)
        )
        return output, replies


def _content_of(output: Any) -> Any:
    """An output as the content of a message: its text or its typed parts, or else its JSON."""
    found = (lookup(output, path) for path in _ANSWER_PATHS if isinstance(output, dict))
    content = next((value for value in found if value is not ABSENT), output)
    if isinstance(content, list) and content and ABSENT not in (lookup(p, "type") for p in content):
        return content
    return "" if content is None else as_text(content)


def turns_of(values: Values, path: str | None) -> list[Any]:
    """What the user says in each turn. Without `turns`, the whole input is the only one."""
    turns = lookup(values, path) if path else [values["input"]]
    return [turn["content"] if _role(turn) else turn for turn in turns]


def _role(turn: Any) -> Any:
    return turn.get("role") if isinstance(turn, dict) and "content" in turn else None


def check_requests(http: HttpSettings, cases: Sequence[Case]) -> None:
    """Raise SettingError unless every request of every case can be filled in."""
    templates = {key: getattr(http, key) for key in ("url", "query", "headers", "body")}
    says_turn = {path.partition(".")[0] for path in paths_named(templates)} & {"turn", "messages"}
    if http.turns:
        for case in cases:
            _check_turns(case, http.turns)
        if not says_turn:
            raise SettingError(
                "no request holds the turn. Put {{turn}} or {{messages}} in `body`.", "turns"
            )
    elif says_turn:
        example = "such as `turns: input.turns`"
        raise SettingError(
            f"{{{{{min(says_turn)}}}}} needs the path of each case's turns, {example}."
        )

    def examples(case: Case) -> Iterator[Values]:
        values = values_of(case, session="", replicate=0)
        if not http.turns:
            yield values
            return
        yield from (values | Conversation().say(turn) for turn in turns_of(values, http.turns))

    for key, template in (templates | {"after": http.after and http.after.url}).items():
        if problem := unfillable(template, cases, examples):
            raise SettingError(problem, key)


def _check_turns(case: Case, path: str) -> None:
    turns = lookup(values_of(case), path)
    if turns is ABSENT:
        problem = f"has no `{path}`. {suggest(path, paths_in(values_of(case)), 'values')}"
    elif not (isinstance(turns, list) and 1 <= len(turns) <= MAX_TURNS):
        problem = f"must have a list of 1 to {MAX_TURNS} turns at `{path}`."
    elif any(_role(turn) not in (None, "user") for turn in turns):
        problem = f"has a message at `{path}` that is not the user's. List only the user's turns."
    else:
        return
    raise SettingError(f"case `{case.id}` {problem}", "turns")
