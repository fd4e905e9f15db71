"""The Action's inputs, and what every part of a job works with."""

import os
import re
import subprocess
import time
from collections.abc import Iterator, MutableMapping
from contextlib import chdir, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError

from oloproof import features, installer
from oloproof.console import TerminalObserver, tell
from oloproof.egress import PRIVATE_REPOSITORY_EGRESS
from oloproof.engine.shards import Shard
from oloproof.github.artifacts import run_facts
from oloproof.github.client import GitHubClient, repository_fact
from oloproof.github.commits import Status, file_at, read_statuses
from oloproof.model.errors import ConfigError, OloproofError
from oloproof.model.run import Egress, Run, SuiteDefinition
from oloproof.report.escape import plain
from oloproof.secrets import excerpt, register
from oloproof.settings import Lower
from oloproof.suite.policy import project_files
from oloproof.suite.suite import Suite, load_suite, names_results, read_config
from oloproof.usercode.process import users_python


def polls(timeout_s: float, waiting_for: str) -> Iterator[None]:
    """Yields at once, then at growing intervals until the time is up."""
    deadline, pause = time.monotonic() + timeout_s, 1.0
    yield
    tell(f"Waiting up to {timeout_s:g} s for {waiting_for}.")
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 2, 30)
        yield


_Lines = BeforeValidator(lambda text: [line.strip() for line in text.splitlines() if line.strip()])
_Shard = BeforeValidator(lambda text: "merge" if text.lower() == "merge" else Shard.parse(text))


class Inputs(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=lambda name: name.replace("_", "-"))

    config: Path = Path("oloproof.yaml")
    policy: Annotated[list[Path], _Lines] = []
    results: Annotated[list[str], _Lines] = []
    candidate_url: str = "suite"
    candidate_built_from: Annotated[Literal["merge", "head"] | None, Lower] = None
    candidate_version: str | None = None
    deployment_environment: str | None = None
    wait_timeout: float = Field(300, ge=0, le=21_600)
    baseline_url: str | None = None
    suite_changes: Annotated[Literal["review", "allow"], Lower] = "review"
    name: str | None = Field(None, max_length=200)
    advisory: bool = False
    comment: bool = True
    shard: Annotated[Literal["merge"] | Shard | None, _Shard] = None
    requirements: Annotated[list[str], _Lines] = []
    github_token: SecretStr = SecretStr("")

    @classmethod
    def take_from(cls, env: MutableMapping[str, str]) -> tuple[Self, ConfigError | None]:
        """Return the valid inputs, and an error for the rest that they can be used to publish.

        The inputs are removed from `env`, so that user code does not inherit the token.
        """
        given: dict[str, Any] = {}
        problems = []
        for field in cls.model_fields.values():
            name = str(field.alias)
            value = env.pop(f"INPUT_{name.upper()}", None)
            # An empty URL is a failed deployment, and must not fall back to the suite's own.
            if value is None or not (value.strip() or name == "candidate-url"):
                continue
            try:
                cls.model_validate({name: value.strip()})
                given[name] = value.strip()
            except (ValidationError, ConfigError) as error:
                cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                problems.append(f"The input `{name}: {excerpt(value, 60)}` is wrong. {cause}")
        register(given.get("github-token", ""))
        return cls.model_validate(given), ConfigError("\n".join(problems)) if problems else None


Subject = Suite | Run
"""What a job measures: a suite to run, or the results that another tool has written."""


def definition_of(subject: Subject) -> SuiteDefinition:
    return subject.outline if isinstance(subject, Suite) else subject


@dataclass(frozen=True)
class Job:
    rest: GitHubClient
    inputs: Inputs
    name: str
    """Keys the comment, the status, the check run and the artifacts."""
    scratch: Path

    @property
    def status_context(self) -> str:
        return f"oloproof/{plain(self.name)}"

    def statuses(self, sha: str) -> list[Status]:
        return read_statuses(self.rest, sha, self.status_context)

    def artifact(self, kind: str) -> str:
        return f"oloproof-{kind}-{file_name(self.name)}"

    def at_commit(self, sha: str) -> Self:
        """The job under the name that its suite has at another commit."""
        if self.inputs.name or not (path := self.path_in_repository(self.inputs.config)):
            return self
        config = (file_at(self.rest, path, sha) or b"").decode(errors="replace")
        return replace(self, name=_project_named_in(config) or self.name)

    def path_in_repository(self, path: Path) -> str | None:
        """The path of a file from the repository's root, or None if it lies outside."""
        real, root = path.resolve(), self.rest.workflow.workspace.resolve()
        return real.relative_to(root).as_posix() if real.is_relative_to(root) else None

    def egress(self, *suites: SuiteDefinition | None) -> frozenset[Egress]:
        """The content that every one of the suites allows to leave."""
        lists = [suite.egress for suite in suites if suite]
        private = None in lists and repository_fact(self.rest, "private")
        default = PRIVATE_REPOSITORY_EGRESS if private else ()
        return frozenset.intersection(*(frozenset(default if x is None else x) for x in lists))

    def load_subject(self, version: str) -> Subject:
        """Load the suite, or read the results that another tool wrote for `version`."""
        inputs = self.inputs
        if not (inputs.results or names_results(inputs.config)):
            return load_suite(inputs.config, inputs.policy)
        for name in ("candidate_url", "deployment_environment", "baseline_url", "shard"):
            if getattr(inputs, name) != Inputs.model_fields[name].default:
                raise ConfigError(
                    f"`{name.replace('_', '-')}` has no use with `results`, since Oloproof calls "
                    "nothing then. Leave it out."
                )
        began = run_facts(self.rest, self.rest.workflow.run_id).created_at
        run: Run = features.hook("import_results")(
            inputs.results,
            inputs.config,
            inputs.policy,
            version=inputs.candidate_version or version,
            not_before=began.timestamp(),
        )
        return run

    def may_quote_cases(self) -> bool:
        """Whether an error may hold a case's content. The suite itself may not have loaded."""
        with suppress(OloproofError, AttributeError, TypeError):
            config = self.inputs.config
            allowed = read_config(config)[1].data.get("egress") if config.exists() else None
            private = repository_fact(self.rest, "private")
            return bool(private) and (allowed is None or "raw_inputs" in allowed)
        return False


def file_name(name: str) -> str:
    """Escape what a file's name may not hold. Replacing it could make two names one."""
    return re.sub(r'^\.|["%:<>|*?/\\\x00-\x1f]', lambda match: f"%{ord(match[0]):02X}", name)


def suite_name(inputs: Inputs) -> str:
    """Read the suite's `project`, even from a broken config, which must report under it too."""
    config, unnamed = inputs.config, "results" if inputs.results else "suite"
    with suppress(ConfigError, KeyError, TypeError):
        document = read_config(config)[1]
        return str(document.spelling(("project",)) or document.data["project"])[:200]
    with suppress(ConfigError):
        return _project_named_in(project_files(config).read_text(config.name)) or unnamed
    return unnamed


def _project_named_in(config: str) -> str | None:
    line = re.search(r"""^project: *["']?(.{1,200}?)["']?\s*( #.*)?$""", config, re.MULTILINE)
    return line[1] if line else None


def install_requirements(lines: list[str], scratch: Path) -> None:
    """Install them in an environment of their own, where they cannot replace the gate's."""
    tell("Installing `requirements`.")
    python = installer.new_environment(scratch / "environment")
    _install(python, lines)
    os.environ["OLOPROOF_PYTHON"] = str(python)


def install_base_requirements(lines: list[str], copy: Path, target: Path) -> None:
    """Install them into the folder `target`, as the base's `copy` of the checkout has them."""
    if kept := [line for line in lines if (copy / line).exists() or not Path(line).exists()]:
        tell("Installing the base branch's `requirements`.")
        with chdir(copy):
            _install(Path(users_python()), kept, "--target", str(target))


def _install(python: Path, lines: list[str], *options: str) -> None:
    wanted = [part for line in lines for part in (["-r", line] if Path(line).is_file() else [line])]
    try:
        installer.install(python, *options, *wanted)
    except subprocess.CalledProcessError as error:
        said = "\n".join(map(excerpt, error.stderr.splitlines()[-10:]))
        raise ConfigError(
            f"`requirements` could not be installed. Give one file or package a line.\n{said}"
        ) from None


class JobLog(TerminalObserver):
    """Shows progress, and shows what user code prints only if `egress` allows all case content."""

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
