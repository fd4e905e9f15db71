"""Read the results that another evaluation tool wrote, as a run."""

PROVIDES: dict[str, dict[str, str]] = {}
