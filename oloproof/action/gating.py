"""On a pull request: run the candidate, and decide it against its base."""

import dataclasses

from msgspec.structs import replace

from oloproof.action import sharding
from oloproof.action.acceptance import accepted_by
from oloproof.action.activity import Gating
from oloproof.action.bundle import Terms, attach
from oloproof.action.candidate import aim
from oloproof.action.framing import frame
from oloproof.action.job import Job, JobLog
from oloproof.action.outcome import Outcome
from oloproof.action.standard import Standard, find_standard
from oloproof.engine.evaluating import run_live_baseline
from oloproof.engine.options import RunOptions
from oloproof.engine.running import aligned, run_suite
from oloproof.gate.changes import swapped_input_files
from oloproof.gate.kinds import compares
from oloproof.github.pulls import head_of
from oloproof.model.errors import ConfigError
from oloproof.model.run import LATENCY, Alignment, Change, Run
from oloproof.privacy.content import restrict_result
from oloproof.suite.suite import Suite


def gate(job: Job, gating: Gating, suite: Suite) -> Outcome:
    if not suite.outline.policy.rules:
        raise ConfigError(
            f"There is no policy, so nothing can be decided. Put release.yaml or compare.yaml "
            f"beside {job.inputs.config}; `oloproof init --ci github` writes a starter."
        )
    standard, shard = find_standard(job, gating, suite), job.inputs.shard
    stored = standard.baseline
    options = RunOptions(
        baseline=stored.run if stored else None,
        wait_s=job.inputs.wait_timeout,
        observer=JobLog(standard.egress),
    )
    candidate = suite if shard == "merge" else aim(job, suite, gating.sha, standard.built_from)
    if shard and shard != "merge":
        piece = run_suite(candidate, dataclasses.replace(options, shard=shard))
        return sharding.hand_in(job, piece, standard.egress)
    changes = standard.changes
    if live := _live_baseline(job, suite, candidate, standard, options):
        options = dataclasses.replace(options, baseline=live)
        stored, changes = None, standard.changes_beside_live_run(suite)
    run = _candidate_run(job, candidate, options, changes)

    terms = Terms(
        version=1,
        base_branch=gating.base_branch,
        baseline_sha=stored.sha if stored else "",
        distance=stored.distance if stored else 0,
        installs=standard.installs and not live,
        review_changes=job.inputs.suite_changes == "review",
    )
    result = terms.decide(run, suite.outline.policy, options.baseline)
    needs_review = any(decision.state == "MANUAL_REVIEW" for decision in result.decisions)
    if needs_review and (person := accepted_by(job.rest, gating)):
        terms = replace(terms, accepted_by=person)
        result = terms.decide(run, suite.outline.policy, options.baseline)
    result = restrict_result(result, standard.egress)
    # In a queue, what a person accepts is the pull request's own head.
    queued = gating.queued_on and needs_review and gating.number
    sha = head_of(job.rest, queued) if queued else gating.sha
    framing = frame(job, result, terms, sha, job.rest.workflow.run_id, attach(job, result, terms))
    return Outcome.of_result(result, framing, terms.baseline_sha)


def _live_baseline(
    job: Job, suite: Suite, candidate: Suite, standard: Standard, options: RunOptions
) -> Run | None:
    url, outline = job.inputs.baseline_url, suite.outline
    timed = {metric.id for metric in outline.metrics if metric.source == LATENCY}
    compared = {rule.metric for rule in outline.policy.rules if compares(rule)}
    if not url or (standard.baseline and not timed & compared):
        return None
    return run_live_baseline(suite, url, None if job.inputs.shard else candidate, options)


def _candidate_run(
    job: Job, candidate: Suite, options: RunOptions, changes: tuple[Change, ...] | None
) -> Run:
    baseline = options.baseline
    if job.inputs.shard == "merge":
        run = sharding.collect(job, candidate)
        run = aligned(run, baseline, candidate, options.observer) if baseline else run
    else:
        run = run_suite(candidate, options)
    if changes is None:
        return run
    changes += tuple(swapped_input_files(baseline, run) if baseline else ())
    alignment = run.alignment or Alignment(baseline.id if baseline else None)
    return replace(run, alignment=replace(alignment, changes=changes))
