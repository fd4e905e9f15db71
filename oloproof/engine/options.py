"""How one run differs from the next."""

from dataclasses import dataclass, field

from oloproof.engine.shards import Shard
from oloproof.model.observer import Observer
from oloproof.model.run import Run


@dataclass(frozen=True)
class RunOptions:
    baseline: Run | None = None
    reuse: bool = False
    whole: bool = False
    """Ignore `early_stopping`, as a baseline must."""
    shard: Shard | None = None
    wait_s: float | None = None
    observer: Observer = field(default_factory=Observer)
