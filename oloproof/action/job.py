"""What every part of the Action works with."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from oloproof.action.activity import repository_fact
from oloproof.action.inputs import Inputs
from oloproof.console import TerminalObserver, tell
from oloproof.github.rest import Rest
from oloproof.model.errors import ConfigError
from oloproof.model.run import Egress, Outline
from oloproof.privacy.content import PRIVATE_REPOSITORY_EGRESS
from oloproof.suite.policy import project_files
from oloproof.suite.suite import read_config

RUN_FILE = "run.json"


@dataclass(frozen=True)
class Job:
    rest: Rest
    inputs: Inputs
    name: str
    """Keys the comment, the status, the check run and the artifacts."""

    def artifact(self, kind: str) -> str:
        return f"oloproof-{kind}-{file_name(self.name)}"

    def egress(self, *suites: Outline | None) -> frozenset[Egress]:
        """What all of the suites allow."""
        lists = [suite.egress for suite in suites if suite]
        private = None in lists and repository_fact(self.rest, "private")
        default = PRIVATE_REPOSITORY_EGRESS if private else ()
        return frozenset.intersection(*(frozenset(default if x is None else x) for x in lists))


def file_name(name: str) -> str:
    """Escaped rather than replaced, so that two names never become one."""
    return re.sub(r'^\.|["%:<>|*?/\\\x00-\x1f]', lambda match: f"%{ord(match[0]):02X}", name)


def suite_name(config: Path) -> str:
    """The suite's `project`. A broken config must still report under its usual name."""
    with suppress(ConfigError, KeyError, TypeError):
        document = read_config(config)[1]
        return str(document.spelling(("project",)) or document.data["project"])[:200]
    with suppress(ConfigError):
        text = project_files(config).read_text(config.name)
        if line := re.search(
            r"""^project: *["']?(.{1,200}?)["']?\s*( #.*)?$""", text, re.MULTILINE
        ):
            return line[1]
    return "suite"


class JobLog(TerminalObserver):
    """What user code prints may hold any case content, so it needs all of it allowed."""

    def __init__(self, egress: frozenset[Egress]) -> None:
        super().__init__()
        self._shows_prints = egress.issuperset(("raw_inputs", "raw_outputs", "error_detail"))
        self._explained = False

    def printed(self, line: str) -> None:
        if self._shows_prints:
            tell(line)
        elif not self._explained:
            self._explained = True
            tell("What your code prints is withheld by `egress`.")
