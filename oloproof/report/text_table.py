"""Tables for a terminal. They never wrap, so each row can be searched for."""

import io
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from oloproof.report.inert import plain

_COLOURS = {
    "PASS": "green",
    "FAIL": "bold red",
    "INSUFFICIENT_EVIDENCE": "yellow",
    "MANUAL_REVIEW": "magenta",
}


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], colour: bool = False) -> str:
    table = Table(*header, box=box.SQUARE)
    for row in rows:
        table.add_row(*(Text(plain(cell), _COLOURS.get(cell, "")) for cell in row))
    page = io.StringIO()
    system = "standard" if colour else None
    Console(file=page, width=100_000, color_system=system, force_jupyter=False).print(table)  # type: ignore[arg-type]
    return page.getvalue().rstrip("\n")
