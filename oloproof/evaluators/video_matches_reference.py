"""`video_matches_reference`: every recorded video shows what the reference does, when it does."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from oloproof.evaluators.base import Grader, Tools
from oloproof.evaluators.media_reference import MatchesReference
from oloproof.media.frames import middles
from oloproof.media.programs import require_ffmpeg

if TYPE_CHECKING:
    from oloproof.media.measuring import Measurement


class VideoMatchesReference(MatchesReference):
    type: Literal["video_matches_reference"]
    frames: int = Field(8, ge=1, le=100, description="How many moments are compared.")
    duration_tolerance_s: float = Field(0.5, ge=0, description="How far the lengths may differ.")

    kind = "video"

    async def start(self, tools: Tools) -> Grader:
        require_ffmpeg()
        self.measurer(tools).frame_counts.add(self.frames)
        return await super().start(tools)

    def differences(self, found: "Measurement", reference: "Measurement") -> list[str]:
        own, wanted = found.picture, reference.picture
        assert own
        assert wanted
        if abs(own.duration_s - wanted.duration_s) > self.duration_tolerance_s:
            return [
                f"lasts {own.duration_s:g} s and the reference {wanted.duration_s:g} s, further "
                f"apart than duration_tolerance_s {self.duration_tolerance_s:g}"
            ]
        moments = middles(own.duration_s, self.frames), middles(wanted.duration_s, self.frames)
        limits = self.max_distance, self.max_colour_distance
        for own_s, wanted_s in zip(*moments, strict=True):
            look = own.look_at(own_s)
            faults = (look.unlike(near, *limits) for near in wanted.looks_near(wanted_s))
            if (closest := next(faults)) and all(faults):
                return [f"at {own_s:.2f} s {closest}"]
        return []
