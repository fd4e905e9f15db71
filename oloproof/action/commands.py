"""The commands `/oloproof accept` and `/oloproof override`: who gave them, and what they clear.

A job that gates reads them from the comments. The comment's own job decides the stored run again,
with no call to the system and none of the pull request's code.
"""

import dataclasses
import re
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from oloproof.action.artifacts import StoredGate, leave_report
from oloproof.action.event import Answering, Gating
from oloproof.action.job import Job, polls
from oloproof.action.publish import Outcome, Publisher, frame
from oloproof.engine.comparison import compare_runs
from oloproof.github.client import DeniedError, GitHubError, Stamp, annotate
from oloproof.github.commits import Status
from oloproof.github.pulls import Pull, StickyComment, can_write, read_comments, read_pull
from oloproof.model.case import Attempt
from oloproof.model.errors import ExitCode
from oloproof.model.policy import GateOptions, Override
from oloproof.model.result import SUITE_CHANGES, Result
from oloproof.model.values import digest
from oloproof.report.escape import code
from oloproof.report.markdown import Framing
from oloproof.secrets import excerpt

# A command must open its comment, so that quoting or discussing it does not give it.
_COMMAND = re.compile(
    r"\s*/oloproof[ \t]+(accept|override)[ \t]+([0-9a-f]{7,64})\b(.*)", re.IGNORECASE | re.DOTALL
)
_MAX_REASON = 300
_MAX_PEOPLE = 20
_MAX_EARLIER_COMMITS = 3
_RERUN = "Re-run the job that gates this pull request, which will read the command."
_MAX_WAIT_S = 60


class Command(NamedTuple):
    author: str
    verb: str
    sha: str
    """The commit that it names, or the start of it."""
    reason: str


def parse_command(author: str, text: str) -> Command | None:
    """Return the command that a comment gives. An override with no reason is not one."""
    if not (match := _COMMAND.match(text)):
        return None
    verb, sha, reason = match[1].lower(), match[2].lower(), excerpt(match[3], _MAX_REASON)
    if verb == "override" and reason in ("", "<reason>"):
        return None
    return Command(author, verb, sha, reason)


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
        with suppress(GitHubError):  # The commit may be mistyped, or its artifact unreadable.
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


class _RefusedError(Exception):
    """The command does nothing. The message says why, in Markdown."""


def answer(job: Job, answering: Answering) -> Outcome:
    """Carry out `/oloproof accept` or `/oloproof override`, or say why it does nothing."""
    # The status that is being changed was not advisory, or it would be green already.
    job = dataclasses.replace(job, inputs=job.inputs.model_copy(update={"advisory": False}))
    if not (answering.number and answering.text.lstrip().lower().startswith("/oloproof")):
        return Outcome.without_run("UNDECIDED", "The comment is not a command")
    pull = read_pull(job.rest, answering.number)
    job = job.at_commit(pull.head_sha)  # The pull request may rename the project.
    try:
        return _carry_out(job, pull, answering)
    except _RefusedError as refusal:
        note = f"The command from {code(answering.author)} did nothing. {refusal}"
    if job.inputs.comment:
        try:
            StickyComment(job.rest, answering.number, job.name, Stamp(0, 0, "0")).add_note(note)
        except GitHubError as error:
            annotate("warning", str(error))
    return Outcome.of_error(note, ExitCode.CONFIGURATION, Framing(title="The command did nothing"))


def _carry_out(job: Job, pull: Pull, answering: Answering) -> Outcome:
    head, command = pull.head_sha, parse_command(answering.author, answering.text)
    if not can_write(job.rest, answering.author):
        raise _RefusedError("Only someone with write access may accept or override.")
    if command is None:
        accept, override = f"/oloproof accept {head}", f"/oloproof override {head} <reason>"
        raise _RefusedError(f"Write {code(accept)}, or {code(override)} with your reason.")
    if not pull.is_open:
        raise _RefusedError("The pull request is closed.")
    if not head.startswith(command.sha):
        raise _RefusedError(
            f"It names {code(command.sha[:7])}, and this pull request's head is {code(head)}."
        )
    status, stored = _last_verdict(job, head)
    if status and status.state == "success":
        return Outcome.without_run("UNDECIDED", "The status is green already")
    if status and status.state == "pending":
        return Outcome.without_run("UNDECIDED", "The job is running, and will read the command")
    if status and status.state == "error":
        raise _RefusedError("The last run ended in an error, which nobody can override. Fix it.")
    if not (status and stored):
        raise _RefusedError(
            f"No run of this commit is stored that can be trusted, as a fork's cannot. {_RERUN}"
        )
    if stored.terms.base_branch != pull.base_branch:
        raise _RefusedError("The last run was against another base branch. Push a commit.")
    result = _decide_again(job, pull, command, stored)
    leave_report(job, result)
    framing = frame(job, result, stored.terms, status.stamp, stored.link)
    outcome = Outcome.of_result(result, framing, stored.terms.baseline_sha)
    if job.statuses(head)[0].stamp != status.stamp:
        return Outcome.without_run("UNDECIDED", "A newer job has begun, and will read the command")
    publisher = Publisher(job, Gating(head, pull.base_branch, pull.number), status.stamp)
    if not publisher.finish(outcome):
        raise GitHubError("The commit status could not be set. Re-run the job.")
    return outcome


def _last_verdict(job: Job, sha: str) -> tuple[Status | None, StoredGate | None]:
    """The commit's status, and the run behind it if it blocks.

    This waits a little, since a job that is finishing may have read the comments already, and
    the native action uploads its run only after it has set the status.
    """
    status = stored = None
    for _ in polls(min(job.inputs.wait_timeout, _MAX_WAIT_S), "the job that gates this commit"):
        status = next(iter(job.statuses(sha)), None)
        if status is None or status.state in ("success", "error"):
            break
        if status.state == "failure" and (stored := StoredGate.behind(job, status.stamp)):
            break
    return status, stored


def _decide_again(job: Job, pull: Pull, command: Command, stored: StoredGate) -> Result:
    run, baseline = stored.runs()
    options = with_approvals(
        run.options, job, pull.number, pull.head_sha, stored.terms.under_review
    )
    result = compare_runs(run, baseline, options=options)
    if not stored.agrees_with(result):
        raise _RefusedError(f"The stored run is not enough to decide on again. {_RERUN}")
    if command.verb == "accept" and not any(d.accepted_by for d in result.decisions):
        raise _RefusedError("Nothing is waiting for review.")
    if command.verb == "override" and not any(d.override for d in result.decisions):
        raise _RefusedError(_why_not_overridable(result, pull))
    return result


def _why_not_overridable(result: Result, pull: Pull) -> str:
    blocking = [decision for decision in result.decisions if decision.effect == "block"]
    if blocking and all(decision.state == "MANUAL_REVIEW" for decision in blocking):
        return f"A review is not overridden. Write {code(f'/oloproof accept {pull.head_sha}')}."
    allowed = result.run.options.overridable or ()
    for decision in blocking:
        if decision.state != "MANUAL_REVIEW" and decision.rule.id not in allowed:
            return (
                f"The policy on {code(pull.base_branch, 60)} does not make "
                f"{code(decision.rule.id, 60)} `overridable`, and only that policy counts."
            )
    return "Missing evidence and errors cannot be overridden."
