"""Read tables as people save them: CSV, TSV and workbooks. Every cell comes out as text."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from oloproof.model.errors import ConfigError, suggest

MAX_ROW_CHARACTERS = 16 * 1024 * 1024
_HEADER_SEARCH_LINES = 50
_DELIMITERS = ",;\t|"

Line = tuple[int, list[str]]
"""The cells of a row, with the number of the line that it starts on."""
Cells = dict[Any, str]
"""A row's cells by heading, or by number for a column that has none."""
IsKey = Callable[[str], bool]
"""Recognizes a heading that the header row must have."""


class NoHeaderError(ConfigError):
    """No row near the top has the heading that was looked for."""


def table_rows(text: str, name: str, is_key: IsKey, key_column: str) -> Iterator[tuple[int, Cells]]:
    """Each row of a CSV or TSV that is not empty, with the line it starts on."""
    return named_rows(text_lines(text, name, is_key), name, is_key, key_column)


def text_lines(text: str, name: str, is_key: IsKey | None) -> Iterator[Line]:
    """Split a CSV or TSV into rows, from its header on if it has one."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = list(io.StringIO(text, newline=None))
    delimiters = "\t" + _DELIMITERS if ".tsv" in name.lower() else _DELIMITERS
    header = _find_header(lines, delimiters, is_key) if is_key else None
    if not header and (declared := re.match(r"sep=(.)\r?\n", text)):  # Excel's hint.
        header = 1, declared[1]
    skipped, delimiter = header or (0, _likeliest_delimiter(lines, delimiters))
    del lines[:skipped]
    if delimiter == "\t" and '"' in text and _quotes_are_text(lines):
        reader = csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    else:
        first = lines[0] if lines else ""
        spaced = first.count(delimiter) == first.count(f"{delimiter} ") > 0
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    number = skipped + 1
    try:
        for cells in reader:
            yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"{name}:{number}: not valid CSV ({error}). Close the quotes around the cell, and "
            "double any quote inside it."
        ) from None


def _find_header(lines: list[str], delimiters: str, is_key: IsKey) -> tuple[int, str] | None:
    """The index of the first line that has a key column, and the delimiter that it uses."""
    for index, line in enumerate(lines[:_HEADER_SEARCH_LINES]):
        splits = {d: _first_rows([line[:100_000]], d)[0] for d in delimiters}
        delimiter = max(splits, key=lambda candidate: len(splits[candidate]))
        if any(is_key(cell.strip()) for cell in splits[delimiter]):
            return index, delimiter
    return None


def _likeliest_delimiter(lines: list[str], delimiters: str) -> str:
    """The delimiter that splits most of the first rows into the same number of cells."""

    def fit(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in _first_rows(lines, delimiter) if len(row) > 1)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    return max(delimiters, key=fit)


def _first_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    with suppress(csv.Error):
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return list(islice(reader, _HEADER_SEARCH_LINES))
    return [[]]


def _quotes_are_text(lines: list[str]) -> bool:
    """Whether a tab-separated file was written without quoting, as most programs write one.

    That shows when quoting would fail, or would join lines that are each a whole row.
    """
    tabs = lines[0].count("\t")
    reader, start = csv.reader(lines, delimiter="\t", strict=True), 0
    try:
        for _ in reader:
            joined = [line for line in lines[start : reader.line_num] if line.strip()]
            start = reader.line_num
            if len(joined) > 1 and all(n.count("\t") == tabs > 0 and n[0] != "\t" for n in joined):
                return True
    except csv.Error:
        whole_rows = all(line.count("\t") == tabs for line in lines if line.strip())
        return whole_rows and not all(cell.startswith('"') for cell in lines[0].split("\t"))
    return False


def sheet_lines(
    data: bytes, name: str, sheet: str | None, is_key: IsKey | None, max_bytes: int
) -> list[Line]:
    """The rows of the named sheet, or of the only one that has a table of cases."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(io.BytesIO(data)):
            parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
            if sum(part.file_size for part in parts) > max_bytes:
                raise ConfigError(f"{name}: unpacks to more than {max_bytes >> 20} MB. Split it.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet is not None and sheet not in book.sheet_names:
            remedy = suggest(sheet, book.sheet_names, "sheets")
            raise ConfigError(f"{name}: there is no sheet `{sheet}`. {remedy}")
        titles = book.sheet_names if sheet is None else [sheet]
        grids = {title: _grid(book, title) for title in titles}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ConfigError(f"{name}: not a readable workbook ({error}). Save it again.") from None
    tables = [title for title, grid in grids.items() if _holds_table(grid, is_key)]
    if len(tables) > 1:
        raise ConfigError(
            f"{name}: several sheets hold a table: {', '.join(tables)}. Choose one with `rows`, "
            f"as in `dataset: {{path: ..., rows: {tables[0]}}}`."
        )
    grid = grids[tables[0]] if tables else next(filter(None, grids.values()), [])
    return [(number, [_cell_text(cell) for cell in row]) for number, row in enumerate(grid, 1)]


def _grid(book: Any, title: str) -> list[list[Any]]:
    """A sheet's values. A cell that is merged over several rows belongs to each of them."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # It is an .ods file.
        sheet, merged = book.get_sheet_by_name(title, load_merged_cells=False), ()
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in merged:
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _holds_table(grid: list[list[Any]], is_key: IsKey | None) -> bool:
    cells = (str(cell).strip() for row in grid[:_HEADER_SEARCH_LINES] for cell in row)
    return any(map(is_key or bool, cells))


def _cell_text(cell: Any) -> str:
    """A workbook's cell as a spreadsheet would write it in a CSV, with dates in ISO form."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() else f"{cell:.15g}"
    return str(cell)


def _is_filled(line: Line) -> bool:
    """False for an empty row, and for a code fence around a table that was pasted."""
    return "".join(line[1]).strip() not in ("", "```", "```csv", "```tsv")


def named_rows(
    lines: Iterable[Line], name: str, is_key: IsKey, key_column: str, numbers: Collection[int] = ()
) -> Iterator[tuple[int, Cells]]:
    """The rows below the header, which is the first row with a key column.

    `key_column` describes that column in the error. `numbers` are columns to give by number too.
    """
    filled = filter(_is_filled, lines)
    first = ""
    for number, cells in islice(filled, _HEADER_SEARCH_LINES):
        header, first = [cell.strip() for cell in cells], first or ",".join(cells)[:200]
        if any(map(is_key, header)):
            _refuse_repeated_columns(header, f"{name}:{number}")
            break
    else:
        problem = f"{name}:1: no header row with {key_column}."
        raise NoHeaderError(f"{problem} The file starts with `{first}`.", public=problem)
    columns: dict[Any, int] = {heading: at for at, heading in enumerate(header) if heading}
    columns |= {column: column - 1 for column in numbers if column <= len(header)}
    used = set(columns.values())
    for number, cells in filled:
        if cells[0].strip() == header[0] and [cell.strip() for cell in cells] == header:
            continue  # Files that were joined repeat their header.
        for at, cell in enumerate(cells):
            is_row_number = at == 0 and cell.isdecimal()
            if at not in used and cell.strip() and not is_row_number:
                raise ConfigError(
                    f"{name}:{number}: cell {at + 1} is under no column name. Put quotes around "
                    "a cell that holds the delimiter, or name the column."
                )
        yield number, {key: cells[at] if at < len(cells) else "" for key, at in columns.items()}


def _refuse_repeated_columns(header: list[str], place: str) -> None:
    first: dict[str, int] = {}
    for number, column in enumerate(header, 1):
        if column and first.setdefault(column.lower(), number) != number:
            raise ConfigError(
                f"{place}: `{column}` heads both column {first[column.lower()]} and column "
                f"{number}. Rename or remove one."
            )


def is_usual_heading(cell: str) -> bool:
    return cell.strip().lower() in ("input", "question", "user_input", "query", "prompt", "text")


def numbered_rows(lines: Iterable[Line], name: str) -> Iterator[tuple[int, Cells]]:
    """The rows of a table that has no header, with their cells numbered from 1."""
    filled = filter(_is_filled, lines)
    top = list(islice(filled, _HEADER_SEARCH_LINES))
    if not top:
        return
    counts = [sum(bool(cell.strip()) for cell in cells) for _, cells in top]
    if counts[0] == 1 < min(counts[-3:]):
        raise ConfigError(
            f"{name}:{top[0][0]}: this row has one cell, and may be a title. Remove it, or fill "
            "it in."
        )
    if any(map(is_usual_heading, top[0][1])):
        raise ConfigError(
            f"{name}:{top[0][0]}: this row looks like a header, and would become a case. Map the "
            "columns by their headings."
        )
    width = len(top[0][1])
    for number, cells in chain(top, filled):
        if len(cells) != width:
            raise ConfigError(
                f"{name}:{number}: this row has {len(cells)} cells, and the first has {width}. "
                "Put quotes around a cell that holds the delimiter, and remove any title."
            )
        yield number, dict(enumerate(cells, 1))
