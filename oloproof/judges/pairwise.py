"""`pairwise_judge`: which is better, the baseline's output or this one."""

from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from oloproof.files import ProjectFiles
from oloproof.judges.attachments import ShownMedia
from oloproof.judges.prompts import ORDER_MATTERED, Prompt, winner_prompt
from oloproof.judges.rubric import AbsentFieldError, Connection, ModelJudge
from oloproof.media.files import all_intact
from oloproof.model.case import Sample, Usage, Verdict
from oloproof.model.errors import MissingEvidenceError
from oloproof.model.run import Metric
from oloproof.model.values import ABSENT

_FOR_A = {"a": 1.0, "b": -1.0, "tie": 0.0}


class _Side(NamedTuple):
    """What the judge is shown of one of the two outputs."""

    parts: dict[str, Any]
    media: ShownMedia


class PairwiseJudge(ModelJudge):
    type: Literal["pairwise_judge"]

    @property
    def prompt(self) -> Prompt:
        return winner_prompt(bool(self.context_field))

    def metric(self, files: ProjectFiles) -> Metric:
        return replace(super().metric(files), kind="preference", low=-1.0, high=1.0)

    async def judge(self, sample: Sample, connection: Connection, spent: list[Usage]) -> Verdict:
        """Score 1 if this output wins in both orders, -1 if it loses in both, and else 0."""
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
        new, old = _Side(new_parts, new_media), _Side(old_parts, old_media)
        return await _ask_both_ways(sample, shared, new, old, connection, spent)


def _no_comparison(why: str) -> MissingEvidenceError:
    return MissingEvidenceError("BaselineError", f"the judge cannot see the baseline: {why}")


async def _ask_both_ways(
    sample: Sample,
    shared: ShownMedia,
    new: _Side,
    old: _Side,
    connection: Connection,
    spent: list[Usage],
) -> Verdict:
    scores, rationales = [], []
    for a, b, sign, new_name in ((old, new, -1, "B"), (new, old, 1, "A")):
        winner, verdict = await connection.ask(sample, *_as_a_and_b(shared, a, b), spent)
        if winner is None:
            return verdict
        scores.append(sign * _FOR_A[winner.lower()] or 0.0)
        rationales.append(f"With this output as {new_name}: {verdict.rationale}")
    consistent = scores[0] == scores[1]
    return replace(
        verdict,
        outcome="scored",
        score=scores[0] if consistent else 0.0,
        rationale=" ".join(rationales),
        facts={**verdict.facts, ORDER_MATTERED: int(not consistent)},
    )


def _as_a_and_b(shared: ShownMedia, a: _Side, b: _Side) -> tuple[dict[str, Any], ShownMedia]:
    """Both outputs under names that do not tell which is the baseline's."""
    outputs = {}
    media = ShownMedia(list(shared.attachments), dict(shared.transcripts), dict(shared.facts))
    for name, side in (("A", a), ("B", b)):
        outputs[name] = side.parts["output"]
        if "context" in side.parts:
            outputs[f"context of {name}"] = side.parts["context"]
        media.attachments += [x._replace(name=f"{name}: {x.name}") for x in side.media.attachments]
        media.transcripts |= {f"{name}: {k}": said for k, said in side.media.transcripts.items()}
        media.facts |= side.media.facts
    return outputs, media
