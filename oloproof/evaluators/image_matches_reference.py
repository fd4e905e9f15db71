"""`image_matches_reference`: every recorded image looks like the reference."""

from typing import TYPE_CHECKING, Literal

from oloproof.evaluators.media_reference import MatchesReference

if TYPE_CHECKING:
    from oloproof.media.measuring import Measurement


class ImageMatchesReference(MatchesReference):
    type: Literal["image_matches_reference"]

    kind = "image"

    def differences(self, found: "Measurement", reference: "Measurement") -> list[str]:
        assert found.look
        assert reference.look
        fault = found.look.unlike(reference.look, self.max_distance, self.max_colour_distance)
        return [fault] if fault else []
