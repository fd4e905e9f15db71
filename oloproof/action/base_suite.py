"""Find what a change is measured against: the base commit, its suite and its baseline."""

import errno
import glob
import io
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import yaml
from msgspec import structs

from oloproof.action.baseline import Baseline, BaselineSearch
from oloproof.action.event import Gating, comes_from_deployment
from oloproof.action.job import Job
from oloproof.files import ProjectFiles, matching_on_disk, open_on_disk
from oloproof.gate.suite_changes import suite_changes
from oloproof.github.commits import CommitHistory, compare, file_at
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Policy
from oloproof.model.run import Change, Egress, SuiteDefinition
from oloproof.settings import YamlDocument
from oloproof.suite.policy import DEFAULT_POLICIES, load_policy
from oloproof.suite.suite import Suite, build_suite

_UNREADABLE = Change("setting", "suite", "edited", True, "the base's suite cannot be loaded")
_SUITE_KEY = re.compile(rb"""(?:^|[{,])\s*["']?(evaluators|results)["']?\s*:""", re.MULTILINE)


class BaseSuite:
    """The suite as the base commit has it.

    It is loaded from the checkout, with each file that the change touches fetched from the base
    instead. None of the base's code is run.
    """

    def __init__(
        self, job: Job, suite: Suite, base: str, checkout: str, baseline: Baseline | None
    ) -> None:
        self._job, self._suite, self._base, self._checkout = job, suite, base, checkout
        self._baseline = baseline
        self._files = ProjectFiles(suite.files.root, self._open, self._list)
        self._read: set[str] = set()

    @cached_property
    def suite(self) -> Suite | None:
        """None if the base has no such config, or one that cannot be loaded."""
        recorded = self._baseline.run.policy.files if self._baseline else ()
        defaults = () if self._job.inputs.policy else DEFAULT_POLICIES
        # The baseline's files are read too, or pointing `policy` at a laxer one would be missed.
        names = dict.fromkeys([*recorded, *self._suite.outline.policy.files, *defaults])
        sources = [name for name in names if self._files.exists(name)]
        try:
            document = YamlDocument.read(self._files, self._job.inputs.config.name)
            policy = load_policy(self._files, sources) if sources else Policy()
            return build_suite(document, self._files, policy)
        except ConfigError:
            return None

    def definition(self) -> SuiteDefinition | None:
        """What the base measures, by its own baseline or else by its files, if either tells."""
        if self._baseline is None:
            return self.suite.outline if self.suite else None
        recorded, is_current = self._baseline.run, self._baseline.sha == self._base
        if is_current and recorded.system_settings is not None:
            return recorded
        if self.suite is None:
            return recorded if is_current else None
        outline = self.suite.outline
        if suite_changes(recorded, outline) and not self._edited_since(self._baseline.sha):
            # No commit explains the difference. The dataset is generated or fetched, so the
            # checkout holds the change's version of it, and only the baseline has the base's.
            return structs.replace(recorded, system_settings=outline.system_settings)
        return outline

    def has_any_suite(self) -> bool:
        """Whether the base has this config, or another that the change replaces with it."""
        if self._files.exists(self._job.inputs.config.name):
            return True
        touched = self._touched()
        if touched is None:
            return True  # There are too many files to rule it out.
        workflow = self._job.rest.workflow.path
        if workflow in touched:
            gated_before, gated_now = map(_gated_suites, self._before_and_after(workflow))
            if gated_before - gated_now:
                return True
        documents = (name for name in touched if name.endswith((".yaml", ".yml", ".json")))
        return any(
            _SUITE_KEY.search(before) and b"project" in before and not _SUITE_KEY.search(after)
            for before, after in map(self._before_and_after, documents)
        )

    def _before_and_after(self, name: str) -> tuple[bytes, bytes]:
        path = self._job.rest.workflow.workspace / name
        after = path.read_bytes() if path.is_file() else b""
        return file_at(self._job.rest, name, self._base) or b"", after

    def _touched(self) -> frozenset[str] | None:
        return compare(self._job.rest, self._base, self._checkout).files

    def _edited_since(self, sha: str) -> bool:
        """Whether a file of the suite differs between the commit and the base.

        Both directions are compared: if the head is checked out, the commit may be the later.
        """
        ends = () if sha == self._base else ((sha, self._base), (self._base, sha))
        edits = (compare(self._job.rest, *pair).files for pair in ends)
        return any(files is None or not files.isdisjoint(self._read) for files in edits)

    def _list(self, pattern: Path) -> list[Path]:
        """The base's files that match a glob, with those that the change deletes."""
        from pathspec import GitIgnoreSpec

        if (touched := self._touched()) is None:
            raise ConfigError("The change is too large to tell which files it deletes.")
        workspace = self._job.rest.workflow.workspace
        relative = Path(os.path.relpath(pattern, glob.escape(str(workspace)))).as_posix()
        deleted = GitIgnoreSpec.from_lines([f"/{relative}"]).match_files(touched)
        found = {*matching_on_disk(pattern), *(workspace / name for name in deleted)}
        return [path for path in found if self._files.exists(path)]

    def _open(self, path: Path) -> BinaryIO:
        workspace = self._job.rest.workflow.workspace
        if not path.resolve().is_relative_to(workspace.resolve()):
            return open_on_disk(path)
        target = path.resolve().relative_to(workspace.resolve())
        self._read.add(target.as_posix())
        touched = self._touched()
        # The change may touch the file, a link to it, or a submodule above it.
        for name in (target, Path(os.path.relpath(path, workspace))):
            if touched is None or touched & {part.as_posix() for part in (name, *name.parents)}:
                content = file_at(self._job.rest, name.as_posix(), self._base)
                if content is None:
                    raise FileNotFoundError(errno.ENOENT, "the base has no such file")
                return io.BytesIO(content)
        return open_on_disk(path)


def _gated_suites(workflow: bytes) -> set[str]:
    """The `results` or `config` of each of this Action's steps in a workflow file."""
    with suppress(yaml.YAMLError, AttributeError, KeyError, TypeError):
        jobs = yaml.safe_load(workflow)["jobs"].values()
        steps = [step for job in jobs for step in job.get("steps", ())]
        ours = [step.get("with", {}) for step in steps if "oloproof" in step.get("uses", "")]
        return {inputs.get("results") or inputs.get("config", "oloproof.yaml") for inputs in ours}
    return set()


@dataclass(frozen=True)
class ComparisonBase:
    built_from: str
    """The commit that the candidate was built from."""
    baseline: Baseline | None
    source: BaseSuite
    definition: SuiteDefinition | None
    """What the base measures. None if it has no suite, or that cannot be told."""
    other_changes: tuple[Change, ...]
    egress: frozenset[Egress]
    """What both the change and its base allow to leave."""

    @property
    def installs(self) -> bool:
        """Whether the change adds the suite, so that there can be no baseline yet."""
        return not (self.definition or self.other_changes)


def find_comparison_base(job: Job, gating: Gating, suite: Suite) -> ComparisonBase:
    rest = job.rest
    history = CommitHistory(rest, gating.merge_sha) if gating.merge_sha else None
    merged_into = gating.queued_on or (history.first_parent() if history else None)

    def base_of(commit: str) -> str:
        if merged_into and commit == gating.merge_sha:
            return merged_into
        return compare(rest, merged_into or gating.base_branch, commit).merge_base

    merge = gating.merge_sha or gating.sha
    usual = "head" if comes_from_deployment(job) else "merge"
    built_from = gating.sha if (job.inputs.candidate_built_from or usual) == "head" else merge
    checkout = gating.sha if _has_head_checked_out(job, gating) else merge
    wanted = base_of(built_from)
    if history is None or wanted != merged_into:
        history = CommitHistory(rest, wanted)

    baseline = BaselineSearch(job, suite, history, wanted, gating.base_branch).find()
    source = BaseSuite(job, suite, base_of(checkout), checkout, baseline)
    if not baseline and not job.inputs.name and source.suite:
        # If the change renames the project, the baseline is filed under the old name.
        former = replace(job, name=source.suite.config.project)
        if former.name != job.name:
            baseline = BaselineSearch(former, suite, history, wanted, gating.base_branch).find()
    definition = source.definition()
    is_unknown = definition is None and (baseline or source.has_any_suite())
    egress = job.egress(suite.outline, definition, baseline.run if baseline else None)
    other_changes = (_UNREADABLE,) if is_unknown else ()
    return ComparisonBase(built_from, baseline, source, definition, other_changes, egress)


def _has_head_checked_out(job: Job, gating: Gating) -> bool:
    """Whether the workflow asked `actions/checkout` for the branch instead of the merge."""
    workflow = job.rest.workflow
    branch = f"ref: refs/heads/{workflow.get('pull_request.head.ref')}"
    with suppress(OSError):
        return (workflow.workspace / ".git/HEAD").read_text("utf-8").strip() in (gating.sha, branch)
    return False
