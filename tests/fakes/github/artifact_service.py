"""The runner's artifact service, and the storage host behind it."""

import base64
import json
import re
from hashlib import sha256

from tests.support.service import Reply

PREFIX = "/twirp/github.actions.results.api.v1.ArtifactService/"
SIGNATURE = "s1gned%2Bsecret%3D"


def runtime_token(run_id):
    claims = {"scp": f"Actions.Example Actions.Results:run-{run_id}:job-1"}
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"eyJhbGciOiJub25lIn0.{payload}.c2lnbmF0dXJl"


def _refuse(status, message):
    return Reply.of({"code": "refused", "msg": message}, status)


class ArtifactService:
    def __init__(self, state):
        self.state, self.storage_url = state, ""
        self._uploads = {}

    def twirp(self, request):
        fields = request.json
        run = self.state.runs[int(fields.pop("workflow_run_backend_id").removeprefix("run-"))]
        if request.headers["Authorization"] != f"Bearer {runtime_token(run['id'])}":
            return _refuse(401, "bad token")
        assert fields.pop("workflow_job_run_backend_id") == "job-1"
        assert request.headers["Content-Type"] == "application/json"
        return getattr(self, "_" + request.path.removeprefix(PREFIX))(run, **fields)

    def _finished(self, run, name):
        return [
            a
            for a in self.state.artifacts
            if a["name"] == name and a["workflow_run"]["id"] == run["id"]
        ]

    def _upload(self, run, name):
        return self._uploads.get(sha256(f"{run['id']} {name}".encode()).hexdigest())

    def _CreateArtifact(self, run, name, version):
        assert version == 4
        if not name or re.search(r'[":<>|*?\r\n/\\]', name):
            return _refuse(400, "invalid name")
        if self._upload(run, name):
            return _refuse(409, "an artifact with this name already exists on the workflow run")
        key = sha256(f"{run['id']} {name}".encode()).hexdigest()
        self._uploads[key] = {"key": key, "blocks": {}, "data": None}
        return {"ok": True, "signed_upload_url": f"{self.storage_url}/up/{key}?sig={SIGNATURE}"}

    def _FinalizeArtifact(self, run, name, size, hash):
        data = self._upload(run, name)["data"]
        if data is None or (size, hash) != (str(len(data)), f"sha256:{sha256(data).hexdigest()}"):
            return _refuse(400, "size or hash differs from the upload")
        (artifact,) = self._finished(run, name) or [self.state.add_artifact(run, name, data)]
        return {"ok": True, "artifact_id": str(artifact["id"])}

    def _ListArtifacts(self, run, name_filter):
        return {"artifacts": [{"name": a["name"]} for a in self._finished(run, name_filter)]}

    def _DeleteArtifact(self, run, name):
        del self._uploads[self._upload(run, name)["key"]]
        for artifact in self._finished(run, name):
            self.state.artifacts.remove(artifact)
        return {"ok": True}

    def storage(self, request):
        if "Authorization" in request.headers or f"sig={SIGNATURE}" not in request.target:
            return Reply(b"<Error>AuthenticationFailed</Error>", 403, "application/xml")
        _, direction, key = request.path.split("/")
        if direction == "down":
            data = next(a["data"] for a in self.state.artifacts if a["id"] == int(key))
            return Reply(data, content_type="application/zip")
        upload = self._uploads[key]
        if request.query["comp"] == "block":
            upload["blocks"][request.query["blockid"]] = request.body
        else:
            listed = re.findall(r"<Latest>(.*?)</Latest>", request.body.decode())
            upload["data"] = b"".join(upload["blocks"][block] for block in listed)
        return Reply(status=201)
