"""The commands and settings in docs/media.md."""

import re
import shlex

import yaml

from oloproof.evaluators.base import Evaluator
from oloproof.media.checks import MediaCheck, VideoMatchesReference
from oloproof.systems.settings import HttpSettings, MediaSettings
from tests.support.processes import ROOT

PAGE = (ROOT / "docs/media.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_tutorial_blocks_the_broken_thumbnailer_and_allows_the_fixed_one(project):
    commands = [
        shlex.split(line, comments=True)[1:]
        for block in blocks("sh")
        for line in block.splitlines()
        if line.startswith("oloproof ")
    ]
    init, broken, inspect, fixed = commands
    assert project.cli(*init).code == 0
    project.root /= init[1]
    assert project.cli(*broken).code == 1
    assert set(blocks("text")[0].splitlines()) <= set(project.cli(*inspect).out.splitlines())
    project.write("oloproof.yaml", project.read("oloproof.yaml").replace(":broken", ":fixed"))
    allowed = project.cli(*fixed)
    assert allowed.code == 0
    assert blocks("text")[1] in allowed.out


def test_every_key_is_described_and_the_service_examples_are_valid():
    for settings in (MediaCheck, VideoMatchesReference, MediaSettings):
        keys = set(settings.model_fields) - set(Evaluator.model_fields)
        assert {key for key in keys if f"`{key}`" not in PAGE} == set()
    services = [each["system"] for each in map(yaml.safe_load, blocks("yaml")) if "system" in each]
    assert all(HttpSettings.model_validate(system["http"]).media for system in services)
    assert services
