"""The judges: `rubric_judge` passes or scores an output, and `pairwise_judge` compares two."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from msgspec.structs import replace
from pydantic import Field, field_validator, model_validator

from oloproof.evaluators.base import (
    NO_FIELD,
    Evaluator,
    Grader,
    GradingContext,
    no_reference_error,
)
from oloproof.files import MB, ProjectFiles
from oloproof.judges.connection import MAX_IMAGES, AttachmentBuilder, Connection, Side
from oloproof.judges.endpoint import Defaults, Endpoint, ModelSettings
from oloproof.judges.prompts import (
    PRESETS,
    Prompt,
    pass_prompt,
    score_prompt,
    winner_prompt,
)
from oloproof.judges.providers import PROVIDERS, Chat, ChatRequest
from oloproof.judges.speech import Transcriber, TranscriberSettings
from oloproof.media.files import all_intact, require_ffmpeg
from oloproof.model.case import Case, MediaItem, Sample, Usage, Verdict
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.run import Metric
from oloproof.model.values import ABSENT, as_json, digest, is_number, lookup
from oloproof.settings import Lower, OneOrMany, SettingError, Settings

MAX_SCALE = 100
_DEFAULT_FRAMES = 4
_PLACEHOLDER = re.compile(r"\[redacted|\[media omitted")
_CASE_PARTS = ("input", "expected", "metadata")


class ModelJudge(ModelSettings, Evaluator):
    """The settings of any judge."""

    provider: Annotated[Literal["openai", "openai_compatible", "anthropic"], Lower]
    rubric_text: str | None = Field(None, description="What a good output is.")
    rubric_file: str | None = Field(None, description="A text file holding the rubric.")
    preset: Annotated[Literal["grounded", "relevant", "correct", "refuses"] | None, Lower] = Field(
        None, description="A ready-made rubric."
    )
    field: str | None = Field(None, description="The part of the output to show; default: all.")
    context_field: str | None = Field(None, description="Where the retrieved passages are.")
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int = Field(4096, ge=1, description="For the reply and any hidden reasoning.")
    media: Annotated[Literal["input", "output", "all"] | None, Lower] = Field(
        None, description="Show the judge the case's recorded media of this role."
    )
    video_frames: int | list[float] | None = Field(None, description="A count, or seconds.")
    audio: Annotated[Literal["transcribe", "native"] | None, Lower] = None
    transcriber: TranscriberSettings | None = None

    @field_validator("video_frames", mode="before")
    @classmethod
    def _count_or_times(cls, given: Any) -> Any:
        times = isinstance(given, list) and all(is_number(t) and 0 <= t < 1e6 for t in given)
        count = str(len(given) if times else given)
        if given is None or (count.isdecimal() and 1 <= int(count) <= MAX_IMAGES):
            return given
        raise ValueError(f"give a count, or a list of seconds such as [0.5, 2]: 1 to {MAX_IMAGES}.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.require_one_of("rubric_text", "rubric_file", "preset")
        if self.preset == "grounded" and not self.context_field:
            raise SettingError("add `context_field`, the path of the passages.", "preset")
        if self.extract and self.context_field and not self.context_field.startswith(_CASE_PARTS):
            problem = "this would cut away the passages at `context_field`. Use `field` instead."
            raise SettingError(problem, "extract")
        if self.provider == "openai_compatible" and not self.base_url:
            raise SettingError("add `base_url`, such as http://localhost:11434/v1.", "provider")
        for key in ("video_frames", "audio", "transcriber"):
            if getattr(self, key) and not self.media:
                raise SettingError("this needs `media: input`, `output` or `all`.", key)
        if self.audio == "native" and self.provider == "anthropic":
            raise SettingError("Anthropic's models do not hear. Use a `transcriber`.", "audio")
        if self.audio == "native" and self.transcriber:
            raise SettingError("give `audio: native` or `transcriber`, not both.", "audio")
        if self.audio == "transcribe" and not self.transcriber:
            raise SettingError("add a `transcriber` with its `model`.", "audio")
        return self

    @property
    def defaults(self) -> Defaults | None:
        return PROVIDERS[self.provider].defaults

    @property
    def output_path(self) -> str | None:
        return self.field

    @property
    def prompt(self) -> Prompt:
        raise NotImplementedError

    @property
    def needs_media(self) -> bool:  # type: ignore[override]
        return self.media is not None

    def may_read_media(self) -> bool:
        return self.needs_media

    def key_variables(self) -> list[str]:
        models = self, self.transcriber
        return [model.key_variable for model in models if model and model.key_variable]

    def definition(self, files: ProjectFiles) -> dict[str, Any]:
        unversioned = {"base_url", "api_key_env", "timeout_s", "retries", "max_tokens", "known_bad"}
        unversioned |= {"rubric_text", "rubric_file"}
        parts = {
            **super().definition(files),
            "rubric": self.rubric(files),
            "prompt": self.prompt.version,
            "video_frames": self.media and (self.video_frames or _DEFAULT_FRAMES),
            "audio": "native" if self.audio == "native" else None,
            "transcriber": self.transcriber and self.transcriber.definition,
        }
        return {
            k: value for k, value in parts.items() if value is not None and k not in unversioned
        }

    def metric(self, files: ProjectFiles) -> Metric:
        address = digest(self.base_url, self.transcriber and self.transcriber.base_url)
        return replace(super().metric(files), judged=True, served_by=address)

    def rubric(self, files: ProjectFiles) -> str:
        """The rubric, normalised so that no editor or git setting changes the judge's version."""
        if self.preset:
            return PRESETS[self.preset]
        text = files.read_text(self.rubric_file, MB) if self.rubric_file else self.rubric_text
        lines = unicodedata.normalize("NFC", text or "").strip().splitlines()
        if not lines:
            key = "rubric_file" if self.rubric_file else "rubric_text"
            raise SettingError("the rubric is empty. Say what a good output is.", key)
        return "\n".join(line.rstrip() for line in lines)

    def applies_to(self, case: Case) -> bool:
        if self.preset == "correct" and case.expected in (ABSENT, None):
            return False
        return super().applies_to(case)

    def check_cases(self, cases: Sequence[Case], files: ProjectFiles) -> None:
        if self.preset == "correct" and all(case.expected is ABSENT for case in cases):
            raise no_reference_error(cases, None, "preset")
        super().check_cases(cases, files)

    def shown_part(self, sample: Sample, output: Any) -> dict[str, Any]:
        """What the judge sees of an output: its field, and its context if that is asked for.

        Raises AbsentFieldError if the output lacks either.
        """
        shown = {"output": lookup(output, self.field)}
        if shown["output"] is ABSENT:
            raise AbsentFieldError(f"the output has no `{self.field}`")
        if path := self.context_field:
            root, _, rest = path.partition(".")
            if root in _CASE_PARTS:
                context = lookup(getattr(sample, root), rest)
            else:
                context = lookup(output, path.removeprefix("output."))
            if context is ABSENT and root in _CASE_PARTS:
                raise MissingEvidenceError("ContextError", f"the case has no `{path}`")
            if context is ABSENT:
                raise AbsentFieldError(f"the output has no `{path}`")
            shown["context"] = context
        return shown

    def shown_media(self, media: Sequence[MediaItem]) -> list[MediaItem]:
        return [item for item in media if self.media in ("all", item.role)]

    def _connect(self, tools: GradingContext) -> Connection:
        provider, prompt = PROVIDERS[self.provider], self.prompt
        chat = Chat(provider, Endpoint("judge", provider.path, self, tools))
        instructions = prompt.template.format(rubric=self.rubric(tools.files))
        request = ChatRequest(
            self.model, instructions, prompt.schema, self.max_tokens, self.temperature
        )
        if self.video_frames:
            require_ffmpeg()
        transcriber = Transcriber.shared(self.transcriber, tools) if self.transcriber else None
        frames = self.video_frames or _DEFAULT_FRAMES
        media = AttachmentBuilder(self.criterion, frames, self.audio == "native", transcriber)
        return Connection(chat, prompt, request, media)

    async def start(self, tools: GradingContext) -> Grader:
        connection = self._connect(tools)

        async def grade(sample: Sample) -> Verdict:
            spent: list[Usage] = []
            try:
                verdict = await self.judge(sample, connection, spent)
            except MissingEvidenceError as error:
                verdict = Verdict("missing", failure=error.failure)
            return replace(verdict, usage=sum(spent, Usage()) if spent else None)

        return grade

    async def judge(self, sample: Sample, connection: Connection, spent: list[Usage]) -> Verdict:
        """Judge one sample, adding the cost of each call to `spent`."""
        raise NotImplementedError


class AbsentFieldError(Exception):
    """An output lacks the part that the judge is to see."""


class KnownBadOutput(Settings):
    case: str = Field(description="The id of the case that it answers.")
    output: Any = Field(description="An output that the judge must fail.")
    input_media: Annotated[list[str], OneOrMany] = Field([], description="The input's files.")
    output_media: Annotated[list[str], OneOrMany] = Field([], description="The output's files.")


class RubricJudge(ModelJudge):
    type: Literal["rubric_judge"]
    scale: tuple[int, int] | None = Field(None, description="Score from low to high, as [1, 5].")
    known_bad: list[KnownBadOutput] = Field([], description="Outputs to test the judge on.")

    @field_validator("scale")
    @classmethod
    def _rising(cls, scale: tuple[int, int] | None) -> tuple[int, int] | None:
        if scale and not 0 < scale[1] - scale[0] <= MAX_SCALE:
            raise ValueError(f"give the worst score, then the best, at most {MAX_SCALE} apart.")
        return scale

    @property
    def prompt(self) -> Prompt:
        with_context = bool(self.context_field)
        return score_prompt(with_context, *self.scale) if self.scale else pass_prompt(with_context)

    def metric(self, files: ProjectFiles) -> Metric:
        metric = super().metric(files)
        if self.scale is None:
            return metric
        return replace(metric, kind="score", low=float(self.scale[0]), high=float(self.scale[1]))

    def check_cases(self, cases: Sequence[Case], files: ProjectFiles) -> None:
        super().check_cases(cases, files)
        ids = {case.id for case in cases} if self.known_bad else set()
        for index, bad in enumerate(self.known_bad):
            if bad.case not in ids:
                problem = "no case has this id. Name a case of the dataset."
                raise SettingError(problem, "known_bad", index, "case")

    async def judge(self, sample: Sample, connection: Connection, spent: list[Usage]) -> Verdict:
        try:
            outputs = self.shown_part(sample, sample.output)
        except AbsentFieldError as error:
            return self._worst(str(error), NO_FIELD)
        items = self.shown_media(sample.media)
        if self.media and not items:
            role = self.media.replace("all", "input or output")
            return self._worst(f"no {role} media recorded", {})
        media = await connection.media.build(items, connection.media.bytes_per_image(items), spent)
        if media.fault:
            return self._worst(media.fault, media.facts)
        value, verdict = await connection.ask(sample, outputs, media, spent)
        if value is None:
            return verdict
        if self.scale:
            return replace(verdict, outcome="scored", score=float(value))
        return replace(verdict, outcome="passed" if value else "failed")

    def _worst(self, reason: str, facts: dict[str, str | int]) -> Verdict:
        """The verdict on an output that cannot be shown to the model."""
        if self.scale:
            return Verdict("scored", float(self.scale[0]), reason, facts=facts)
        return Verdict("failed", reason=reason, facts=facts)


class PairwiseJudge(ModelJudge):
    type: Literal["pairwise_judge"]

    @property
    def prompt(self) -> Prompt:
        return winner_prompt(bool(self.context_field))

    def metric(self, files: ProjectFiles) -> Metric:
        return replace(super().metric(files), kind="preference", low=-1.0, high=1.0)

    async def judge(self, sample: Sample, connection: Connection, spent: list[Usage]) -> Verdict:
        baseline = sample.baseline
        assert baseline
        if baseline.output is ABSENT:
            raise _no_comparison("its outputs were withheld; add `raw_outputs` to `egress`")
        items = self.shown_media(sample.media)
        inputs = [item for item in items if item.role == "input"]
        new_items = [item for item in items if item.role == "output"]
        old_items = [item for item in self.shown_media(baseline.media) if item.role == "output"]
        # An output that the judge cannot see loses. One of the baseline's is never a win.
        try:
            new_parts = self.shown_part(sample, sample.output)
        except AbsentFieldError as error:
            return Verdict("scored", -1.0, str(error))
        try:
            old_parts = self.shown_part(sample, baseline.output)
        except AbsentFieldError:
            raise _no_comparison("its output lacks `field` or `context_field`") from None
        if old_items and not new_items:
            return Verdict("scored", -1.0, "no output media recorded")
        if new_parts == old_parts and [i.sha256 for i in new_items] == [
            i.sha256 for i in old_items
        ]:
            return Verdict("scored", 0.0)
        if baseline.scrubbed and not old_items and _PLACEHOLDER.search(as_json(old_parts)):
            raise _no_comparison("a credential or inline media was removed from its output")
        if old_items and not await all_intact(old_items):
            raise _no_comparison(
                "its media is gone or was overwritten; add `artifacts` to `egress`"
            )
        size = connection.media.bytes_per_image([*items, *old_items])
        shared, new_media, old_media = [
            await connection.media.build(some, size, spent)
            for some in (inputs, new_items, old_items)
        ]
        if new_media.fault:
            return Verdict("scored", -1.0, new_media.fault)
        if shared.fault or old_media.fault:
            raise _no_comparison("its media cannot be read")
        new, old = Side(new_parts, new_media), Side(old_parts, old_media)
        return await connection.ask_both_ways(sample, shared, new, old, spent)


def _no_comparison(why: str) -> MissingEvidenceError:
    return MissingEvidenceError("BaselineError", f"the judge cannot see the baseline: {why}")
