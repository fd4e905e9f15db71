"""Do what the event calls for, publish how it ended, and only then set the exit code."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from oloproof.action.artifacts import (
    FOLDER,
    TERMS_VERSION,
    Terms,
    attach_terms,
    leave_file,
    withdraw_shard,
)
from oloproof.action.commands import answer
from oloproof.action.event import (
    Activity,
    Answering,
    Gating,
    Recording,
    Relaying,
    choose_activity,
)
from oloproof.action.job import Inputs, Job, suite_name
from oloproof.action.publish import Outcome, Publisher, links
from oloproof.action.pull_request import gate, relay
from oloproof.action.record import record
from oloproof.console import show
from oloproof.engine.shards import Shard
from oloproof.github.client import GitHubClient, Workflow, add_summary, annotate, set_outputs
from oloproof.github.commits import Status
from oloproof.model.errors import ConfigError, ExitCode, RunInterruptedError
from oloproof.report.markdown import Framing
from oloproof.secrets import describe_error, register_environment

_CANCELLED = "The job was cancelled before anything was decided. Re-run it."
_FAILURE_TITLES: dict[type, str] = {
    Recording: "No baseline was stored",
    Answering: "The command did nothing",
}


def main() -> int:
    try:
        register_environment()
        workflow = Workflow.take_from(os.environ)
        inputs, bad_input = Inputs.take_from(os.environ)
        token = inputs.github_token.get_secret_value()
        if not token:
            raise ConfigError("`github-token` is empty. Leave it out to use the job's own token.")
        with temporary_store(workflow.workspace) as scratch:
            name = inputs.name or suite_name(inputs)
            job = Job(GitHubClient(workflow, token, scratch), inputs, name, scratch)
            outcome = _run_and_publish(job, bad_input)
            _tell_runner(job, outcome)
        return 0 if inputs.advisory else outcome.exit_code
    except (Exception, KeyboardInterrupt) as error:
        message, exit_code = describe_error(error)
        annotate("error", message)
        set_outputs({"gate": "BLOCK", "exit-code": str(exit_code)})
        return exit_code


def _run_and_publish(job: Job, bad_input: ConfigError | None) -> Outcome:
    activity = None
    try:
        activity = choose_activity(job.rest, job.inputs.deployment_environment)
        if bad_input:
            raise bad_input
        statuses = Publisher(job, activity).begin()
        outcome = _perform(job, activity, statuses)
    except (Exception, KeyboardInterrupt) as error:
        outcome = _failure(job, activity, error)
    try:
        published = Publisher(job, activity).finish(outcome)
    except KeyboardInterrupt:
        _hurry(job)
        published = Publisher(job, activity).finish(outcome)
    if published or outcome.exit_code in (ExitCode.CONFIGURATION, ExitCode.FAIL):
        return outcome
    title = "The commit status could not be set"
    return replace(outcome, exit_code=int(ExitCode.ERROR), gate="BLOCK", title=title)


def _perform(job: Job, activity: Activity, statuses: list[Status] | None) -> Outcome:
    if isinstance(activity, Relaying):
        return relay(job, activity)
    if isinstance(activity, Answering):
        return answer(job, activity)
    subject = job.load_subject(activity.sha)
    if isinstance(activity, Gating):
        return gate(job, activity, subject, statuses)
    return record(job, activity, subject)


def _failure(job: Job, activity: Activity | None, error: BaseException) -> Outcome:
    if isinstance(error, ConfigError) and not job.may_quote_cases():
        error = ConfigError(error.public)
    message, exit_code = describe_error(error)
    if isinstance(error, KeyboardInterrupt | RunInterruptedError):
        message = _CANCELLED
        _hurry(job)
    else:
        try:
            if isinstance(job.inputs.shard, Shard):
                withdraw_shard(job, job.inputs.shard)
            elif isinstance(activity, Gating):
                attach_terms(job, Terms(TERMS_VERSION, error=(message, exit_code)))
        except KeyboardInterrupt:
            _hurry(job)
    title = _FAILURE_TITLES.get(type(activity), "")
    framing = Framing(links=links(job), advisory=job.inputs.advisory, title=title)
    return Outcome.of_error(message, exit_code, framing)


def _hurry(job: Job) -> None:
    """Ignore further signals, so that the status that ends `pending` is still set."""
    job.rest.hurry()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _tell_runner(job: Job, outcome: Outcome) -> None:
    add_summary(outcome.markdown)
    leave_file(job, "comment.md", outcome.markdown.encode())
    set_outputs(
        {
            "gate": outcome.gate,
            "exit-code": str(outcome.exit_code),
            "baseline-sha": outcome.baseline_sha,
            "result-file": leave_file(job, "result.json", outcome.json.encode()),
        }
    )
    if not outcome.is_error:
        show(outcome.log)
    if outcome.exit_code:
        message = outcome.log if outcome.is_error else outcome.title
        annotate("warning" if job.inputs.advisory else "error", message)


@contextmanager
def temporary_store(workspace: Path) -> Iterator[Path]:
    """Yield a scratch folder and keep the store there, so a committed one supplies nothing."""
    os.chdir(workspace)
    started = time.time()
    try:
        with tempfile.TemporaryDirectory(prefix="oloproof-", ignore_cleanup_errors=True) as scratch:
            os.environ["OLOPROOF_STORE"] = str(Path(scratch, "store"))
            yield Path(scratch)
    finally:
        _hand_back_files(workspace, started - 1)


def _hand_back_files(workspace: Path, since: float) -> None:
    """Give new files to the workspace's owner. Root's break a self-hosted runner's checkout."""
    owner = workspace.stat()
    if sys.platform == "win32" or os.geteuid() != 0 or owner.st_uid == 0:
        return
    # A hosted runner is thrown away, so its workspace need not be searched for users' files.
    hosted = os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted"
    for folder, _, files in os.walk(workspace / FOLDER if hosted else workspace):
        for path in (Path(folder), *(Path(folder, name) for name in files)):
            with suppress(OSError):
                found = path.lstat()
                if found.st_uid == 0 and found.st_ctime >= since:
                    os.lchown(path, owner.st_uid, owner.st_gid)
