"""Read what people have accepted or overridden in a pull request's comments."""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from oloproof.action.artifacts import StoredGate
from oloproof.action.job import Job
from oloproof.github.client import DeniedError, NotFoundError
from oloproof.github.pulls import can_write, read_comments
from oloproof.github.workflow import annotate
from oloproof.model.case import Attempt
from oloproof.model.policy import GateOptions, Override
from oloproof.model.result import SUITE_CHANGES, Result
from oloproof.model.values import digest
from oloproof.secrets import excerpt

# A command must open its comment, so that quoting or discussing it does not give it.
_COMMAND = re.compile(
    r"\s*/oloproof[ \t]+(accept|override)[ \t]+([0-9a-f]{7,64})\b(.*)", re.IGNORECASE | re.DOTALL
)
_PLACEHOLDERS = ("", "<reason>")
_MAX_REASON = 300
_MAX_PEOPLE = 20
_MAX_EARLIER_COMMITS = 3


class Command(NamedTuple):
    author: str
    verb: str
    sha: str
    """The commit that it names, or the start of it."""
    reason: str


def parse_command(author: str, text: str) -> Command | None:
    """Return the command that a comment gives. An override with no reason is not one."""
    if match := _COMMAND.match(text):
        command = Command(
            author, match[1].lower(), match[2].lower(), excerpt(match[3], _MAX_REASON)
        )
        if command.verb == "accept" or command.reason not in _PLACEHOLDERS:
            return command
    return None


def with_approvals(
    options: GateOptions, job: Job, number: int, head: str, under_review: str = ""
) -> GateOptions:
    """Add the acceptance and the override that hold for a pull request's head.

    An acceptance of an earlier commit holds if that commit had the same `under_review` digest.
    """
    try:
        comments = reversed(read_comments(job.rest, number))
        commands = [command for comment in comments if (command := parse_command(*comment))]
        on_head = [command for command in commands if head.startswith(command.sha)]
        acceptance = _first_by_writer(job, [c for c in on_head if c.verb == "accept"])
        override = _first_by_writer(job, [c for c in on_head if c.verb == "override"])
        if under_review and not acceptance:
            acceptance = _earlier_acceptance(job, commands, under_review)
    except DeniedError as error:
        annotate("warning", str(error))
        return options
    return replace(
        options,
        accepted_by=acceptance.author if acceptance else None,
        override=Override(override.author, override.reason) if override else None,
    )


def _by_writers(job: Job, commands: list[Command]) -> list[Command]:
    people = list(dict.fromkeys(command.author for command in commands))[:_MAX_PEOPLE]
    return [c for c in commands if c.author in people and can_write(job.rest, c.author)]


def _first_by_writer(job: Job, commands: list[Command]) -> Command | None:
    return next(iter(_by_writers(job, commands)), None)


def _earlier_acceptance(job: Job, commands: list[Command], under_review: str) -> Command | None:
    acceptances = _by_writers(job, [command for command in commands if command.verb == "accept"])
    for command in acceptances[:_MAX_EARLIER_COMMITS]:
        with suppress(NotFoundError):  # There is no such commit, or its artifact has expired.
            for status in job.statuses(command.sha)[:1]:
                stored = StoredGate.behind(job, status.stamp)
                if stored and stored.terms.under_review == under_review:
                    return command
    return None


def review_digest(result: Result) -> str:
    """Digest what a person is asked to accept, so that a later commit can be shown to ask the same.

    It is empty if nothing needs review, or if what does is the system's behaviour at this commit.
    """
    run = result.run
    reviewed = [d.rule for d in result.decisions if d.state == "MANUAL_REVIEW"]
    weakening = [change for change in result.changes if change.weakens]
    subjects = {change.subject for change in weakening}
    if not reviewed or any(rule.requires_manual_review for rule in reviewed):
        return ""
    # A change's own record says that something was edited, but not always into what.
    edited = {change.id for change in weakening if change.subject == "case"}
    parts: list[object] = [weakening]
    for case in (case for case in run.cases if case.id in edited):
        media = case.attempts[0].execution.media if case.attempts else ()
        inputs = [item.sha256 for item in media if item.role == "input"]
        parts.append([case.input_digest, case.reference_digest, case.reference_files, inputs])
    if "rule" in subjects:
        parts.append([replace(rule, place="") for rule in run.policy.rules])
    if subjects & {"evaluator", "validation"}:
        parts.append(run.metrics)
    if "setting" in subjects:
        parts.append([run.system_settings, run.budget, run.paths])
    # Where a rule could not be decided, the person vouched for the results that they saw.
    if undecided := {rule.metric for rule in reviewed if rule.id != SUITE_CHANGES}:
        sources = sorted({metric.source for metric in run.metrics if metric.id in undecided})
        added = {c.id for c in result.changes if (c.subject, c.action) == ("case", "added")}
        parts.append(sorted(undecided))
        for case in (case for case in run.cases if case.id not in added):
            parts += [_values(attempt, sources) for attempt in case.attempts]
    return digest(msgspec.to_builtins(parts))


def _values(attempt: Attempt, sources: list[str]) -> list[float | None]:
    verdicts, measures = attempt.verdicts, attempt.execution.measures
    return [verdicts[name].value if name in verdicts else measures.get(name) for name in sources]
