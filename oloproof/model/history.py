"""The record of earlier baselines, which each baseline carries forward."""

from oloproof.model.values import Record


class History(Record, frozen=True):
    """What is known of the baselines before this one."""
