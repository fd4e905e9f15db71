"""The keys of `oloproof.yaml`."""

import codecs
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from oloproof.model.run import CLASS_KINDS, MAX_REPLICATES, Egress
from oloproof.model.values import is_number
from oloproof.settings import Lower, Name, OneOrMany, SettingError, Settings
from oloproof.suite.mapping import DatasetSetting
from oloproof.systems.settings import SystemSettings

FormatVersion = Annotated[
    Literal[1], BeforeValidator(lambda value: 1 if value in ("1", "1.0", 1.0) else value)
]


def slice_key(name: str) -> str:
    return name.removeprefix("metadata.")


def check_slice_name(name: str) -> str:
    if not name.startswith(("metadata.", "expected.", "input.")):
        raise ValueError(
            "a slice starts with `metadata.`, `expected.` or `input.`. "
            f"Did you mean `metadata.{name}`?"
        )
    return name


def count_or_auto(most: int) -> Any:
    """The type of a setting that is a whole number from 1 to `most`, or the word `auto`."""

    def read(given: Any) -> int | str:
        text = str(given).strip().lower()
        if text == "auto":
            return text
        if not (re.fullmatch(r"[0-9]{1,9}(\.0)?", text) and 1 <= float(text) <= most):
            raise ValueError(f"write a whole number from 1 to {most:,}, or `auto`.")
        return int(float(text))

    written = Annotated[int, Field(ge=1, le=most)] | Literal["auto"]
    return PlainValidator(read, json_schema_input_type=written)


Replicates = Annotated[int | Literal["auto"], count_or_auto(MAX_REPLICATES)]
InFlight = Annotated[int | Literal["auto"], count_or_auto(1000)]


class BudgetSettings(Settings):
    calls: int | None = Field(None, ge=1, description="The most calls to the system in one run.")
    tokens: int | None = Field(None, ge=1, description="The most judge and embedding tokens.")

    @model_validator(mode="before")
    @classmethod
    def _says_of_what(cls, given: Any) -> Any:
        if is_number(given):
            raise SettingError(f"say of what: write {{calls: {given}}}, or {{tokens: {given}}}.")
        return given


class Concurrency(Settings):
    system: InFlight = Field(8, description="Calls to the system in flight, or `auto`.")
    judge: int = Field(4, ge=1, le=1000, description="Calls to judges in flight.")

    @model_validator(mode="before")
    @classmethod
    def _says_of_what(cls, given: Any) -> Any:
        if is_number(given):
            raise SettingError(
                f"say which calls: write {{system: {given}}}, or {{judge: {given}}}."
            )
        return given


class DerivedMetric(Settings):
    id: Name
    type: Annotated[Literal["quantile", "mean", "precision", "recall", "f1"], Lower]
    source: Name = Field(description="latency_ms, a score's criterion, output.PATH or reply.PATH.")
    quantile: float | None = None
    range: tuple[float, float] | None = Field(None, description="[low, high], for a mean.")
    label: Name | None = Field(None, description="The class that a class metric is about.")
    average: Annotated[Literal["macro"] | None, Lower] = Field(
        None, description="Average a class metric over the labels of the references."
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        is_of_classes = self.type in CLASS_KINDS
        for key in ("quantile", "range") if is_of_classes else ("label", "average"):
            if getattr(self, key) is not None:
                raise SettingError(f"`type: {self.type}` takes no `{key}`. Remove it.", key)
        if is_of_classes:
            self.require_one_of("label", "average")
            return self
        wanted, other = ("quantile", "range") if self.type == "quantile" else ("range", "quantile")
        if getattr(self, wanted) is None or getattr(self, other) is not None:
            raise SettingError(f"a {self.type} needs `{wanted}`, and takes no `{other}`.")
        if self.quantile is not None and not 0 < self.quantile < 1:
            raise SettingError("write a fraction between 0 and 1, such as 0.95.", "quantile")
        if self.range and self.range[0] >= self.range[1]:
            raise SettingError("write it as [low, high], with low below high.", "range")
        return self


class Config(Settings):
    version: FormatVersion = 1
    project: Name
    dataset: DatasetSetting = Field(description="A file, or a block that maps a file's columns.")
    dataset_encoding: str = Field("utf-8", description="For a legacy file, such as cp1252.")
    system: SystemSettings
    evaluators: Annotated[list[dict[str, Any]], OneOrMany] = Field(min_length=1)
    metrics: Annotated[list[DerivedMetric], OneOrMany] = []
    concurrency: Concurrency = Field(default_factory=Concurrency)
    reuse: bool = Field(False, description="Use stored outputs instead of calling again.")
    replicates: Replicates = Field(1, description="Calls for each case, or `auto`.")
    budget: BudgetSettings = Field(default_factory=BudgetSettings)
    paths: Annotated[list[Name], OneOrMany] = Field(
        [], description="Globs of the files that can affect the system."
    )
    slices: Annotated[list[str], OneOrMany] = Field(
        [], description="metadata.KEY, expected.KEY or input.KEY to break down by."
    )
    egress: list[Annotated[Egress, Lower]] | None = Field(
        None, description="The content that may leave the machine."
    )

    @field_validator("slices")
    @classmethod
    def _name_a_part_of_the_case(cls, names: list[str]) -> list[str]:
        return [check_slice_name(name) for name in names]

    @field_validator("dataset_encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(codecs.lookup(name).name)
        except LookupError:
            raise ValueError("unknown encoding. Try cp1252, cp932, gbk or utf-16-le.") from None
        return name
