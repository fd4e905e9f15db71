"""Tell GitHub how a job is going, and how it ended."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from oloproof.action.event import Activity, Gating, Relaying
from oloproof.action.job import Job
from oloproof.console import tell
from oloproof.github.client import DeniedError, GitHubError
from oloproof.github.commits import Conclusion, StatusState, add_check, set_status
from oloproof.github.pulls import StickyComment, read_pull
from oloproof.github.workflow import Stamp, annotate
from oloproof.model.result import Result
from oloproof.report.escape import plain, plain_lines
from oloproof.report.json import error_json, result_json
from oloproof.report.markdown import Framing, comment, error_cause, error_comment, headline
from oloproof.report.terminal import run_text


@dataclass(frozen=True)
class Outcome:
    """How a job ended, in each form that is published."""

    exit_code: int
    gate: str
    title: str
    markdown: str
    json: str
    log: str
    baseline_sha: str = ""
    is_error: bool = False

    @classmethod
    def of_result(cls, result: Result, framing: Framing, baseline_sha: str = "") -> Self:
        """`result` must already be within `egress`."""
        return cls(
            exit_code=result.exit_code,
            gate=result.gate,
            title=plain(headline(result, str, framing.advisory)),
            markdown=comment(result, framing),
            json=result_json(result),
            log=run_text(result, with_steps=False),
            baseline_sha=baseline_sha,
        )

    @classmethod
    def of_error(cls, message: str, exit_code: int, framing: Framing) -> Self:
        return cls(
            exit_code=exit_code,
            gate="BLOCK",
            title=plain(f"Nothing was decided: {error_cause(exit_code)}"),
            markdown=error_comment(message, exit_code, framing),
            json=error_json(message, exit_code),
            log=plain_lines(message),
            is_error=True,
        )


class Publisher:
    """Sets the status and the check run of a gated commit, and comments on its pull request.

    A push marks no commit, because that may be some pull request's head and would pass its gate.
    """

    def __init__(self, job: Job, activity: Activity | None) -> None:
        self._job, self._rest = job, job.rest
        self._stamp = Stamp(job.rest.workflow.run_id, job.rest.workflow.attempt, "")
        self._marks, self._number = False, None
        if isinstance(activity, Relaying):
            self._stamp, self._number = activity.stamp, activity.number
        elif isinstance(activity, Gating) and job.inputs.shard in (None, "merge"):
            self._stamp, self._marks = self._stamp._replace(sha=activity.sha), True
            self._number = None if activity.queued_on else activity.number

    def begin(self) -> None:
        """Withdraw an earlier run's verdict on this commit. `finish` reports any trouble."""
        if self._marks and not (self._stamp.attempt == 1 and self._marked_by_newer_run()):
            with suppress(GitHubError):
                self._set_status("pending", "Running the suite")

    def finish(self, outcome: Outcome) -> bool:
        """Publish the outcome. Return False if GitHub failed, so that the status may be wrong."""
        if self._rest.hurried:
            marked = self._mark(outcome)
            self._comment(outcome.markdown)
            return marked
        # A comment that was written shows that there is no newer run, and so saves a request.
        if not self._comment(outcome.markdown) and self._marked_by_newer_run():
            return True
        return self._mark(outcome)

    def _mark(self, outcome: Outcome) -> bool:
        if not self._marks:
            return True
        state: StatusState = "success"
        conclusion: Conclusion = "success" if outcome.gate in ("ALLOW", "WARN") else "neutral"
        if outcome.exit_code and not self._job.inputs.advisory:
            state, conclusion = "error" if outcome.is_error else "failure", "failure"
        with _warning_on_failure() as failures:
            self._set_status(state, outcome.title)
        with _warning_on_failure():
            # It is named apart from the status, since GitHub would require both of one name.
            name, sha = f"Oloproof: {plain(self._job.name)}", self._stamp.sha
            add_check(self._rest, sha, name, conclusion, outcome.title, outcome.markdown)
        return all(isinstance(error, DeniedError) for error in failures)

    def _marked_by_newer_run(self) -> bool:
        if self._marks:
            with suppress(GitHubError):
                for latest in self._job.statuses(self._stamp.sha)[:1]:
                    return latest.stamp.run_id > self._stamp.run_id
        return False

    def _set_status(self, state: StatusState, description: str) -> None:
        set_status(self._rest, self._stamp, self._job.status_context, state, description)

    def _comment(self, markdown: str) -> bool:
        """Write the comment, and return whether it was written."""
        number = self._number
        if not (number and self._job.inputs.comment):
            return False

        def moved_on() -> bool:
            with suppress(GitHubError):
                return read_pull(self._rest, number).head_sha != self._stamp.sha
            return False

        with _warning_on_failure():
            sticky = StickyComment(self._rest, number, self._job.name, self._stamp)
            if sticky.write(markdown, moved_on):
                return True
            tell("The comment is left to a newer run.")
        return False


@contextmanager
def _warning_on_failure() -> Iterator[list[GitHubError]]:
    failures: list[GitHubError] = []
    try:
        yield failures
    except GitHubError as error:
        failures.append(error)
        annotate("warning", str(error))
