"""Talk to a workspace: push a run, pull labels, announce a collector."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import httpx
import msgspec

from oloproof.engine import labels
from oloproof.engine.loop import run_to_end
from oloproof.engine.stored import open_store
from oloproof.model.errors import ConfigError, MissingEvidenceError, OloproofError
from oloproof.model.files import MB
from oloproof.model.labels import Label
from oloproof.model.run import Egress, Run
from oloproof.net.client import Client, Reply
from oloproof.privacy.content import egress_of, restrict
from oloproof.privacy.secrets import excerpt, register
from oloproof.store.run_file import decode_run
from oloproof.suite.config import Config
from oloproof.suite.suite import read_config
from oloproof.suite.validation import validate
from oloproof.workbench.hosted import protocol
from oloproof.workbench.hosted.protocol import Collector, Push, Receipt, Trust, WorkspaceLabel


class WorkspaceClient:
    def __init__(self, url: str) -> None:
        self.origin = protocol.origin(url, "--workspace")
        self._token = os.environ.get("OLOPROOF_TOKEN", "").strip()
        register(self._token)
        if not (self._token.isascii() and self._token.isprintable() and self._token):
            raise ConfigError(
                "Set OLOPROOF_TOKEN to your token. `oloproof workspace add NAME` makes one, on "
                "the machine that serves the workspace."
            )

    def push(self, run: Run, config: Path) -> tuple[Egress, ...]:
        """Returns what was withheld. Of the run's `egress` and the suite's, the stricter holds."""
        allowed = set(egress_of(run, ()))
        if config.is_file() and (settings := _settings(config)).project == run.project:
            allowed &= set(settings.egress or ())
        sent = restrict(run, allowed)
        body = msgspec.json.encode(Push(sent, [protocol.seal(case, run) for case in run.cases]))
        if len(body) > protocol.MAX_PUSH_BYTES:
            raise ConfigError(
                f"{run.id} is over the limit of {protocol.MAX_PUSH_BYTES // MB} MB for a push. "
                "Withhold more under `egress`, and let `oloproof collect` serve the content."
            )
        protocol.decode(self._send("/runs", body), Receipt)
        return sent.withheld

    def pull(self, config: Path) -> dict[str, int]:
        """Bring the project's labels up to date. Returns how many changed, by criterion."""
        root, query = config.absolute().parent, {"project": _settings(config).project}
        batches: dict[tuple[str, str], list[WorkspaceLabel]] = defaultdict(list)
        for label in protocol.decode(self._send("/labels", query=query), list[WorkspaceLabel]):
            batches[label.criterion, label.run].append(label)
        changed: dict[str, int] = defaultdict(int)
        for (criterion, run_id), batch in batches.items():
            made = [Label(x.key, x.passed, x.by, x.at) for x in batch if x.passed is not None]
            run = self._run(run_id, config)
            changed[criterion] += labels.merge_labels(root, run, criterion, made)
            held = labels.read_labels(root, criterion)
            for undo in (label for label in batch if label.passed is None):
                if (old := held.get(undo.key)) and old.by == undo.by and old.at <= undo.at:
                    labels.remove_label(root, criterion, undo.key)
                    changed[criterion] += 1
        return changed

    def announce(self, collector: Collector) -> Trust:
        return protocol.decode(self._send("/collectors", msgspec.json.encode(collector)), Trust)

    def _run(self, run_id: str, config: Path) -> Run:
        """A run that was pushed from another machine is known only to the workspace."""
        with suppress(ConfigError), open_store(config) as store:
            return store.load(store.resolve(run_id))
        return decode_run(self._send(f"/runs/{run_id}"), run_id)

    def _send(
        self, path: str, body: bytes | None = None, query: dict[str, str] | None = None
    ) -> bytes:
        request = httpx.Request(
            "GET" if body is None else "POST",
            self.origin + protocol.API + path,
            params=query,
            content=body,
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
        )

        async def exchange() -> Reply:
            limit = protocol.MAX_PUSH_BYTES
            async with Client("workspace", timeout_s=600, max_bytes=limit) as client:
                return await client.send(request)

        try:
            reply = run_to_end(exchange())
        except MissingEvidenceError as error:
            raise OloproofError(f"{self.origin}: {error}. Is the workspace running?") from None
        if reply.status == 200:
            return reply.body
        if reply.status == 401:
            raise ConfigError(f"{self.origin} refused OLOPROOF_TOKEN: it is wrong or revoked.")
        said = excerpt(reply.text) if reply.content_type == "text/plain" else reply.describe()
        raise (ConfigError if reply.status < 500 else OloproofError)(f"{self.origin}: {said}")


def _settings(config: Path) -> Config:
    return validate(Config, read_config(config)[1])
