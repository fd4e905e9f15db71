"""Do what the event calls for, publish how it ended, and only then set the exit code."""

import os
import signal
from dataclasses import replace
from pathlib import Path

from oloproof.action.activity import Activity, Gating, Recording, Relaying, choose_activity
from oloproof.action.bundle import attach_error
from oloproof.action.candidate import check_url_input
from oloproof.action.framing import links
from oloproof.action.gating import gate
from oloproof.action.inputs import Inputs
from oloproof.action.job import Job, suite_name
from oloproof.action.machine import borrowed, install_requirements
from oloproof.action.outcome import Outcome
from oloproof.action.publishing import Publisher
from oloproof.action.recording import record
from oloproof.action.relaying import relay
from oloproof.action.results import leave_file
from oloproof.action.sharding import withdraw
from oloproof.console import show, take_over_process
from oloproof.engine.shards import Shard
from oloproof.github.rest import Rest
from oloproof.github.workflow import Workflow, add_summary, annotate, set_outputs
from oloproof.model.errors import ConfigError, ExitCode, RunInterruptedError
from oloproof.privacy.crashes import describe_error
from oloproof.privacy.secrets import register_environment
from oloproof.report.comment import Framing
from oloproof.suite.suite import load_suite

_CANCELLED = "The job was cancelled before anything was decided. Re-run it."


def main() -> int:
    take_over_process()
    try:
        register_environment()
        workflow = Workflow.take_from(os.environ)
        inputs, bad_input = Inputs.take_from(os.environ)
        token = inputs.github_token.get_secret_value()
        if not token:
            raise ConfigError("`github-token` is empty. Leave it out to use the job's own token.")
        with borrowed(workflow.workspace) as scratch:
            job = Job(Rest(workflow, token), inputs, inputs.name or suite_name(inputs.config))
            outcome = _run_and_publish(job, bad_input, scratch)
            _tell_runner(job, outcome)
        return 0 if inputs.advisory else outcome.exit_code
    except (Exception, KeyboardInterrupt) as error:
        message, exit_code = describe_error(error)
        annotate("error", message)
        set_outputs({"gate": "BLOCK", "exit-code": str(exit_code)})
        return exit_code


def _run_and_publish(job: Job, bad_input: ConfigError | None, scratch: Path) -> Outcome:
    activity = None
    try:
        activity = choose_activity(job.rest, job.inputs.deployment_environment)
        if bad_input:
            raise bad_input
        Publisher(job, activity).begin()
        outcome = _perform(job, activity, scratch)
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


def _perform(job: Job, activity: Activity, scratch: Path) -> Outcome:
    if isinstance(activity, Relaying):
        return relay(job, activity)
    check_url_input(job)
    suite = load_suite(job.inputs.config, job.inputs.policy)
    if job.inputs.requirements:
        install_requirements(job.inputs.requirements, scratch)
    return (
        gate(job, activity, suite) if isinstance(activity, Gating) else record(job, activity, suite)
    )


def _failure(job: Job, activity: Activity | None, error: BaseException) -> Outcome:
    message, exit_code = describe_error(error)
    if isinstance(error, KeyboardInterrupt | RunInterruptedError):
        message = _CANCELLED
        _hurry(job)
    else:
        try:
            if isinstance(job.inputs.shard, Shard):
                withdraw(job, job.inputs.shard)
            elif isinstance(activity, Gating):
                attach_error(job, message, exit_code)
        except KeyboardInterrupt:
            _hurry(job)
    title = "No baseline was stored" if isinstance(activity, Recording) else ""
    framing = Framing(links=links(job), advisory=job.inputs.advisory, title=title)
    return Outcome.of_error(message, exit_code, framing)


def _hurry(job: Job) -> None:
    """The runner's second signal must not cut short the status that ends `pending`."""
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
