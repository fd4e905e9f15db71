"""The runner's artifact service, and the storage host behind it."""

import base64
import json
import re
from hashlib import sha256

from tests.support.service import Reply

PREFIX = "/twirp/github.actions.results.api.v1.ArtifactService/"
SIGNATURE = "s1gned%2Bsecret%3D"


def runtime_token(run_id, job):
    claims = {"scp": f"Actions.Example Actions.Results:run-{run_id}:{job}"}
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"eyJhbGciOiJub25lIn0.{payload}.c2lnbmF0dXJl"


def _refuse(status, message):
    return Reply.of({"code": "refused", "msg": message}, status)


def _key(run, name):
    return sha256(f"{run['id']} {name}".encode()).hexdigest()


class ArtifactService:
    """An artifact belongs to the job that created it, and each attempt's jobs have new ids."""

    def __init__(self, state):
        self.state, self.storage_url = state, ""
        self._uploads = {}

    def twirp(self, request):
        fields, method = request.json, request.path.removeprefix(PREFIX)
        run = self.state.runs[int(fields.pop("workflow_run_backend_id").removeprefix("run-"))]
        job = fields.pop("workflow_job_run_backend_id")
        # Only a deletion names another job than the caller's own.
        callers = self.state.jobs[run["id"]] if method == "DeleteArtifact" else [job]
        tokens = [f"Bearer {runtime_token(run['id'], caller)}" for caller in callers]
        if request.headers["Authorization"] not in tokens:
            return _refuse(401, "bad token")
        assert request.headers["Content-Type"] == "application/json"
        assert request.headers["User-Agent"]
        return getattr(self, f"_{method}")(run, job, **fields)

    def _finished(self, run, name):
        return [
            a
            for a in self.state.artifacts
            if a["name"] == name and a["workflow_run"]["id"] == run["id"]
        ]

    def _CreateArtifact(self, run, job, name, version):
        assert version == 4
        if not name or re.search(r'[":<>|*?\r\n/\\]', name):
            return _refuse(400, "invalid name")
        if (key := _key(run, name)) in self._uploads:
            return _refuse(409, "an artifact with this name already exists on the workflow run")
        self._uploads[key] = {"job": job, "blocks": {}, "data": None}
        return {"ok": True, "signed_upload_url": f"{self.storage_url}/up/{key}?sig={SIGNATURE}"}

    def _FinalizeArtifact(self, run, job, name, size, hash):
        upload = self._uploads[_key(run, name)]
        assert upload["job"] == job
        data = upload["data"]
        if data is None or (size, hash) != (str(len(data)), f"sha256:{sha256(data).hexdigest()}"):
            return _refuse(400, "size or hash differs from the upload")
        (artifact,) = self._finished(run, name) or [self.state.add_artifact(run, name, data)]
        return {"ok": True, "artifact_id": str(artifact["id"])}

    def _ListArtifacts(self, run, job, name_filter):
        listed = [
            {
                "workflow_run_backend_id": f"run-{run['id']}",
                "workflow_job_run_backend_id": self._uploads[_key(run, name_filter)]["job"],
                "database_id": str(artifact["id"]),
                "name": name_filter,
            }
            for artifact in self._finished(run, name_filter)
        ]
        return {"artifacts": listed} if listed else {}

    def _DeleteArtifact(self, run, job, name):
        if self._uploads.get(_key(run, name), {}).get("job") != job:
            return _refuse(404, "artifact not found")
        del self._uploads[_key(run, name)]
        for artifact in self._finished(run, name):
            self.state.artifacts.remove(artifact)
        return {"ok": True, "artifact_id": "1"}

    def storage(self, request):
        if "Authorization" in request.headers or f"sig={SIGNATURE}" not in request.target:
            return Reply(b"<Error>AuthenticationFailed</Error>", 403, "application/xml")
        assert request.headers["User-Agent"]
        _, direction, key = request.path.split("/")
        if direction == "down":
            data = next(a["data"] for a in self.state.artifacts if a["id"] == int(key))
            return Reply(data, content_type="application/zip")
        upload = self._uploads[key]
        if request.query["comp"] == "block":
            upload["blocks"][request.query["blockid"]] = request.body
        else:
            # The official client unpacks a download only if it has this type.
            assert request.headers["x-ms-blob-content-type"] == "application/zip"
            listed = re.findall(r"<Latest>(.*?)</Latest>", request.body.decode())
            upload["data"] = b"".join(upload["blocks"][block] for block in listed)
        return Reply(status=201)
