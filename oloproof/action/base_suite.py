"""The suite as it stood before a change, so that the change answers only for its own edits."""

import errno
import io
import os
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from oloproof.action.baselines import Baseline
from oloproof.action.job import Job
from oloproof.gate.changes import suite_changes
from oloproof.github.history import compare, file_at
from oloproof.model.errors import ConfigError
from oloproof.model.files import ProjectFiles, open_on_disk
from oloproof.model.policy import Policy
from oloproof.model.run import Change
from oloproof.model.yaml_document import YamlDocument
from oloproof.suite.policy import DEFAULT_POLICIES, load_policy
from oloproof.suite.suite import Suite, build_suite

_UNREADABLE = Change("setting", "suite", "edited", True, "the base's suite cannot be loaded")


class BaseSuite:
    """The checkout, with each file that the change touches read from its base instead.

    None of the base's code is run.
    """

    def __init__(
        self, job: Job, suite: Suite, base: str, checkout: str, baseline: Baseline | None
    ) -> None:
        self._job, self._suite, self._base, self._checkout = job, suite, base, checkout
        self._baseline = baseline
        self._files = ProjectFiles(suite.files.root, self._open)
        self._read: set[str] = set()

    @property
    def exists(self) -> bool:
        return self._files.exists(self._job.inputs.config.name)

    @cached_property
    def suite(self) -> Suite | None:
        recorded = self._baseline.run.policy.files if self._baseline else ()
        defaults = () if self._job.inputs.policy else DEFAULT_POLICIES
        # The baseline's too, or pointing `policy` at a laxer file would go unnoticed.
        names = dict.fromkeys([*recorded, *self._suite.outline.policy.files, *defaults])
        sources = [name for name in names if self._files.exists(name)]
        try:
            document = YamlDocument.read(self._files, self._job.inputs.config.name)
            policy = load_policy(self._files, sources) if sources else Policy()
            return build_suite(document, self._files, policy)
        except ConfigError:
            return None

    def changes(self) -> tuple[Change, ...]:
        now, baseline = self._suite.outline, self._baseline
        recorded = suite_changes(baseline.run, now) if baseline else None
        if self.suite is None:
            return (
                recorded
                if recorded is not None
                else (_UNREADABLE,) * (self.exists or self._moved())
            )
        own = suite_changes(self.suite.outline, now)
        if (
            baseline
            and recorded
            and recorded != own
            and not self._edited_between_base_and(baseline.sha)
        ):
            # No commit explains the difference: the dataset is generated or fetched.
            return recorded
        return own

    def _moved(self) -> bool:
        """Whether the change removes a config, so that this one may be the same suite renamed."""
        rest, own = self._job.rest, self._job.inputs.config.name
        touched = map(Path, compare(rest, self._base, self._checkout).files or ())
        configs = (path for path in touched if path.name in (own, "oloproof.yaml"))
        return any(not (rest.workflow.workspace / path).exists() for path in configs)

    def _edited_between_base_and(self, sha: str) -> bool:
        """The baseline is after the base, not before it, when the head is checked out."""
        rest, ends = self._job.rest, ((sha, self._base), (self._base, sha))
        edits = (compare(rest, *pair).files for pair in ends)
        return any(files is None or not files.isdisjoint(self._read) for files in edits)

    def _open(self, path: Path) -> BinaryIO:
        rest, workspace = self._job.rest, self._job.rest.workflow.workspace.resolve()
        if not path.resolve().is_relative_to(workspace):
            return open_on_disk(path)
        name = path.resolve().relative_to(workspace).as_posix()
        self._read.add(name)
        touched = compare(rest, self._base, self._checkout).files
        # A link, or a submodule above it, may be what the change touches.
        ways = [Path(name), Path(os.path.relpath(path, rest.workflow.workspace))]
        edited = [
            w for w in ways if touched is None or {p.as_posix() for p in (w, *w.parents)} & touched
        ]
        if not edited:
            return open_on_disk(path)
        name = edited[0].as_posix()
        content = file_at(rest, name, self._base)
        if content is None:
            raise FileNotFoundError(errno.ENOENT, "the base has no such file")
        return io.BytesIO(content)
