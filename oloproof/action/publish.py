"""Tell GitHub how a job is going, and how it ended."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from oloproof.action.event import Activity, Gating, Relaying
from oloproof.action.job import Job
from oloproof.console import tell
from oloproof.github.client import DeniedError, GitHubError
from oloproof.github.commits import Conclusion, StatusState, add_check, set_status, status_run
from oloproof.github.pulls import Stamp, StickyComment, head_of
from oloproof.github.workflow import annotate
from oloproof.model.result import Result
from oloproof.report.escape import plain, plain_lines
from oloproof.report.json import error_json, result_json
from oloproof.report.markdown import Framing, comment, error_cause, error_comment, headline
from oloproof.report.terminal import run_text


@dataclass(frozen=True)
class Outcome:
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
    """A push marks no commit: it may be some pull request's head, and would pass its gate."""

    def __init__(self, job: Job, activity: Activity | None) -> None:
        self._job, self._rest, self._activity = job, job.rest, activity
        self._decides = job.inputs.shard in (None, "merge")
        self._marked = activity.sha if isinstance(activity, Gating) and self._decides else None
        self._name = plain(job.name)

    def begin(self) -> None:
        """Withdraws an earlier run's verdict on this commit. `finish` reports any trouble."""
        if self._rest.workflow.attempt == 1 and self._marked_by_newer_run():
            return
        with suppress(GitHubError):
            self._set_status("pending", "Running the suite")

    def finish(self, outcome: Outcome) -> bool:
        """False if GitHub failed so that the status may not tell the truth."""
        if self._rest.hurried:
            marked = self._mark(outcome)
            self._comment(outcome.markdown)
            return marked
        if not self._comment(outcome.markdown) and self._marked_by_newer_run():
            return True
        return self._mark(outcome)

    def _mark(self, outcome: Outcome) -> bool:
        blocks = outcome.exit_code and not self._job.inputs.advisory
        state: StatusState = "error" if outcome.is_error else "failure"
        with _warning_on_failure() as failures:
            self._set_status(state if blocks else "success", outcome.title)
        if self._marked:
            conclusion: Conclusion = "success" if outcome.gate in ("ALLOW", "WARN") else "neutral"
            with _warning_on_failure():
                # Named apart from the status: GitHub would require both if they shared a name.
                add_check(
                    self._rest,
                    self._marked,
                    f"Oloproof: {self._name}",
                    "failure" if blocks else conclusion,
                    outcome.title,
                    outcome.markdown,
                )
        return all(isinstance(error, DeniedError) for error in failures)

    def _marked_by_newer_run(self) -> bool:
        with suppress(GitHubError):
            latest = self._marked and status_run(self._rest, self._marked, f"oloproof/{self._name}")
            return (latest or 0) > self._rest.workflow.run_id
        return False

    def _set_status(self, state: StatusState, description: str) -> None:
        if self._marked:
            set_status(self._rest, self._marked, f"oloproof/{self._name}", state, description)

    def _comment(self, markdown: str) -> bool:
        """Whether it was written, which shows that no newer run has spoken."""
        activity, workflow = self._activity, self._rest.workflow
        if not (self._job.inputs.comment and self._decides):
            return False
        if isinstance(activity, Relaying):
            number, stamp = activity.number, Stamp(activity.run_id, activity.attempt, activity.sha)
        elif isinstance(activity, Gating) and activity.number and not activity.queued_on:
            number, stamp = activity.number, Stamp(workflow.run_id, workflow.attempt, activity.sha)
        else:
            return False

        def moved_on() -> bool:
            with suppress(GitHubError):
                return head_of(self._rest, number) != stamp.sha
            return False

        with _warning_on_failure():
            if StickyComment(self._rest, number, self._job.name, stamp).write(markdown, moved_on):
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
