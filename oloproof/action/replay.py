"""Decide again on the run that an earlier job stored: for a comment's command, or for a fork.

Nothing here calls the system or runs code from the pull request, and none of an artifact's text
is posted as Markdown.
"""

import dataclasses

from oloproof.action.approvals import Command, parse_command, with_approvals
from oloproof.action.artifacts import StoredGate, leave_report
from oloproof.action.event import Answering, Gating, Relaying
from oloproof.action.job import Job, polls
from oloproof.action.publish import Outcome, Publisher
from oloproof.action.pull_request import frame, links, unaffected
from oloproof.engine.comparison import compare_runs
from oloproof.github.client import GitHubError
from oloproof.github.commits import Status
from oloproof.github.pulls import Pull, StickyComment, can_write, read_pull
from oloproof.github.workflow import Stamp, annotate
from oloproof.model.errors import ExitCode
from oloproof.model.result import Result
from oloproof.report.escape import code
from oloproof.report.markdown import Framing

_CAUTION = "These figures were uploaded by the pull request's own run, which its author controls."
_RERUN = "Re-run the job that gates this pull request, which will read the command."
_MAX_WAIT_S = 60


def relay(job: Job, relaying: Relaying) -> Outcome:
    """Draw a fork's comment from the figures that its run uploaded."""
    run_id = relaying.stamp.run_id
    framing = Framing(links=links(job, run_id), advisory=job.inputs.advisory)
    if relaying.cancelled:
        framing = dataclasses.replace(framing, title="The run was cancelled")
        return Outcome.of_error("Re-run it to get a verdict.", ExitCode.ERROR, framing)
    if (stored := StoredGate.of_run(job, run_id)) is None:
        name = job.artifact("run")
        raise GitHubError(f"Run {run_id} uploaded no {name}. See its log, and check `name`.")
    if stored.terms.error:
        message, exit_code = stored.terms.error
        return Outcome.of_error(message, exit_code if exit_code in (2, 3) else 5, framing)
    if stored.terms.unaffected:
        return unaffected(job, relaying.stamp, _CAUTION)
    run, baseline = stored.runs()
    result = compare_runs(run, baseline, options=run.options)
    framing = frame(job, result, stored.terms, relaying.stamp, stored.link)
    return Outcome.of_result(result, dataclasses.replace(framing, notes=(*framing.notes, _CAUTION)))


class _RefusedError(Exception):
    """The command does nothing. The message says why, in Markdown."""


def answer(job: Job, answering: Answering) -> Outcome:
    """Carry out `/oloproof accept` or `/oloproof override`, or say why it does nothing."""
    # The status that is being changed was not advisory, or it would be green already.
    job = dataclasses.replace(job, inputs=job.inputs.model_copy(update={"advisory": False}))
    if not (answering.number and answering.text.lstrip().lower().startswith("/oloproof")):
        return Outcome.without_run("UNDECIDED", "The comment is not a command")
    try:
        return _carry_out(job, read_pull(job.rest, answering.number), answering)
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
    if not Publisher(job, Gating(head, pull.base_branch, pull.number), status.stamp).finish(
        outcome
    ):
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
    if {decision.rule.id: decision.state for decision in result.decisions} != stored.terms.states:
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
