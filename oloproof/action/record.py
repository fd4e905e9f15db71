"""Record the baseline of a commit on a base branch."""

from dataclasses import replace

from oloproof.action.artifacts import leave_report, merge_shards, store_baseline, store_shard
from oloproof.action.event import Recording, aim
from oloproof.action.job import Job, JobLog
from oloproof.action.publish import Outcome
from oloproof.egress import restrict_result
from oloproof.engine.comparison import compare_runs, unfit_as_baseline
from oloproof.engine.runner import RunOptions, run_suite
from oloproof.model.errors import ExitCode
from oloproof.report.escape import code, plain
from oloproof.report.markdown import Framing
from oloproof.suite.suite import Suite


def record(job: Job, recording: Recording, suite: Suite) -> Outcome:
    """Run the suite and store the run, even if it fails a rule: a fix is compared with it."""
    egress, shard = job.egress(suite.outline), job.inputs.shard
    if shard == "merge":
        run = merge_shards(job, suite)
    else:
        options = RunOptions(
            whole=True, shard=shard, wait_s=job.inputs.wait_timeout, observer=JobLog(egress)
        )
        run = run_suite(aim(job, suite, recording.sha, recording.sha), options)
        if shard:
            return store_shard(job, run, egress)
    result = restrict_result(compare_runs(run, None), egress)
    leave_report(job, result)
    if problem := unfit_as_baseline(run):
        title, exit_code = "No baseline was stored", ExitCode.INSUFFICIENT_EVIDENCE
        note = f"The run cannot be a baseline: {code(problem, 500)}."
    else:
        store_baseline(job, result.run)
        title, exit_code, note = "Baseline stored", ExitCode.ALLOW, "No rule blocks a push."
    branch = code(recording.branch)
    compared = f"{branch} at {code(recording.sha[:7])}"
    framing = Framing(after=branch, compared=compared, title=title, notes=(note,))
    outcome = Outcome.of_result(result, framing, "" if problem else recording.sha)
    log = f"{outcome.log}\n{title}. {plain(note)}"
    return replace(outcome, exit_code=int(exit_code), title=title, log=log)
