"""The manual names all that the program has, and nothing that it lacks."""

import json
import re

import click
import jsonschema
import pytest
import yaml

import oloproof
from oloproof.cli import cli
from oloproof.engine.shards import MAX_SHARDS
from oloproof.files import MB
from oloproof.gate.rule_kinds import RULE_KINDS
from oloproof.github import artifacts
from oloproof.github.commits import MAX_COMMITS
from oloproof.http_client import MAX_WAIT_S
from oloproof.model.values import MAX_NESTING
from oloproof.report.wording import REASONS
from oloproof.settings import MAX_VALUES
from oloproof.suite import dataset
from oloproof.suite.dataset import MAX_ROW_CHARACTERS
from tests.docs.schemas import published
from tests.support.processes import ROOT

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
MANUAL = "\n".join(PAGES.values())
REFERENCE, ACTION = PAGES[ROOT / "docs/policies.md"], PAGES[ROOT / "docs/action.md"]
COMMANDS = PAGES[ROOT / "docs/commands.md"]


def quoted(text):
    """Every word that stands in a code span."""
    spans = re.findall(r"`([^`\n]+)`", text)
    return {word for span in spans for word in re.findall(r"[\w-]+", span)}


def commands(group=cli):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield command
        yield from commands(command) if isinstance(command, click.Group) else ()


def test_the_published_schemas_are_current_and_take_the_examples():
    for path, text in published().items():
        assert path.read_text("utf-8") == text, "run `make schemas`"
    for path in ROOT.glob("oloproof/examples/**/*.yaml"):
        document = yaml.safe_load(path.read_text("utf-8"))
        name = "policy" if "rules" in document else "suite"
        schema = json.loads((ROOT / f"docs/schemas/{name}.json").read_text("utf-8"))
        jsonschema.validate(document, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(document | {"misspelt": 1}, schema)


def test_every_key_is_documented():
    schemas = [json.loads(text) for text in published().values()]
    blocks = [block for schema in schemas for block in (schema, *schema["$defs"].values())]
    keys = {key for block in blocks for key in block.get("properties", ())}
    assert keys - quoted(MANUAL) == set()


def test_every_command_and_option_is_documented_and_every_documented_option_exists():
    names = {command.name for command in commands()}
    options = {
        o for c in commands() for p in c.params for o in p.opts + p.secondary_opts if o[:2] == "--"
    }
    assert (names | options) - quoted(MANUAL) == set()
    assert {word for word in quoted(COMMANDS) if word.startswith("--")} <= options


def test_every_reason_and_kind_is_in_one_row_of_the_reference():
    rows = [line for line in REFERENCE.splitlines() if line.startswith("|")]
    assert {r: sum(f"`{r}`" in row for row in rows) for r in REASONS} == dict.fromkeys(REASONS, 1)
    assert all(f"\n| `{kind}` |" in REFERENCE for kind in RULE_KINDS)


def test_every_input_output_and_export_is_documented():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    first_cells = "".join(re.findall(r"^\| (`[^|]+)\|", ACTION, re.MULTILINE))
    assert quoted(first_cells) == {*action["inputs"], *action["outputs"]}
    assert set(oloproof.__all__) <= quoted(PAGES[ROOT / "docs/sdk.md"])


def test_the_limits_are_the_programs():
    stated = [
        f"{dataset.MAX_DATASET_BYTES // MB} MB, {dataset.MAX_CASES:,} cases",
        f"{MAX_ROW_CHARACTERS:,} characters a case, {dataset.MAX_ID_LENGTH:,} an id",
        f"{MAX_VALUES:,} values",
        f"| {MAX_NESTING} levels |",
        f"| `Retry-After` | {MAX_WAIT_S} s |",
        f"| Shards | {MAX_SHARDS} |",
        f"{MAX_COMMITS:,} commits and the newest {artifacts.MAX_PAGES * 100:,} artifacts",
        f"may be {artifacts.MAX_ARCHIVE_BYTES // MB} MB",
    ]
    assert [limit for limit in stated if limit not in MANUAL] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[path], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
