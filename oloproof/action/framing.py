"""The parts of a pull request's comment that only the Action knows."""

import shlex

from oloproof.action.bundle import BASELINE_FILE, Terms
from oloproof.action.job import RUN_FILE, Job
from oloproof.model.result import Result
from oloproof.report.comment import Framing
from oloproof.report.figures import counted
from oloproof.report.inert import code


def frame(
    job: Job, result: Result, terms: Terms, sha: str, run_id: int, link: str | None
) -> Framing:
    branch = code(terms.base_branch, 60)
    notes = ("This pull request installs the suite, so there is no baseline yet.",)
    return Framing(
        before=branch,
        after="This PR",
        compared=f"Candidate {code(sha[:7])}{_against(terms, branch) if result.baseline else ''}",
        notes=notes if terms.installs else (),
        accept=(
            "If this is meant, someone with write access comments "
            f"{code(f'/oloproof accept {sha}')} and re-runs the job."
        ),
        get_baseline=(
            f"Record a baseline: run this workflow on {branch}, by a push or `workflow_dispatch`, "
            "then update this branch or re-run the job. Or set `baseline-url`."
        ),
        reproduce=_reproduce(job, result, terms, run_id) if link else "",
        links=links(job, run_id, link),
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


def _reproduce(job: Job, result: Result, terms: Terms, run_id: int) -> str:
    if any(decision.reason == "no_baseline" for decision in result.decisions):
        return ""
    if not result.baseline and result.gate == "UNDECIDED":
        return ""
    folder, workflow = f"oloproof-{run_id}", job.rest.workflow
    files = [f"{folder}/{name}" for name in (RUN_FILE, *[BASELINE_FILE] * bool(result.baseline))]
    command = ["oloproof", "compare" if result.baseline else "gate", *files]
    for option, paths in (("--config", [job.inputs.config]), ("--policy", job.inputs.policy)):
        for path in paths:
            inside = path.is_relative_to(workflow.workspace)
            shown = (path.relative_to(workflow.workspace) if inside else path).as_posix()
            command += [] if shown == "oloproof.yaml" else [option, shown]
    waived = not terms.review_changes and any(change.weakens for change in result.changes)
    command += ["--accept"] * bool(terms.accepted_by or waived)
    download = ["gh", "run", "download", str(run_id), "-n", job.artifact("run"), "-D", folder]
    return f"{shlex.join(download)}\n{shlex.join(command)}"
