"""What a picture looks like, in a form small enough to keep and compare."""

from functools import cached_property

from PIL import Image

from oloproof.media.images import flattened, is_flat

SIDE = 32
"""The size that the perceptual hash works at."""
_COLOUR_GRID = 4
_SAME_SHADE = 8


class Look:
    def __init__(self, picture: Image.Image) -> None:
        self._small = flattened(
            picture.resize((SIDE, SIDE), Image.Resampling.LANCZOS, reducing_gap=2)
        )

    @cached_property
    def _hash(self) -> int:
        from imagehash import phash

        return int(str(phash(self._small)), 16)

    @cached_property
    def _colours(self) -> bytes:
        return self._small.reduce(SIDE // _COLOUR_GRID).tobytes()

    def unlike(self, reference: "Look", max_distance: int, max_colour: int | None) -> str | None:
        """How it differs, as the end of a sentence, if it does by more than the limits."""
        flat = is_flat(self._small)
        if flat != is_flat(reference._small):
            return f"is {'' if flat else 'not '}blank, and the reference is{' not' if flat else ''}"
        if flat:
            # A flat picture's hash is made of rounding errors, so only its colour can speak.
            max_colour = _SAME_SHADE if max_colour is None else min(max_colour, _SAME_SHADE)
        elif (bits := (self._hash ^ reference._hash).bit_count()) > max_distance:
            return f"is {bits} bits from the reference, above max_distance {max_distance}"
        if max_colour is None:
            return None
        cells = zip(self._colours, reference._colours, strict=True)
        if (levels := max(abs(ours - theirs) for ours, theirs in cells)) <= max_colour:
            return None
        limit = "the limit for blanks," if flat else "max_colour_distance"
        return f"differs from the reference in colour by {levels}, above {limit} {max_colour}"
