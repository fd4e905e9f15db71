"""Read policy files into rules."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from unicodedata import normalize

from pydantic import AfterValidator, Field, field_validator, model_validator

from oloproof.files import ProjectFiles
from oloproof.gate.rule_kinds import RULE_KINDS
from oloproof.model.errors import ConfigError, suggest
from oloproof.model.policy import (
    UNPASSED_STATES,
    About,
    DifferenceMethod,
    Inference,
    JudgeBias,
    Policy,
    Rule,
    Unpassed,
)
from oloproof.model.validation import MIN_AGREEMENT
from oloproof.settings import (
    Lower,
    Name,
    OneOrMany,
    SettingError,
    Settings,
    Upper,
    YamlDocument,
    validate,
)
from oloproof.suite.config import FormatVersion, check_slice_name, slice_key

DEFAULT_POLICIES = ("release.yaml", "release.yml", "compare.yaml", "compare.yml")
MIN_CONFIDENCE = 0.8

PolicySource = str | Path | dict[str, Any]
States = Annotated[list[Annotated[Unpassed, Upper]], OneOrMany]
_SCOPE = re.compile(r"slice/([^=]+)=(.*)")
_KIND_FIELDS = sorted({name for kind in RULE_KINDS.values() for name in kind.fields})


class RuleSettings(Settings):
    id: Name
    metric: Name
    kind: Annotated[str, Lower] = Field(
        "interval_threshold", json_schema_extra={"enum": list(RULE_KINDS)}
    )
    min: float | None = None
    max: float | None = None
    margin: float | None = Field(None, gt=0)
    relative_margin: float | None = Field(
        None, gt=0, description="A margin as a share of the baseline's value, such as 0.1."
    )
    direction: Annotated[Literal["min", "max"] | None, Lower] = Field(
        None, description="`max` means that lower is better."
    )
    max_failures: int | None = Field(None, ge=0)
    max_regressions: int | None = Field(None, ge=0)
    scope: str | None = Field(None, description="slice/NAME=VALUE")
    max_missing_fraction: float = Field(0.05, ge=0)
    requires_manual_review: bool = False
    block_on: States | None = None
    about: Annotated[About | None, Lower] = Field(
        None, description="`traffic`: inputs like the cases. `these_cases`: only the listed ones."
    )
    against: Annotated[Literal["baseline", "best"], Lower] = Field(
        "baseline", description="`best` compares with the best level that the base has reached."
    )
    for_each: Annotated[str, AfterValidator(check_slice_name)] | None = Field(
        None, description="Decide the rule on every slice of this key."
    )
    overridable: bool | None = Field(None, description="A person may override this rule's block.")

    @field_validator("margin", mode="before")
    @classmethod
    def _not_a_percentage(cls, given: Any) -> Any:
        if isinstance(given, str) and (share := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*%\s*", given)):
            value = f"{float(share[1]) / 100:g}"
            raise ValueError(
                f"a margin is in the metric's own units. For {share[1]}% of the baseline's cost, "
                f"tokens or latency, write `relative_margin: {value}`. For {share[1]} points of a "
                f"pass rate, write `margin: {value}`."
            )
        return given

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        kind = RULE_KINDS.get(self.kind)
        if kind is None:
            raise SettingError(f"unknown kind. {suggest(self.kind, RULE_KINDS, 'kinds')}", "kind")
        for name in _KIND_FIELDS:
            if getattr(self, name) is not None and name not in kind.fields:
                users = [f"`kind: {k}`" for k, other in RULE_KINDS.items() if name in other.fields]
                message = f"{self.kind} does not use this. Remove it, or set {' or '.join(users)}."
                raise SettingError(message, name)
        if len(kind.needs) > 1:
            self.require_one_of(*kind.needs)
        elif kind.needs and getattr(self, kind.needs[0]) is None:
            raise SettingError(f"{self.kind} needs `{kind.needs[0]}`. Add it.")
        if self.scope is not None and not _SCOPE.fullmatch(self.scope):
            raise SettingError("write it as slice/NAME=VALUE, such as slice/language=ja.", "scope")
        if self.against == "best" and self.kind not in ("non_inferiority", "superiority"):
            raise SettingError("this needs `kind: non_inferiority` or `superiority`.", "against")
        if self.for_each and (self.scope or self.against == "best"):
            raise SettingError("this goes with neither `scope` nor `against: best`.", "for_each")
        if (self.relative_margin or 0) >= (5 if self.direction == "max" else 1):
            likely = (self.relative_margin or 0) / 100
            raise SettingError(
                f"a share of the baseline. Did you mean {likely:g}?", "relative_margin"
            )
        if self.max_missing_fraction > 1:
            likely = self.max_missing_fraction / 100
            raise SettingError(f"a fraction. Did you mean {likely:g}?", "max_missing_fraction")
        return self


class PolicySettings(Settings):
    version: FormatVersion = 1
    confidence_level: float = 0.95
    block_on: States = Field(list(UNPASSED_STATES), description="States that block a merge.")
    warn_on: States = Field(list(UNPASSED_STATES), description="States that otherwise warn.")
    difference_method: DifferenceMethod = "exact_paired_difference@1"
    early_stopping: bool = False
    min_judge_agreement: float = Field(
        MIN_AGREEMENT, description="The lower bound of agreement with labels that a judge needs."
    )
    judge_bias: Annotated[JudgeBias, Lower] = Field(
        "interval", description="How much of a judge's bias a threshold allows for."
    )
    require_validated_evaluators: bool = Field(
        True, description="False lets a judge decide before it is validated."
    )
    overridable: bool = Field(False, description="A person may override these rules' blocks.")
    rules: Annotated[list[RuleSettings], OneOrMany] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_not_nothing(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("block_on", ()) is None:
            raise SettingError("this is blank. List the states, or write [] for none.", "block_on")
        return data

    @field_validator("confidence_level")
    @classmethod
    def _plausible(cls, level: float) -> float:
        if MIN_CONFIDENCE <= level <= 0.9999:
            return level
        likely = next((x for x in (level / 100, 1 - level) if MIN_CONFIDENCE <= x < 1), 0.95)
        raise ValueError(f"must be from {MIN_CONFIDENCE} to 0.9999. Did you mean {likely:g}?")

    @field_validator("min_judge_agreement")
    @classmethod
    def _only_raised(cls, level: float) -> float:
        if MIN_AGREEMENT <= level < 1:
            return level
        likely = f" Did you mean {level / 100:g}?" if MIN_AGREEMENT <= level / 100 < 1 else ""
        raise ValueError(f"must be at least {MIN_AGREEMENT} and below 1.{likely}")


def project_files(config: Path) -> ProjectFiles:
    return ProjectFiles(config.absolute().parent)


def from_here(policies: Sequence[PolicySource]) -> list[PolicySource]:
    return [policy if isinstance(policy, dict) else Path(policy).absolute() for policy in policies]


def default_policies(files: ProjectFiles) -> list[str]:
    return [name for name in DEFAULT_POLICIES if files.exists(name)]


def load_policy(files: ProjectFiles, sources: Sequence[PolicySource] = ()) -> Policy:
    """`sources` replace the default files. Relative paths start at the suite's folder."""
    rules: dict[str, Rule] = {}
    names, early_stopping = [], False
    for source in sources or default_policies(files):
        if isinstance(source, dict):
            document = YamlDocument("policy", source)
        else:
            name = Path(os.path.relpath(files.path(source), files.root)).as_posix()
            if name in names:
                continue
            names.append(name)
            document = YamlDocument.read(files, source)
        settings = validate(PolicySettings, document)
        early_stopping |= settings.early_stopping
        for index, given in enumerate(settings.rules):
            place = document.place(("rules", index))
            if given.id in rules:
                raise ConfigError(
                    f"{place}: the rule id `{given.id}` is already used at "
                    f"{rules[given.id].place}. Give each rule its own id."
                )
            rules[given.id] = _resolve(given, settings, place)
    return Policy(tuple(rules.values()), early_stopping, tuple(names), named=bool(sources))


def _resolve(rule: RuleSettings, policy: PolicySettings, place: str) -> Rule:
    scope = _SCOPE.fullmatch(rule.scope or "")
    return Rule(
        **rule.model_dump(exclude={"scope", "block_on", "about", "for_each", "overridable"}),
        for_each=rule.for_each and slice_key(rule.for_each),
        overridable=policy.overridable if rule.overridable is None else rule.overridable,
        require_validated_evaluators=policy.require_validated_evaluators,
        scope=(slice_key(scope[1].strip()), normalize("NFC", scope[2].strip())) if scope else None,
        block_on=tuple(policy.block_on if rule.block_on is None else rule.block_on),
        warn_on=tuple(policy.warn_on),
        inference=Inference(
            policy.confidence_level,
            policy.difference_method,
            rule.about,
            bool(rule.relative_margin),
        ),
        min_judge_agreement=policy.min_judge_agreement,
        judge_bias=policy.judge_bias,
        place=place,
    )
