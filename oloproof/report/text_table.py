"""Tables for a terminal. They never wrap, so each row can be searched for."""

from collections.abc import Iterable, Sequence

from rich.box import SQUARE
from rich.cells import cell_len

from oloproof.report.inert import plain

_COLOURS = {"PASS": 32, "FAIL": 31, "INSUFFICIENT_EVIDENCE": 33, "MANUAL_REVIEW": 35}


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], colour: bool = False) -> str:
    """Not `rich.table`, whose layout takes half a millisecond a row."""
    lines = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)]

    def drawn(cell: str, width: int) -> str:
        shown = f"\x1b[{_COLOURS[cell]}m{cell}\x1b[0m" if colour and cell in _COLOURS else cell
        return f" {shown}{' ' * (width - 1 - cell_len(cell))}"

    head, *body = [f"│{'│'.join(map(drawn, line, widths))}│" for line in lines]
    rule = SQUARE.get_row(widths, "head")
    return "\n".join([SQUARE.get_top(widths), head, rule, *body, SQUARE.get_bottom(widths)])
