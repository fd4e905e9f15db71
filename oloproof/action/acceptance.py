"""Find the person who has accepted what a pull request does to the measure."""

import re

from oloproof.action.activity import Gating
from oloproof.github.comments import read_comments
from oloproof.github.pulls import can_write, head_of
from oloproof.github.rest import DeniedError, Rest
from oloproof.github.workflow import annotate

# At the very start, so that quoting or discussing the command does not give it.
_COMMAND = re.compile(r"\s*/oloproof[ \t]+accept[ \t]+([0-9a-f]{7,64})\b", re.IGNORECASE)
_MAX_PEOPLE = 20


def accepted_by(rest: Rest, gating: Gating) -> str | None:
    """An acceptance names a commit, so a later push withdraws it."""
    if gating.number is None:
        return None
    try:
        head = head_of(rest, gating.number) if gating.queued_on else gating.sha
        people = {
            author: None
            for author, text in reversed(read_comments(rest, gating.number))
            if (command := _COMMAND.match(text)) and head.startswith(command[1].lower())
        }
        return next((name for name in list(people)[:_MAX_PEOPLE] if can_write(rest, name)), None)
    except DeniedError as error:
        annotate("warning", str(error))
        return None
