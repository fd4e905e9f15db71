"""Word how a job ended, and tell GitHub: in the status, the check run and the comment."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from oloproof.action.artifacts import BASELINE_FILE, RUN_FILE, Terms
from oloproof.action.event import Activity, Gating, Relaying
from oloproof.action.job import Job
from oloproof.console import tell
from oloproof.engine.shards import shard_outcome
from oloproof.gate.rule_kinds import compares
from oloproof.github.artifacts import run_facts, runs_on_same_files
from oloproof.github.client import DeniedError, GitHubError, Stamp, annotate
from oloproof.github.commits import Conclusion, Status, StatusState, add_check, set_status
from oloproof.github.pulls import StickyComment, read_pull
from oloproof.model.result import Decision, Result
from oloproof.model.run import Run
from oloproof.report.escape import code, plain, plain_lines, shorten
from oloproof.report.figures import PIPE_WIDTH, counted
from oloproof.report.json import SCHEMA, dumps, error_json, result_json, undecided_json
from oloproof.report.markdown import Framing, comment, error_cause, error_comment, headline
from oloproof.report.terminal import run_text

_MAX_COMMENT_BYTES = 63_000
"""GitHub takes 65,535. The rest is room for the marker, and for a note about a command."""
_ATTEMPTS_SHOWN = 5
_RERUN_IF_NEEDED = " If this comment is not updated then, re-run the job."
_SPENT = re.compile(r" \(attempt \d+\)$")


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
    spent_attempt: int = 0
    """The attempt's number, if its results blocked the commit and so the next is stricter."""

    @classmethod
    def of_result(cls, result: Result, framing: Framing, baseline_sha: str = "") -> Self:
        """`result` must already be within `egress`."""
        return cls(
            exit_code=result.exit_code,
            gate=result.gate,
            title=plain(headline(result, str, framing.advisory)),
            markdown=comment(result, framing, _MAX_COMMENT_BYTES),
            json=result_json(result),
            log=run_text(result, with_steps=False, width=PIPE_WIDTH),
            baseline_sha=baseline_sha,
            spent_attempt=result.run.options.attempt if _blocked_by_results(result) else 0,
        )

    @classmethod
    def of_shard(cls, piece: Run) -> Self:
        summary, exit_code = shard_outcome(piece)
        return cls(
            exit_code=int(exit_code),
            gate="BLOCK" if exit_code else "UNDECIDED",
            title=plain(summary),
            markdown=code(summary, 1000) + "\n",
            json=undecided_json(piece, exit_code),
            log=plain(summary),
        )

    @classmethod
    def without_run(cls, gate: str, title: str, *paragraphs: str, baseline_sha: str = "") -> Self:
        """A job that had nothing to run. `title` is plain text, and `paragraphs` are Markdown."""
        document = {"schema": SCHEMA, "gate": gate, "exit_code": 0, "skipped": title}
        markdown = "\n\n".join([f"### {title}", *paragraphs]) + "\n"
        return cls(0, gate, title, markdown, dumps(document), f"{title}.", baseline_sha)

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


def _blocked_by_results(result: Result) -> bool:
    """Whether a re-run could pass by luck alone, as it cannot after an outage or for a review."""
    return not result.run.outage and any(
        decision.effect == "block"
        and decision.state != "MANUAL_REVIEW"
        and decision.reason not in ("no_baseline", "baseline_outdated")
        and not _has_too_few_cases(decision, result)
        for decision in result.decisions
    )


def _has_too_few_cases(decision: Decision, result: Result) -> bool:
    """Whether a rule is unsettled although every call passed, so that no run could do better."""
    rule, level = decision.rule, result.metrics[decision.rule.metric]
    is_perfect = level.passed == level.observed and level.estimate == 1 and not level.missing
    wants_passes = not rule.lower_is_better and rule.kind != "equivalence"
    return decision.reason.startswith("interval_overlaps") and is_perfect and wants_passes


def unaffected(job: Job, stamp: Stamp, *notes: str) -> Outcome:
    said = (
        f"Candidate {code(stamp.sha[:7])} touches nothing in the suite's `paths`, and none of its "
        "own files, so the system was not called."
    )
    footer = f"<sub>{' · '.join(['Oloproof', code(job.name), *links(job, stamp.run_id)])}</sub>"
    title = "OK to merge: this change cannot affect the system"
    return Outcome.without_run("ALLOW", title, said, *notes, footer)


def frame(job: Job, result: Result, terms: Terms, stamp: Stamp, link: str | None) -> Framing:
    """Word what only the Action knows. `link` leads to the artifact, if it was uploaded."""
    branch, sha = code(terms.base_branch, 60), stamp.sha
    notes = []
    if not (result.baseline or result.run.options.baseline_required):
        notes.append("This pull request installs the suite, so there is no baseline yet.")
    if terms.live_cases:
        cases = counted(terms.live_cases, "case")
        notes.append(f"The baseline of {cases} that had none was run at `baseline-url`.")
    if terms.earlier:
        notes.append(_earlier_attempts_note(job, terms.earlier))
    get_baseline = (
        f"Record a baseline: run this workflow on {branch}, by a push or `workflow_dispatch`, "
        "then update this branch or re-run the job."
    )
    if not result.run.imported:
        get_baseline += " Or set `baseline-url`."
    add_cases = (
        f"A case is compared only if {branch} has run it. Set `baseline-url`, so that added cases "
        f"are run there, or push them to {branch} first: a pull request that only adds them "
        "meets this same rule."
    )
    return Framing(
        before=branch,
        after="This PR",
        compared=f"Candidate {code(sha[:7])}{_against(terms, branch) if result.baseline else ''}",
        notes=tuple(notes),
        accept=(
            "If this is meant, someone with write access comments "
            f"{code(f'/oloproof accept {sha}')}.{_RERUN_IF_NEEDED}"
        ),
        override=(
            "If this is a known trade-off, someone with write access comments "
            f"{code(f'/oloproof override {sha} <reason>')}.{_RERUN_IF_NEEDED}"
        ),
        get_baseline=get_baseline,
        add_cases="They are run at `baseline-url` too." if terms.has_baseline_url else add_cases,
        reproduce=_reproduce(job, result, stamp.run_id) if link else "",
        links=links(job, stamp.run_id, link),
        advisory=job.inputs.advisory,
    )


def _earlier_attempts_note(job: Job, earlier: tuple[Status, ...]) -> str:
    lines = [f"{counted(len(earlier), 'earlier attempt')} on these files, oldest first:"]
    if len(earlier) > _ATTEMPTS_SHOWN:
        lines.append("- …")
    for status in earlier[-_ATTEMPTS_SHOWN:]:
        url = job.rest.workflow.attempt_url(status.stamp)
        lines.append(f"- {code(status.description, 140)} ([job log]({url}))")
    return "\n".join(lines)


def links(job: Job, run_id: int | None = None, report: str | None = None) -> tuple[str, ...]:
    log = f"[job log]({job.rest.workflow.run_url(run_id)})"
    return (f"[full report]({report})", log) if report else (log,)


def _against(terms: Terms, branch: str) -> str:
    if not terms.baseline_sha:
        return " against the live baseline at `baseline-url`"
    base = "this PR's base"
    where = f"{counted(terms.distance, 'commit')} before {base}" if terms.distance else base
    return f" against {branch} at {code(terms.baseline_sha[:7])} ({where})"


def _reproduce(job: Job, result: Result, run_id: int) -> str:
    """The shell commands that reach the same decision from the artifact."""
    if not result.baseline and any(map(compares, result.run.policy.rules)):
        return ""
    folder = f"oloproof-{run_id}"
    command = ["oloproof", "gate", f"{folder}/{RUN_FILE}"]
    if result.baseline:
        command = ["oloproof", "compare", f"{folder}/{RUN_FILE}", f"{folder}/{BASELINE_FILE}"]
    if (config := job.path_in_repository(job.inputs.config)) not in (None, "oloproof.yaml"):
        command += ["--config", str(config)]
    download = ["gh", "run", "download", str(run_id), "-n", job.artifact("run"), "-D", folder]
    return f"{shlex.join(download)}\n{shlex.join(command)}"


def earlier_attempts(
    job: Job, stamp: Stamp, statuses: list[Status] | None
) -> tuple[tuple[Status, ...], int]:
    """Return the verdicts of other attempts on the same files, and how many attempts are spent.

    The commits' statuses tell, since nobody can delete them. `statuses` are this commit's. A job
    that sets none, such as a fork's, has None, and then every earlier run and re-run of the
    workflow is taken as spent.
    """
    own = job.rest.workflow
    branch = own.get("pull_request.head.ref") or run_facts(job.rest, own.run_id).branch
    runs = runs_on_same_files(job.rest, stamp.sha, branch)
    if statuses is None:
        alike = [run for run in runs if (run.path, run.event) == (own.path, own.event)]
        return (), stamp.attempt - 1 + sum(run.attempts for run in alike if run.id != own.run_id)
    for sha in dict.fromkeys(run.sha for run in runs if run.sha != stamp.sha):
        statuses = statuses + job.statuses(sha)
    latest = {status.stamp: status for status in reversed(statuses) if status.stamp != stamp}
    spent = {status.stamp for status in statuses if _SPENT.search(status.description)}
    spent |= {status.stamp for status in latest.values() if status.state == "pending"}
    verdicts = (status for status in latest.values() if status.state in ("success", "failure"))
    return tuple(verdicts), len(spent - {stamp})


class Publisher:
    """Sets the status and the check run of a gated commit, and comments on its pull request.

    A push marks no commit, because that may be some pull request's head and would pass its gate.
    """

    def __init__(self, job: Job, activity: Activity | None, stamp: Stamp | None = None) -> None:
        """`stamp` is the attempt that the verdict rests on, if that is not this job's."""
        self._job, self._rest = job, job.rest
        self._stamp = stamp or Stamp(job.rest.workflow.run_id, job.rest.workflow.attempt, "")
        self._marks, self._number = False, None
        if isinstance(activity, Relaying):
            self._stamp, self._number = activity.stamp, activity.number
        elif isinstance(activity, Gating) and job.inputs.shard in (None, "merge"):
            self._stamp, self._marks = self._stamp._replace(sha=activity.sha), True
            self._number = None if activity.queued_on else activity.number

    def begin(self) -> list[Status] | None:
        """Withdraw an earlier run's verdict on this commit, and return its statuses until now.

        Return None if the status is not this job's to set, or cannot be. `finish` reports that.
        """
        statuses = None
        if not self._marks:
            return None
        with suppress(GitHubError):
            statuses = self._job.statuses(self._stamp.sha)
        if self._stamp.attempt == 1 and statuses and statuses[0].stamp.run_id > self._stamp.run_id:
            return statuses  # A newer run has begun.
        try:
            self._set_status("pending", "Running the suite")
        except GitHubError:
            return None
        return statuses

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
        ending = f" (attempt {outcome.spent_attempt})" if outcome.spent_attempt else ""
        with _warning_on_failure() as failures:
            self._set_status(state, shorten(outcome.title, 140 - len(ending)) + ending)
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
