"""`init --ci github`: a workflow, and a policy under which the unchanged system passes."""

import json
import re
from pathlib import Path

import yaml

from oloproof.cli.scaffold import EXAMPLES, write_new
from oloproof.console import TerminalObserver, show, tell
from oloproof.engine.starter import run_twice, starter_rules
from oloproof.model.errors import ConfigError
from oloproof.model.result import Result
from oloproof.model.variables import VARIABLE
from oloproof.report.inert import plain_lines
from oloproof.suite.suite import Suite, load_suite


def set_up_github(config: Path, url: str | None, measure: bool) -> None:
    suite = load_suite(config).aimed_at(url)
    folder = config.resolve().parent
    root = next(
        (parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder
    )
    inputs = {} if root == folder else {"config": (folder / config.name).relative_to(root)}
    if measure:
        tell("Running the suite twice, to see how much the system varies.")
    itself = run_twice(suite, TerminalObserver()) if measure else None
    files: dict[Path, bytes] = {}
    if itself and itself.gate in ("ALLOW", "WARN") and any(itself.decisions):
        remarks = ["The system passes your policy against itself, so the workflow uses it."]
    else:
        # Beside a policy of the user's own, the starter must not become a default one.
        policy = folder / ("starter.yaml" if suite.outline.policy.rules else "compare.yaml")
        files[policy], remarks = _starter(suite, itself, policy.name)
        if suite.outline.policy.rules:
            inputs["policy"] = policy.relative_to(root)
            remarks.append(
                f"The workflow uses {policy.name} instead of your policy, which the system was "
                "not seen to pass. Remove the workflow's `policy` line once it does."
            )
    suffix = "" if root == folder else "-" + re.sub(r"[^\w-]+", "-", suite.config.project)
    files[root / f".github/workflows/oloproof{suffix}.yml"] = _workflow(suite, inputs).encode()
    write_new(files)
    show(
        plain_lines("\n".join([*remarks, "Fill in the workflow's lines marked EDIT, and commit."]))
    )


def _starter(suite: Suite, itself: Result | None, name: str) -> tuple[bytes, list[str]]:
    rules, blind_spots = starter_rules(suite, itself)
    if not rules:
        raise ConfigError("No starter rule fits this suite.\n" + "\n".join(blind_spots))
    remarks = ["What this policy can and cannot detect:", *(f"- {spot}" for spot in blind_spots)]
    if itself is None:
        remarks.append(
            "The system was not measured, so these rules assume that it is deterministic. To size "
            f"them, start it, delete {name} and the workflow, and run `oloproof init --ci github`."
        )
    header = "".join(f"# {line}\n" for line in plain_lines("\n".join(remarks)).split("\n"))
    body = yaml.safe_dump({"version": 1, "rules": rules}, sort_keys=False, allow_unicode=True)
    return (header + body).encode(), remarks


def _workflow(suite: Suite, inputs: dict[str, Path]) -> str:
    from jinja2 import Template

    http = suite.config.system.http
    secrets = VARIABLE.findall(http.model_dump_json()) if http else []
    secrets += filter(None, (getattr(e, "api_key_env", None) for e in suite.evaluators))
    template = Template(
        (EXAMPLES / "workflow.yml.jinja").read_text("utf-8"),
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    paths = {name: json.dumps(path.as_posix()) for name, path in inputs.items()}
    text: str = template.render(deployed=bool(http), inputs=paths, secrets=dict.fromkeys(secrets))
    return text
