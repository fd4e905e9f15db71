"""The stand-in's servers: tokens, permissions, and a hook for faults."""

import threading
import traceback

from tests.fakes.github import openapi
from tests.fakes.github.artifact_service import PREFIX, ArtifactService
from tests.fakes.github.rest import ROUTES, Call, RefusalError
from tests.fakes.github.state import BOT, NAME, State
from tests.support.service import Reply, Service

TOKEN = "ghs_standInJobToken0123456789"
READ = {
    "contents: read",
    "actions: read",
    "pull-requests: read",
    "deployments: read",
    "statuses: read",
}
WRITE = {"pull-requests: write", "checks: write", "statuses: write"}


class FakeGitHub:
    def __init__(self, tls=None):
        self.state, self.permissions, self.login = State(), READ | WRITE, BOT
        self.fault = lambda request, proceed: proceed()
        """Replace it to answer in GitHub's place, before or after `proceed()` takes effect."""
        self.complaints, self.checked_replies = [], 0
        self._lock = threading.RLock()
        self._artifacts = ArtifactService(self.state)
        self.api = Service(self._guarded(self._api), tls)
        self.storage = Service(self._guarded(self._artifacts.storage), tls)
        self.url, self._artifacts.storage_url = self.api.url, self.storage.url

    @property
    def rest_requests(self):
        return [request for request in self.api.requests if not request.path.startswith(PREFIX)]

    def stop(self):
        self.api.stop()
        self.storage.stop()
        assert not self.complaints, "\n".join(self.complaints)

    def _guarded(self, answer):
        def proceed(request):
            try:
                with self._lock:
                    return answer(request)
            except RefusalError as refusal:
                return Reply.of({"message": refusal.args[1]}, refusal.args[0])
            except Exception:
                self.complaints.append(f"{request.target}\n{traceback.format_exc()[-3000:]}")
                return Reply.of({"message": "the stand-in objects"}, 400)

        return lambda request: self.fault(request, lambda: proceed(request))

    def _api(self, request):
        if request.path.startswith(PREFIX):
            return self._artifacts.twirp(request)
        if request.headers["Authorization"] not in (f"token {TOKEN}", f"Bearer {TOKEN}"):
            raise RefusalError(401, "Bad credentials")
        assert request.headers["User-Agent"]
        if request.path == "/graphql":
            assert "viewer" in request.json["query"]
            return {"data": {"viewer": {"login": self.login}}}
        for method, template, permission, status, function in ROUTES:
            match = openapi.matcher(template).fullmatch(request.path)
            if match and method == request.method:
                if permission and permission not in self.permissions:
                    raise RefusalError(403, "Resource not accessible by integration")
                return self._answer(request, template, status, function, match.groupdict())
        raise AssertionError(f"no such endpoint: {request.method}")

    def _answer(self, request, template, status, function, parameters):
        assert f"{parameters.pop('owner')}/{parameters.pop('repo')}" == NAME
        described = openapi.DESCRIPTION.exists()
        if described:
            openapi.check_request(request.method, template, request)
        call = Call(self, request)
        document = function(call, **parameters)
        if isinstance(document, Reply):
            return document
        if described:
            document = openapi.full_reply(request.method, template, status, document)
            self.checked_replies += 1
        return Reply.of(document, status, **call.headers)
