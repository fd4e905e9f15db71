"""Gate a pull request, or relay the comment of a fork's run."""

import dataclasses
import re
import shlex

from msgspec.structs import replace

from oloproof.action.artifacts import (
    BASELINE_FILE,
    RUN_FILE,
    TERMS_VERSION,
    StoredGate,
    Terms,
    attach,
    merge_shards,
    store_baseline,
    store_shard,
)
from oloproof.action.base_suite import ComparisonBase, find_comparison_base
from oloproof.action.event import Gating, Relaying, aim
from oloproof.action.job import Job, JobLog
from oloproof.action.publish import Outcome
from oloproof.egress import restrict_result
from oloproof.engine.comparison import compare_runs, run_live_baseline, unfit_as_baseline
from oloproof.engine.runner import RunOptions, run_suite
from oloproof.engine.shards import Shard
from oloproof.gate.rule_kinds import compares
from oloproof.github.client import DeniedError, GitHubClient, GitHubError
from oloproof.github.pulls import can_write, read_comments, read_pull
from oloproof.github.workflow import Stamp, annotate
from oloproof.model.errors import ConfigError, ExitCode
from oloproof.model.policy import GateOptions
from oloproof.model.result import Result
from oloproof.model.run import LATENCY, Run
from oloproof.report.escape import code
from oloproof.report.figures import counted
from oloproof.report.markdown import Framing
from oloproof.suite.suite import Suite

# A command must open its comment, so that quoting or discussing it does not give it.
_COMMAND = re.compile(r"\s*/oloproof[ \t]+accept[ \t]+([0-9a-f]{7,64})\b", re.IGNORECASE)
_MAX_PEOPLE = 20
_CAUTION = "These figures were uploaded by the pull request's own run, which its author controls."


def gate(job: Job, gating: Gating, suite: Suite) -> Outcome:
    if not suite.outline.policy.rules:
        raise ConfigError(
            f"There is no policy, so nothing can be decided. Put release.yaml or compare.yaml "
            f"beside {job.inputs.config}; `oloproof init --ci github` writes a starter."
        )
    base, shard = find_comparison_base(job, gating, suite), job.inputs.shard
    stored = base.baseline
    options = RunOptions(
        baseline=stored.run if stored else None,
        whole=gating.records,
        wait_s=job.inputs.wait_timeout,
        gate=GateOptions(not base.installs, review_changes=job.inputs.suite_changes == "review"),
        observer=JobLog(base.egress),
    )
    if merged := merge_shards(job, suite) if shard == "merge" else None:
        called = merged.system.target if suite.config.system.http else None
        candidate = suite.aimed_at(called, merged.system.version)
    else:
        candidate = aim(job, suite, gating.sha, base.built_from)
    if isinstance(shard, Shard):
        piece = run_suite(candidate, dataclasses.replace(options, shard=shard))
        return store_shard(job, piece, base.egress)
    if live := _live_baseline(job, suite, candidate, base, options):
        options, stored = dataclasses.replace(options, baseline=live), None
    run = merged or run_suite(candidate, options)
    result = compare_runs(
        run,
        options.baseline,
        options=options.gate,
        suite=suite,
        base_suite=base.definition or (stored.run if stored else suite.outline),
        other_changes=base.other_changes,
        observer=options.observer,
    )
    head = gating.sha
    if gating.number and any(decision.state == "MANUAL_REVIEW" for decision in result.decisions):
        if gating.queued_on:  # What a person accepts is the pull request's own head.
            head = read_pull(job.rest, gating.number).head_sha
        if person := accepted_by(job.rest, gating.number, head):
            accepted = replace(options.gate, accepted_by=person)
            result = compare_runs(result.run, options.baseline, options=accepted)
    result = restrict_result(result, base.egress)
    if gating.records and not unfit_as_baseline(run):
        store_baseline(job, result.run)
    terms = Terms(TERMS_VERSION, gating.base_branch)
    if stored:
        terms = replace(terms, baseline_sha=stored.sha, distance=stored.distance)
    stamp = Stamp(job.rest.workflow.run_id, job.rest.workflow.attempt, head)
    framing = frame(job, result, terms, stamp, attach(job, result, terms))
    return Outcome.of_result(result, framing, terms.baseline_sha)


def _live_baseline(
    job: Job, suite: Suite, candidate: Suite, base: ComparisonBase, options: RunOptions
) -> Run | None:
    """Run the baseline at `baseline-url`, if none is stored or a rule compares latency."""
    url, outline = job.inputs.baseline_url, suite.outline
    timed = {metric.id for metric in outline.metrics if metric.source == LATENCY}
    compared = {rule.metric for rule in outline.policy.rules if compares(rule)}
    if not url or (base.baseline and not timed & compared):
        return None
    system = base.source.suite.config.system if base.source.suite else None
    return run_live_baseline(suite, url, candidate, options, system)


def accepted_by(rest: GitHubClient, number: int, head: str) -> str | None:
    """The latest person with write access whose comment accepts the commit."""
    try:
        people = {
            author: None
            for author, text in reversed(read_comments(rest, number))
            if (command := _COMMAND.match(text)) and head.startswith(command[1].lower())
        }
        return next((name for name in list(people)[:_MAX_PEOPLE] if can_write(rest, name)), None)
    except DeniedError as error:
        annotate("warning", str(error))
        return None


def relay(job: Job, relaying: Relaying) -> Outcome:
    """Draw the comment again from the figures that a fork's run uploaded.

    Nothing in the artifact is run, and none of its text is posted as Markdown.
    """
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
    run, baseline = stored.runs()
    result = compare_runs(run, baseline, options=run.options)
    framing = frame(job, result, stored.terms, relaying.stamp, stored.link)
    return Outcome.of_result(result, dataclasses.replace(framing, notes=(*framing.notes, _CAUTION)))


def frame(job: Job, result: Result, terms: Terms, stamp: Stamp, link: str | None) -> Framing:
    """Word what only the Action knows. `link` leads to the artifact, if it was uploaded."""
    branch, sha = code(terms.base_branch, 60), stamp.sha
    notes = []
    if not (result.baseline or result.run.options.baseline_required):
        notes.append("This pull request installs the suite, so there is no baseline yet.")
    return Framing(
        before=branch,
        after="This PR",
        compared=f"Candidate {code(sha[:7])}{_against(terms, branch) if result.baseline else ''}",
        notes=tuple(notes),
        accept=(
            "If this is meant, someone with write access comments "
            f"{code(f'/oloproof accept {sha}')} and re-runs the job."
        ),
        get_baseline=(
            f"Record a baseline: run this workflow on {branch}, by a push or `workflow_dispatch`, "
            "then update this branch or re-run the job. Or set `baseline-url`."
        ),
        reproduce=_reproduce(job, result, stamp.run_id) if link else "",
        links=links(job, stamp.run_id, link),
        advisory=job.inputs.advisory,
    )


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
    folder, workspace = f"oloproof-{run_id}", job.rest.workflow.workspace
    command = ["oloproof", "gate", f"{folder}/{RUN_FILE}"]
    if result.baseline:
        command = ["oloproof", "compare", f"{folder}/{RUN_FILE}", f"{folder}/{BASELINE_FILE}"]
    if (config := job.inputs.config).is_relative_to(workspace):
        config = config.relative_to(workspace)
    if config.as_posix() != "oloproof.yaml":
        command += ["--config", config.as_posix()]
    download = ["gh", "run", "download", str(run_id), "-n", job.artifact("run"), "-D", folder]
    return f"{shlex.join(download)}\n{shlex.join(command)}"
