"""The files that a job leaves in the workspace, and their upload."""

import os
from collections.abc import Mapping

from oloproof.action.job import Job, file_name
from oloproof.github.artifacts import MAX_ARCHIVE_BYTES, MAX_UNPACKED_BYTES
from oloproof.github.uploads import pack, upload
from oloproof.github.workflow import set_outputs
from oloproof.model.errors import OloproofError
from oloproof.model.files import MB, Content
from oloproof.model.result import Result
from oloproof.report.html import report_html
from oloproof.store.run_file import write_file

FOLDER = "oloproof-results"
REPORT = "report.html"


def leave_file(job: Job, name: str, content: Content) -> str:
    """Returns its path from the workspace, the only form that later steps can use."""
    workspace, path = job.rest.workflow.workspace, f"{FOLDER}/{file_name(job.name)}/{name}"
    write_file(workspace / FOLDER / ".gitignore", b"*\n")
    write_file(workspace / path, content)
    return path


def leave_report(job: Job, result: Result) -> bytes:
    page = report_html(result).encode()
    set_outputs({"report-file": leave_file(job, REPORT, page)})
    return page


def store_artifact(job: Job, name: str, files: Mapping[str, Content]) -> str:
    """Returns a link to it."""
    workflow = job.rest.workflow
    if os.environ.get("OLOPROOF_UPLOAD") == "step":
        # A `run:` step gets no upload token, so the composite action's next step does it.
        paths = [leave_file(job, file, content) for file, content in files.items()]
        set_outputs({"artifact-name": name, "artifact-files": "\n".join(paths)})
        return f"{workflow.run_url()}#artifacts"
    if (archive := pack(files)) is None:
        raise OloproofError(
            f"{name} would be larger than {MAX_ARCHIVE_BYTES // MB} MB packed or "
            f"{MAX_UNPACKED_BYTES // MB} MB unpacked. Leave `raw_outputs` out of `egress`."
        )
    return f"{workflow.run_url()}/artifacts/{upload(workflow, name, archive)}"
