"""The command `init`: copy an example, or add a suite to CI."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import webencodings
import yaml
from jinja2 import Template

from oloproof import features, options
from oloproof.console import TerminalObserver, say, show, tell
from oloproof.engine.loop import run_to_end
from oloproof.engine.starter import DEFAULT_MARGIN, Starter, propose_policy
from oloproof.files import ProjectFiles, write_file
from oloproof.gate.rule_kinds import compares
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.result import Result
from oloproof.report.figures import wrapped
from oloproof.settings import VARIABLE
from oloproof.suite.draft import draft_suite
from oloproof.suite.policy import load_policy
from oloproof.suite.suite import Suite, load_suite, names_results, read_config

EXAMPLES = Path(__file__).parent.parent / "examples"
_TRY_IT = "`oloproof run --out main.json`, then `oloproof run --baseline main.json`."
_FILL_IN = "Fill in the workflow's lines marked EDIT, and commit."


@click.command("init")
@click.argument(
    "folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default="."
)
@click.option("--example", metavar="NAME", help="Copy a runnable example; `list` names them.")
@click.option("--ci", type=click.Choice(["github"]), help="Write a workflow and a starter policy.")
@click.option(
    "--margin",
    default=DEFAULT_MARGIN,
    show_default=True,
    help="With --ci: the loss to block, as a share of the metric's range.",
)
@click.option("--dataset", type=options.FILE, help="Draft a suite for this file and --url.")
@options.url
@click.option("--results", metavar="FILE", help="With --ci: gate the results of another tool.")
def init(
    folder: Path,
    example: str | None,
    ci: str | None,
    margin: float,
    dataset: Path | None,
    url: str | None,
    results: str | None,
) -> None:
    """Start a suite, or add one to CI. No file is overwritten."""
    config = folder / "oloproof.yaml"
    if sum(choice is not None for choice in (example, dataset, results)) > 1:
        raise click.UsageError("Give only one of --example, --dataset and --results.")
    if results is not None and not (ci and results.strip()):
        raise click.UsageError("--results needs a file's name, and --ci github.")
    if example == "list":
        return show("\n".join(f"{name:12}{summary}" for name, summary in _examples().items()))
    if results or (ci and names_results(config)):
        return _set_up_github_for_results(config, results)
    is_new = example is not None or not (ci and config.exists())
    if dataset:
        _draft_suite(config, dataset, url)
    elif is_new:
        _copy_example(example or "blank", folder)
    if ci:
        _set_up_github(config, url, margin, measure=url is not None or not is_new)
    elif dataset:
        _add_starter(config, margin)
    elif example is None:
        say("Next: point oloproof.yaml at your system, add cases, and run `oloproof run`.")
    return None


def _examples() -> dict[str, str]:
    """Each example's summary, which is the comment that opens its config."""
    return {
        config.parent.name: config.read_text("utf-8").partition("\n")[0].lstrip("# ")
        for config in sorted(EXAMPLES.glob("*/oloproof.yaml"))
    }


def _copy_example(name: str, folder: Path) -> None:
    if name not in _examples():
        raise ConfigError(f"There is no example `{name}`. {suggest(name, _examples(), 'examples')}")
    source = EXAMPLES / name
    paths = [p for p in sorted(source.rglob("*")) if p.is_file() and "__pycache__" not in p.parts]
    _write_new({folder / path.relative_to(source): path.read_bytes() for path in paths})


def _draft_suite(config: Path, dataset: Path, url: str | None) -> None:
    """Write a config that fits the dataset's columns and one reply of the service."""
    if not url:
        raise click.UsageError("--dataset needs --url, the address of the service to test.")
    _require_free([config])
    files = ProjectFiles(config.absolute().parent)
    path = Path(os.path.relpath(dataset.absolute(), files.root)).as_posix()
    draft = run_to_end(draft_suite(files, path, url, TerminalObserver()))
    _write_new({config: draft.config.encode()})
    say(*draft.remarks)


def _add_starter(config: Path, margin: float) -> None:
    """Give a drafted suite the starter policy, without measuring the system."""
    starter = propose_policy(load_suite(config), margin, None)
    if not (policy := config.with_name("compare.yaml")).exists():
        _write_new({policy: _policy_file(starter)})
        _set_auto_replicates(config)
        say(*starter.remarks)
    say(f"Next: {_TRY_IT}")


def _require_free(paths: Iterable[Path]) -> None:
    if taken := [str(path) for path in paths if path.exists() or path.is_symlink()]:
        raise ConfigError(
            f"Nothing was written, because these exist: {', '.join(taken)}. "
            "Choose another folder, or move them aside."
        )


def _write_new(files: dict[Path, bytes]) -> None:
    """Write all of them, or none if any is in the way."""
    _require_free(files)
    for path, content in files.items():
        write_file(path, content)
        say(f"Wrote {os.path.relpath(path)}")


def _set_up_github(config: Path, url: str | None, margin: float, measure: bool) -> None:
    """Write the workflow, a starter policy unless the suite has its own, and `replicates: auto`."""
    suite, folder = load_suite(config).aimed_at(url), config.resolve().parent
    workflow = _Workflow(config, suite.config.project)
    if measure:
        tell("Gating the system against itself, to see how much it varies.")
    starter = propose_policy(suite, margin, TerminalObserver() if measure else None)

    policies, remarks = _policies_that_pass(suite, starter.itself)
    are_defaults = policies == list(suite.outline.policy.files)
    files: dict[Path, bytes] = {}
    if not (policies and any(map(compares, load_policy(suite.files, policies).rules))):
        # Beside a policy that it replaces, the starter must not become a default one.
        are_defaults &= not (folder / "compare.yaml").exists()
        policies.append("compare.yaml" if are_defaults else "starter.yaml")
        files[folder / policies[-1]] = _policy_file(starter)
        remarks += [f"About {policies[-1]}:", *(f"- {remark}" for remark in starter.remarks)]
    elif starter.itself:
        remarks.append(starter.remarks[-1])

    if not are_defaults:
        workflow.name_files("policy", policies)
    _write_new(files | {workflow.path: workflow.render(**_needs_of(suite))})
    if not suite.outline.auto:
        _set_auto_replicates(config)
    say(*remarks, f"{_FILL_IN} To try it here: {_TRY_IT}")


def _set_up_github_for_results(config: Path, pattern: str | None) -> None:
    """Write a workflow that runs another tool and gates its results. It needs no other file."""
    workflow = _Workflow(config, config.resolve().parent.name)
    if pattern:
        workflow.inputs["results"] = pattern
    named = pattern or read_config(config)[1].data["results"]
    command = features.hook("results_command")(named if isinstance(named, str) else named[0])
    _write_new({workflow.path: workflow.render(command=command)})
    say(_FILL_IN)


def _policies_that_pass(suite: Suite, itself: Result | None) -> tuple[list[str], list[str]]:
    """The suite's own policy files that the workflow can use, and a remark on each."""
    passing = {d.rule.id for d in itself.decisions if d.effect != "block"} if itself else set()
    kept, remarks = [], []
    for name in suite.outline.policy.files:
        rules = load_policy(suite.files, [name]).rules
        if blocking := ", ".join(rule.id for rule in rules if rule.id not in passing):
            why = "the unchanged system does not pass" if itself else "nothing was seen to pass"
            remarks.append(f"The workflow's `policy` leaves out {name}, because {why} {blocking}.")
        else:
            kept.append(name)
            remarks.append(f"The workflow uses {name}, which the unchanged system passes.")
    return kept, remarks


def _policy_file(starter: Starter) -> bytes:
    lines = "\n".join(wrapped(remark, 98) for remark in starter.remarks).split("\n")
    body = yaml.safe_dump(starter.policy, sort_keys=False, allow_unicode=True)
    return ("".join(f"# {line}\n" for line in lines) + body).encode()


def _set_auto_replicates(config: Path) -> None:
    write_file(config, _with_auto_replicates(config.read_bytes()))
    say(f"Set `replicates: auto` in {config}, so that the gate calls again until it knows.")


def _with_auto_replicates(config: bytes) -> bytes:
    """Set `replicates: auto` in a config's text, and leave every other byte as it is."""
    text, encoding = webencodings.decode(config, "utf-8")
    byte_order_mark = config.removesuffix(text.encode(encoding.name))
    root: Any = yaml.compose(text, yaml.BaseLoader)
    newline = "\r\n" if "\r\n" in text else "\n"
    if value := next((value for key, value in root.value if key.value == "replicates"), None):
        start, end = value.start_mark.index, value.end_mark.index
        new = "auto" if value.value else " auto"
    elif root.flow_style:
        start = end = root.value[0][0].start_mark.index
        new = '"replicates": "auto", '
    else:
        start = end = root.end_mark.index
        new = f"{' ' * root.start_mark.column}replicates: auto{newline}"
        if not text[:start].endswith("\n"):
            new = newline + new
    return byte_order_mark + str(text[:start] + new + text[end:]).encode(encoding.name)


def _needs_of(suite: Suite) -> dict[str, object]:
    """What the workflow must provide for the suite: a deployment, packages and secrets."""
    http, evaluators = suite.config.system.http, suite.evaluators
    keys = [name for evaluator in evaluators for name in evaluator.key_variables()]
    return {
        "deployed": http is not None,
        "runs_code": http is None or any(evaluator.type == "python" for evaluator in evaluators),
        "secrets": dict.fromkeys(
            [*VARIABLE.findall(repr([suite.config.system, *evaluators])), *keys]
        ),
    }


class _Workflow:
    """The workflow file for a config, at the root of the repository that holds it."""

    def __init__(self, config: Path, name: str) -> None:
        self._folder = folder = config.resolve().parent
        self._root = next(
            (up for up in (folder, *folder.parents) if (up / ".git").exists()), folder
        )
        self.inputs: dict[str, str] = {}
        suffix = "" if self._root == folder else "-" + re.sub(r"[^\w-]+", "-", name)
        if suffix and config.exists():
            self.name_files("config", [config.name])
        self.path = self._root / f".github/workflows/oloproof{suffix}.yml"
        _require_free([self.path])

    def name_files(self, key: str, names: Iterable[str]) -> None:
        """Set one of the Action's inputs to files beside the config."""
        paths = ((self._folder / name).relative_to(self._root) for name in names)
        self.inputs[key] = "\n".join(path.as_posix() for path in paths)

    def render(self, **needs: object) -> bytes:
        branch = None
        with suppress(OSError):
            head = (self._root / ".git/refs/remotes/origin/HEAD").read_text("utf-8")
            branch = json.dumps(head.strip().removeprefix("ref: refs/remotes/origin/"))
        template = Template(
            (EXAMPLES / "workflow.yml.jinja").read_text("utf-8"),
            variable_start_string="<<",
            variable_end_string=">>",
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        quoted = {name: json.dumps(value) for name, value in self.inputs.items()}
        return str(template.render(branch=branch, inputs=quoted, **needs)).encode()
