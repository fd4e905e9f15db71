"""The record of earlier baselines, which each baseline carries forward."""

from msgspec.structs import replace

from oloproof.model.policy import Override, Scope
from oloproof.model.values import Record

MAX_POINTS = 200
Values = tuple[float | None, ...]
"""One case's value in each of its calls. None is missing."""


class Level(Record, frozen=True):
    """A metric's estimate and interval. None stands for no estimate, or no bound."""

    estimate: float | None
    lower: float | None
    upper: float | None


class Point(Record, frozen=True):
    """One baseline."""

    run_id: str
    created_at: str
    commit: str
    version: str
    levels: dict[str, Level]
    """By metric, for those that have a rule."""
    overrides: dict[str, Override] = {}
    """By rule: the blocks that a person cleared to let this version in."""
    changes: tuple[str, ...] = ()
    """How the suite differs from that of the point before, such as `3 cases added`."""


class Mark(Record, frozen=True):
    """The best that the base branch is shown to have done on one metric, in one scope."""

    metric: str
    scope: Scope
    lower_is_better: bool
    run_id: str
    commit: str
    """The run and the commit that set the mark."""
    best: float | None = None
    present: float | None = None
    """The mean of the mark and that of the newest baseline, over the cases that both have.
    None if the mark starts at that baseline."""
    slid: bool = False
    """The newest baseline is shown to be worse than the mark."""
    rising: bool = False
    """The newest baseline is shown to be better. The one after it will set the new mark."""
    values: dict[str, Values] = {}
    """By case id. A case is left out if its values are those of the newest baseline."""
    firm: bool = False
    """It is kept for the rules that cannot be overridden, so no other rule's override lowers it."""


class History(Record, frozen=True):
    points: tuple[Point, ...] = ()
    """The last `MAX_POINTS` baselines, oldest first. The run that carries them is the last."""
    marks: tuple[Mark, ...] = ()

    def only_of(self, metrics: set[str]) -> "History":
        """The history without the marks of other metrics, whose values may have to be withheld."""
        return replace(self, marks=tuple(mark for mark in self.marks if mark.metric in metrics))
