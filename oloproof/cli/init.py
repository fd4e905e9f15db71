"""The command `init`: copy an example, or add a suite to CI."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click
import yaml
from jinja2 import Template

from oloproof import options
from oloproof.console import TerminalObserver, show, tell
from oloproof.engine.starter import run_twice, starter_rules
from oloproof.files import write_file
from oloproof.gate.rule_kinds import compares
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.result import Result
from oloproof.report.escape import plain, plain_lines
from oloproof.settings import VARIABLE
from oloproof.suite.policy import load_policy
from oloproof.suite.suite import Suite, load_suite

EXAMPLES = Path(__file__).parent.parent / "examples"


def _examples() -> dict[str, str]:
    """Each config opens with a comment that describes its example."""
    return {
        config.parent.name: config.read_text("utf-8").partition("\n")[0].lstrip("# ")
        for config in sorted(EXAMPLES.glob("*/oloproof.yaml"))
    }


def describe_examples() -> str:
    return "\n".join(f"{name:8}{summary}" for name, summary in _examples().items())


def copy_example(name: str, folder: Path) -> None:
    if name not in _examples():
        raise ConfigError(f"There is no example `{name}`. {suggest(name, _examples(), 'examples')}")
    source = EXAMPLES / name
    paths = [p for p in sorted(source.rglob("*")) if p.is_file() and "__pycache__" not in p.parts]
    write_new({folder / path.relative_to(source): path.read_bytes() for path in paths})


def require_free(paths: Iterable[Path]) -> None:
    if taken := [str(path) for path in paths if path.exists() or path.is_symlink()]:
        raise ConfigError(
            f"Nothing was written, because these exist: {', '.join(taken)}. "
            "Choose another folder, or move them aside."
        )


def write_new(files: dict[Path, bytes]) -> None:
    """Write all of them, or none if any is in the way."""
    require_free(files)
    for path, content in files.items():
        write_file(path, content)
        show(plain(f"Wrote {path}"))


_NEXT = (
    "Fill in the workflow's lines marked EDIT, and commit. To try it here: "
    "`oloproof run --out main.json`, then `oloproof run --baseline main.json`."
)


def set_up_github(config: Path, url: str | None, measure: bool) -> None:
    suite = load_suite(config).aimed_at(url)
    folder = config.resolve().parent
    root = next((up for up in (folder, *folder.parents) if (up / ".git").exists()), folder)
    suffix = "" if root == folder else "-" + re.sub(r"[^\w-]+", "-", suite.config.project)
    workflow = root / f".github/workflows/oloproof{suffix}.yml"
    require_free([workflow])
    if measure:
        tell("Running the suite twice, to see how much the system varies.")
    itself = run_twice(suite, TerminalObserver()) if measure else None

    kept, remarks = _policies_that_pass(suite, itself)
    by_default = kept == list(suite.outline.policy.files)
    files: dict[Path, bytes] = {}
    if not any(map(compares, load_policy(suite.files, kept).rules if kept else ())):
        by_default &= not (folder / "compare.yaml").exists()
        # Beside a policy that it replaces, the starter must not become a default one.
        kept.append("compare.yaml" if by_default else "starter.yaml")
        files[folder / kept[-1]], said = _starter(suite, itself, kept[-1])
        remarks += said
    paths = {"config": [config.name] * (root != folder), "policy": [] if by_default else kept}
    inputs = {
        name: json.dumps("\n".join((folder / n).relative_to(root).as_posix() for n in names))
        for name, names in paths.items()
        if names
    }
    write_new(files | {workflow: _workflow(suite, inputs, _default_branch(root)).encode()})
    show(plain_lines("\n".join([*remarks, _NEXT])))


def _policies_that_pass(suite: Suite, itself: Result | None) -> tuple[list[str], list[str]]:
    """The suite's own policy files that the workflow can use, and a word on each."""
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


def _starter(suite: Suite, itself: Result | None, name: str) -> tuple[bytes, list[str]]:
    rules, blind_spots = starter_rules(suite, itself)
    if not rules:
        raise ConfigError("Nothing was written: no starter rule fits.\n" + "\n".join(blind_spots))
    remarks = [f"What {name} can and cannot detect:", *(f"- {spot}" for spot in blind_spots)]
    if itself is None:
        remarks.append(
            "The system was not measured, so these rules assume that it is deterministic. To size "
            f"them, start it, delete {name} and the workflow, and run `oloproof init --ci github`."
        )
    header = "".join(f"# {line}\n" for line in plain_lines("\n".join(remarks)).split("\n"))
    body = yaml.safe_dump({"version": 1, "rules": rules}, sort_keys=False, allow_unicode=True)
    return (header + body).encode(), remarks


def _default_branch(root: Path) -> str | None:
    with suppress(OSError):
        head = (root / ".git/refs/remotes/origin/HEAD").read_text("utf-8")
        return json.dumps(head.strip().removeprefix("ref: refs/remotes/origin/"))
    return None


def _workflow(suite: Suite, inputs: dict[str, str], branch: str | None) -> str:
    system = suite.config.system
    models = [system.http, *suite.evaluators]
    settings = "".join(repr(model) for model in models if model)
    keys = [name for evaluator in suite.evaluators for name in evaluator.key_variables()]
    template = Template(
        (EXAMPLES / "workflow.yml.jinja").read_text("utf-8"),
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    text: str = template.render(
        branch=branch,
        deployed=bool(system.http),
        runs_code=not system.http or any(e.type == "python" for e in suite.evaluators),
        inputs=inputs,
        secrets=dict.fromkeys([*VARIABLE.findall(settings), *keys]),
    )
    return text


@click.command("init")
@click.argument(
    "folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default="."
)
@click.option("--example", metavar="NAME", help="Copy a runnable example; `list` names them.")
@click.option("--ci", type=click.Choice(["github"]), help="Write a workflow and a starter policy.")
@options.url
def init(folder: Path, example: str | None, ci: str | None, url: str | None) -> None:
    """Start a suite, or add one to CI. No file is overwritten."""
    from oloproof.console import show

    if example == "list":
        return show(describe_examples())
    is_new = example is not None or not (ci and (folder / "oloproof.yaml").exists())
    if is_new:
        copy_example(example or "blank", folder)
    if ci:
        set_up_github(folder / "oloproof.yaml", url, measure=url is not None or not is_new)
    elif example is None:
        show("Next: point oloproof.yaml at your system, add cases, and run `oloproof run`.")
    return None
