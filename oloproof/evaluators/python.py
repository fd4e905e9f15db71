"""`python`: a check or a bounded score written by the user."""

from typing import Any, Literal, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from oloproof.evaluators.base import Evaluator, Grader, GradingContext, shown
from oloproof.files import ProjectFiles
from oloproof.model.case import Sample, Verdict
from oloproof.model.errors import ConfigError, MissingEvidenceError
from oloproof.model.run import Metric
from oloproof.model.values import is_number
from oloproof.secrets import excerpt
from oloproof.settings import Seconds, SettingError
from oloproof.usercode.declarations import declaration_of
from oloproof.usercode.dependencies import helper_digests
from oloproof.usercode.host import CallRequest
from oloproof.usercode.opened_files import OpenedFiles
from oloproof.usercode.process import (
    CallableSetting,
    ask,
    code_digest,
    name_of,
    open_function,
)

_ROUNDING = 1e-6
"""The share of its range by which a score may overshoot, as a 32-bit cosine does."""


class PythonEvaluator(Evaluator):
    type: Literal["python"]
    callable: CallableSetting = Field(description="module:function, beside the config.")
    score_range: tuple[float, float] | None = Field(None, description="[low, high] of a score.")
    timeout_s: Seconds = 60

    # The function may read files or services that no digest covers.
    self_contained = False
    operational_keys = frozenset({"timeout_s", "callable"})

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        if self.score_range and self.score_range[0] >= self.score_range[1]:
            raise SettingError("write it as [low, high], with low below high.", "score_range")
        return self

    def definition(self, files: ProjectFiles) -> dict[str, Any]:
        code = [
            code_digest(self.callable, files, with_state=True),
            declaration_of(self.callable).version,
        ]
        return {**super().definition(files), "callable": name_of(self.callable), "code": code}

    def metric(self, files: ProjectFiles) -> Metric:
        metric = super().metric(files)
        if not isinstance(self.callable, str):
            metric = replace(metric, files=helper_digests(self.callable))
        if not self.score_range:
            return metric
        low, high = self.score_range
        return replace(metric, kind="score", low=low, high=high, revision=1)

    async def start(self, tools: GradingContext) -> Grader:
        function = await tools.cleanup.enter_async_context(
            open_function(self.callable, tools.files.root, self.timeout_s, tools.observer.printed)
        )
        declared = function.loaded.declaration.score_range
        if declared and declared != self.score_range:
            raise ConfigError(
                f"`{name_of(self.callable)}` declares a score. Set `score_range: "
                f"{list(declared)}` on the evaluator `{self.criterion}` in the config."
            )
        opened = tools.opened[self.criterion] = OpenedFiles(self.callable, tools.files)
        opened.add(function.loaded.opened)

        async def grade(sample: Sample) -> Verdict:
            answer = await ask(function, CallRequest(sample=sample))
            opened.add(answer.opened, sample)
            if answer.failure:
                return Verdict("missing", failure=answer.failure)
            return self._verdict(answer.value)

        return grade

    def _verdict(self, returned: Any) -> Verdict:
        value, reason = returned, ""
        if isinstance(returned, list) and len(returned) == 2:
            value, reason = returned[0], excerpt(str(returned[1] or ""), 2000)
        if not self.score_range:
            if isinstance(value, bool):
                return Verdict("passed" if value else "failed", reason=reason)
            wanted = "True or False (a score needs `score_range`)"
        else:
            low, high = self.score_range
            is_score = is_number(value) or (isinstance(value, bool) and (low, high) == (0, 1))
            slack = _ROUNDING * (high - low)
            if is_score and low - slack <= value <= high + slack:
                return Verdict("scored", score=float(min(max(value, low), high)), reason=reason)
            wanted = f"a number from {low:g} to {high:g}"
        summary = f"the evaluator must return {wanted}"
        raise MissingEvidenceError("VerdictError", summary, f"it returned {shown(returned)}")
