"""Small edits to the runs that `run_of` makes."""

from msgspec.structs import replace


def edited(run, positions, **fields):
    """The run, with `fields` set on the cases at `positions`."""
    cases = (replace(c, **fields) if at in positions else c for at, c in enumerate(run.cases))
    return replace(run, cases=tuple(cases))


def sliced(run, **names):
    """The run, with each case in the slice of `s` that `names` gives its id, or in `other`."""
    return replace(
        run, cases=tuple(replace(c, slices={"s": names.get(c.id, "other")}) for c in run.cases)
    )
