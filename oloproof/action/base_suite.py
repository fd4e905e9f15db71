"""Work out what a change is measured against: its base commit, and the suite as that has it."""

import errno
import filecmp
import glob
import io
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import yaml
from msgspec import structs

from oloproof.action.baseline import Baseline, find_baseline
from oloproof.action.event import Gating, comes_from_deployment
from oloproof.action.job import Job, Subject, definition_of, install_base_requirements
from oloproof.evaluators.python import PythonEvaluator
from oloproof.files import ProjectFiles, matching_on_disk, open_on_disk, write_file
from oloproof.gate.suite_changes import suite_changes
from oloproof.github.client import annotate
from oloproof.github.commits import CommitHistory, compare, file_at
from oloproof.model.case import CaseRecord
from oloproof.model.errors import ConfigError
from oloproof.model.policy import Policy
from oloproof.model.run import Change, Egress, Run, SuiteDefinition
from oloproof.model.values import texts_in
from oloproof.settings import YamlDocument
from oloproof.suite.policy import DEFAULT_POLICIES, load_policy, project_files
from oloproof.suite.suite import Suite, build_suite
from oloproof.usercode.opened_files import watching
from oloproof.usercode.process import users_python

_UNREADABLE = Change("setting", "suite", "edited", True, "the base's suite cannot be loaded")
_SUITE_KEY = re.compile(rb"""(?:^|[{,])\s*["']?(evaluators|results)["']?\s*:""", re.MULTILINE)
_FIND_MODULES = """
import importlib.util, json, sys
specs = [importlib.util.find_spec(name) for name in sys.argv[1:] if name not in sys.modules]
places = {s.name: list(s.submodule_search_locations or [str(s.origin)]) for s in specs if s}
print(json.dumps(places))
"""


class BaseSuite:
    """The suite as the base commit has it.

    It is loaded from the checkout, with each file that the change touches fetched from the base
    instead.
    """

    def __init__(
        self, job: Job, subject: Subject, base: str, checkout: str, baseline: Baseline | None
    ) -> None:
        self._job, self._base, self._checkout = job, base, checkout
        self._baseline, self._changed = baseline, definition_of(subject)
        self._imported = subject if isinstance(subject, Run) else None
        self._read: set[str] = set()
        self._globs: set[tuple[str, ...]] = set()
        self.files = ProjectFiles(project_files(job.inputs.config).root, self._open, self._list)

    def _policy(self) -> Policy:
        recorded = self._baseline.run.policy.files if self._baseline else ()
        defaults = () if self._job.inputs.policy else DEFAULT_POLICIES
        # The baseline's files are read too, or pointing `policy` at a laxer one would be missed.
        names = dict.fromkeys([*recorded, *self._changed.policy.files, *defaults])
        sources = [name for name in names if self.files.exists(name)]
        return load_policy(self.files, sources) if sources else Policy()

    @cached_property
    def suite(self) -> Suite | None:
        """None if the base has no such config, or one that cannot be loaded."""
        try:
            document = YamlDocument.read(self.files, self._job.inputs.config.name)
            return build_suite(document, self.files, self._policy())
        except ConfigError:
            return None

    @cached_property
    def definition(self) -> SuiteDefinition | None:
        """What the base measures, by its own baseline or else by its files, if either tells."""
        if self._imported:
            return self._definition_of_results(self._imported)
        if self._baseline is None:
            return self.suite.outline if self.suite else None
        recorded, is_current = self._baseline.run, self._baseline.sha == self._base
        if is_current and recorded.system_settings is not None:
            return recorded
        if self.suite is None:
            return recorded if is_current else None
        outline = self.suite.outline
        if not suite_changes(recorded, outline):
            return outline
        # If a file is generated or fetched, the checkout holds the change's version of it, and
        # only the baseline shows the base's.
        cases = self._recorded_cases(self._baseline)
        if not self._edited_since(self._baseline.sha):
            return structs.replace(recorded, cases=cases, system_settings=outline.system_settings)
        if not self._is_committed(self.suite.config.dataset.path):
            return structs.replace(outline, cases=cases)
        return outline

    def _is_committed(self, name: str) -> bool:
        """Whether the base commit holds the file, or the first that the glob matches."""
        path = [*self.files.matching(name), self.files.path(name)][0]
        in_repository = self._job.path_in_repository(path)
        return bool(in_repository and file_at(self._job.rest, in_repository, self._base))

    def _definition_of_results(self, run: Run) -> SuiteDefinition | None:
        """The base's policy, and the tests of its baseline. No file lists another tool's tests."""
        try:
            policy = self._policy()
        except ConfigError:
            return None
        if self._baseline is None:
            # With no policy file on either side, both have the default.
            policy = policy if policy.rules or run.policy.files else run.policy
            is_known = policy.rules and self._is_gated()
            return structs.replace(run, policy=policy) if is_known else None
        recorded, cases = self._baseline.run, self._recorded_cases(self._baseline)
        policy = policy if policy.rules else recorded.policy
        return structs.replace(recorded, cases=cases, policy=policy)

    def _recorded_cases(self, baseline: Baseline) -> tuple[CaseRecord, ...]:
        """The base's cases, where no commit holds them.

        The base branch may have added any case that an older baseline lacks. Listing it here
        makes it count as missing from the baseline, and not as one that the change adds.
        """
        recorded = baseline.run.cases
        if not baseline.distance:
            return recorded
        known = {case.id for case in recorded}
        return (*recorded, *(case for case in self._changed.cases if case.id not in known))

    def _is_gated(self) -> bool:
        """Whether the base has this config or, for `results`, this step in its workflow."""
        workflow, inputs = self._job.rest.workflow.path, self._job.inputs
        if not inputs.results:
            return self.files.exists(inputs.config.name)
        before, after = map(_gated_suites, self._before_and_after(workflow))
        return before == after or any(name.split() == inputs.results for name in before)

    def is_unaffected(self) -> bool:
        """Whether the change touches nothing in the base's `paths`, nor the suite's own files."""
        base = self.definition
        if not (base and base.paths) or (touched := self._touched()) is None:
            return False
        workspace = self._job.rest.workflow.workspace
        if _may_be_in_paths(touched, base.paths, workspace, self.files.root):
            return False
        return not (suite_changes(base, self._changed) or self._touches_own_files(touched))

    def _touches_own_files(self, touched: frozenset[str]) -> bool:
        """Whether the suite reads or runs a touched file, when it is loaded or later."""
        suite, inputs = self.suite, self._job.inputs
        named = (*self._read, self._job.rest.workflow.path, *inputs.requirements)
        if set(map(Path, named)) & set(map(Path, touched)):
            return True
        if suite is None:
            return self._imported is None
        if any(isinstance(evaluator, PythonEvaluator) for evaluator in suite.evaluators):
            # Only a run shows which files a Python evaluator opens.
            recorded = self._baseline.run if self._baseline else None
            sides = self.files, project_files(inputs.config)
            before, after = (watching(suite.outline, files, recorded).metrics for files in sides)
            if not (recorded and recorded.paths) or before != after:
                return True
        module = str(suite.config.system.callable).partition(":")[0].removesuffix(".py")
        function = f"/{module.replace('.', '/')}/"
        # A case may name a file to upload.
        texts = texts_in([case.input for case in suite.cases])
        uploads = {text.rpartition("/")[2] for text in texts}
        return any(
            function in f"/{name.removesuffix('.py')}/" or Path(name).name in uploads
            for name in touched
        )

    def has_any_suite(self) -> bool:
        """Whether the base has this config, or another that the change replaces with it."""
        if self._is_gated():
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

    @contextmanager
    def checked_out(self) -> Iterator[ProjectFiles]:
        """Copy the checkout and undo the change in the copy, so that the base's code can run.

        Meanwhile, a function that starts there imports the base's version of whatever the job
        has installed from the change.
        """
        if (touched := self._touched()) is None:
            raise ConfigError(
                "The change has too many files for the base's function to be rebuilt. Record a "
                "baseline on the base branch, and leave `baseline-url` out."
            )
        workspace, copy = self._job.rest.workflow.workspace, self._job.scratch / "base"
        skipped = shutil.ignore_patterns(".git", "__pycache__")
        shutil.copytree(workspace, copy, symlinks=True, ignore=skipped)
        for name in sorted(touched):
            if (copy / name).is_symlink() or (copy / name).is_file():
                (copy / name).unlink()
            if (content := file_at(self._job.rest, name, self._base)) is not None:
                write_file(copy / name, content)
        root, scratch = copy / os.path.relpath(self.files.root, workspace), self._job.scratch
        install_base_requirements(self._job.inputs.requirements, copy, scratch / "base-packages")
        folders = [Path("base-packages")]
        for source, installed in _installed_from(workspace, touched):
            folders.append(copy.name / source.parent)
            # Add what only a build makes, such as a compiled module.
            for built in installed.rglob("*"):
                own = source / built.relative_to(installed)
                if built.suffix != ".pyc" and built.is_file() and not (workspace / own).exists():
                    write_file(copy / own, built.read_bytes())
        # Relative paths lead to the base's code only from the copy, so evaluators keep their own.
        with _first_on_python_path(Path(os.path.relpath(scratch, root), f) for f in folders):
            yield ProjectFiles(root)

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
        return any(files is None or any(map(self._is_in_suite, files)) for files in edits)

    def _is_in_suite(self, name: str) -> bool:
        """Whether loading the suite read the file, or would have if it had not been deleted."""
        return name in self._read or any(_fits(name.split("/"), parts) for parts in self._globs)

    def _list(self, pattern: Path) -> list[Path]:
        """The base's files that match a glob, with those that the change deletes."""
        if (touched := self._touched()) is None:
            raise ConfigError("The change is too large to tell which files it deletes.")
        workspace = self._job.rest.workflow.workspace
        relative = Path(os.path.relpath(pattern, glob.escape(str(workspace)))).parts
        self._globs.add(relative)
        deleted = (name for name in touched if _fits(name.split("/"), relative))
        found = {*matching_on_disk(pattern), *(workspace / name for name in deleted)}
        return [path for path in found if self.files.exists(path)]

    def _open(self, path: Path) -> BinaryIO:
        if (target := self._job.path_in_repository(path)) is None:
            return open_on_disk(path)
        self._read.add(target)
        touched, workspace = self._touched(), self._job.rest.workflow.workspace
        # The change may touch the file, a link to it, or a submodule above it.
        for name in map(Path, (target, os.path.relpath(path, workspace))):
            if touched is None or touched & {part.as_posix() for part in (name, *name.parents)}:
                content = file_at(self._job.rest, name.as_posix(), self._base)
                if content is None:
                    raise FileNotFoundError(errno.ENOENT, "the base has no such file")
                return io.BytesIO(content)
        return open_on_disk(path)


def _fits(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether `glob` would list the path if it were on disk. Both are given part by part."""
    if not (path and pattern):
        return not (path or pattern)
    is_hidden = path[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        goes_on = not is_hidden and (len(path) == len(pattern) == 1 or _fits(path[1:], pattern))
        return goes_on or _fits(path, pattern[1:])
    return not is_hidden and fnmatch(path[0], pattern[0]) and _fits(path[1:], pattern[1:])


def _installed_from(workspace: Path, touched: frozenset[str]) -> Iterator[tuple[Path, Path]]:
    """Yield each touched module or package that the job has installed, and where it is installed.

    An installed one comes from the checkout if any file that is not empty is the same as there.
    """
    sources = {part for name in map(Path, touched) for part in (name, *name.parents)}
    named = sorted(s for s in sources if s.suffix in ("", ".py") and s.stem.isidentifier())
    command = [users_python(), "-P", "-c", _FIND_MODULES, *{source.stem for source in named}]
    answer = subprocess.run(command, capture_output=True, check=True).stdout
    places = json.loads(answer.splitlines()[-1])
    for source in named:
        own = workspace / source
        for installed in map(Path, places.get(source.stem, ())):
            files = (f for f in (own, *own.rglob("*")) if f.is_file() and f.stat().st_size)
            pairs = ((file, installed / file.relative_to(own)) for file in files)
            if any(twin.is_file() and filecmp.cmp(file, twin) for file, twin in pairs):
                yield source, installed


@contextmanager
def _first_on_python_path(folders: Iterable[Path]) -> Iterator[None]:
    before = os.environ.get("PYTHONPATH", "")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*map(str, folders), before]))
    try:
        yield
    finally:
        os.environ["PYTHONPATH"] = before


def _may_be_in_paths(
    touched: frozenset[str], paths: tuple[str, ...], workspace: Path, folder: Path
) -> bool:
    """Whether a touched file matches `paths`, from the repository's root or the suite's folder.

    If a glob matches no file at all, it is taken for a mistake, and every file counts.
    """
    from pathspec import GitIgnoreSpec

    def matches(globs: Iterable[str], files: Iterable[Path]) -> bool:
        spec = GitIgnoreSpec.from_lines(pattern.removeprefix("./") for pattern in globs)
        starts = {workspace, folder}
        return any(spec.match_file(os.path.relpath(f, start)) for f in files for start in starts)

    changed = [workspace / name for name in touched]
    # A touched folder is a submodule or a link, and anything within it may have changed.
    if matches(paths, changed) or any(path.is_dir() for path in changed):
        return True
    present = [Path(top, name) for top, _, names in os.walk(workspace) for name in names]
    wanted = [pattern for pattern in paths if not pattern.startswith("!")]
    for pattern in wanted:
        if not matches([pattern], present):
            annotate("warning", f"`{pattern}` in `paths` matches no file, so every change counts.")
            return True
    return not wanted


def _gated_suites(workflow: bytes) -> set[str]:
    """The `results` or `config` of each of this Action's steps in a workflow file."""
    with suppress(yaml.YAMLError, AttributeError, KeyError, TypeError):
        jobs = yaml.safe_load(workflow)["jobs"].values()
        steps = [step for job in jobs for step in job.get("steps", ())]
        ours = [step.get("with", {}) for step in steps if "oloproof" in step.get("uses", "")]
        return {str(step.get("results") or step.get("config", "oloproof.yaml")) for step in ours}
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


def find_comparison_base(job: Job, gating: Gating, subject: Subject) -> ComparisonBase:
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

    baseline = find_baseline(job, subject, history, gating.base_branch, wanted)
    source = BaseSuite(job, subject, base_of(checkout), checkout, baseline)
    definition = source.definition
    is_unknown = definition is None and (baseline or source.has_any_suite())
    egress = job.egress(definition_of(subject), definition, baseline.run if baseline else None)
    other_changes = (_UNREADABLE,) if is_unknown else ()
    return ComparisonBase(built_from, baseline, source, definition, other_changes, egress)


def _has_head_checked_out(job: Job, gating: Gating) -> bool:
    """Whether the workflow asked `actions/checkout` for the branch instead of the merge."""
    workflow = job.rest.workflow
    branch = f"ref: refs/heads/{workflow.get('pull_request.head.ref')}"
    with suppress(OSError):
        return (workflow.workspace / ".git/HEAD").read_text("utf-8").strip() in (gating.sha, branch)
    return False
