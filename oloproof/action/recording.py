"""On a branch: run the suite whole, and store it as that commit's baseline."""

from dataclasses import replace

from oloproof.action import sharding
from oloproof.action.activity import Recording
from oloproof.action.baselines import unfit_as_baseline
from oloproof.action.candidate import aim
from oloproof.action.job import RUN_FILE, Job, JobLog
from oloproof.action.outcome import Outcome
from oloproof.action.results import leave_report, store_artifact
from oloproof.engine.options import RunOptions
from oloproof.engine.running import run_suite
from oloproof.gate.decide import decide
from oloproof.model.errors import ExitCode
from oloproof.privacy.content import restrict_result
from oloproof.report.comment import Framing
from oloproof.report.inert import code
from oloproof.store.run_file import encode_run
from oloproof.suite.suite import Suite


def record(job: Job, recording: Recording, suite: Suite) -> Outcome:
    egress, shard = job.egress(suite.outline), job.inputs.shard
    if shard == "merge":
        run = sharding.collect(job, suite)
    else:
        options = RunOptions(
            whole=True, shard=shard, wait_s=job.inputs.wait_timeout, observer=JobLog(egress)
        )
        run = run_suite(aim(job, suite, recording.sha, recording.sha), options)
        if shard:
            return sharding.hand_in(job, run, egress)
    result = restrict_result(decide(run, suite.outline.policy), egress)
    leave_report(job, result)
    # A failed floor is still the truth about this commit, and the fix must be compared with it.
    if problem := unfit_as_baseline(run):
        title, exit_code = f"No baseline was stored: {problem}", ExitCode.INSUFFICIENT_EVIDENCE
    else:
        store_artifact(job, job.artifact("baseline"), {RUN_FILE: encode_run(result.run)})
        title, exit_code = "Baseline stored", ExitCode.ALLOW
    framing = Framing(
        after=code(recording.branch),
        compared=f"{code(recording.branch)} at {code(recording.sha[:7])}",
        title=title,
        notes=(f"{'Nothing was decided. ' * (not result.decisions)}No rule blocks a push.",),
    )
    outcome = Outcome.of_result(result, framing, "" if problem else recording.sha)
    return replace(outcome, exit_code=int(exit_code), title=title, log=f"{outcome.log}\n{title}.")
