"""What a section of the audit reports."""

from dataclasses import dataclass, field

ALLOWED_ERROR = 0.025


@dataclass
class Table:
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]] = field(default_factory=list)
    misses: list[str] = field(default_factory=list)

    def add(self, *cells, met=True):
        """Add a row. One whose target is not `met` fails the audit."""
        row = tuple(map(str, cells))
        self.rows.append(row if met else (*row[:-1], f"{row[-1]} MISSED"))
        if not met:
            self.misses.append(f"{self.title}: {', '.join(row)}")

    def __str__(self):
        rows = [self.columns, ("---",) * len(self.columns), *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
        return "\n".join([f"## {self.title}", *lines])
