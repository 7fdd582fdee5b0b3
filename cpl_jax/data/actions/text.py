"""Parsing CSV and TSV files of numbers, as spreadsheets, pandas and NumPy save them."""

import csv
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_COMMENT = re.compile(r"sep=|#(?!N/A|#{3}|[A-Z/0]+[!?])")  # Spreadsheet errors start with # too.
_DATE_OR_TIME = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([T ]|$)|(\d+ days? )?\d+:\d\d")
_ONE_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,200 is either 1.2 or 1200.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:(?:\1\d{3})*(?!\1)[.,]\d+|(?:\1\d{3})+)")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?")


class _Row(NamedTuple):
    line_number: int
    cells: list[str]


def parse_table(
    text: str, is_ignored: Callable[[str], bool], infers_separators: bool = True
) -> tuple[Float[np.ndarray, "rows columns"], list[str]]:
    """Returns the values, and the lower-case column names if there is a header.

    Columns of dates or times of day are dropped, as are those whose name `is_ignored`.
    Without `infers_separators`, a comma separates cells if it can, and else marks decimals.
    """
    if "\0" in text:
        raise ValueError("the file is not UTF-8 text; save it as CSV in UTF-8")
    comment, rows, delimiter = _split_rows(text.replace("\N{MINUS SIGN}", "-"))
    if not rows:
        raise ValueError("the table has no rows")
    header = None
    if _has_header([row.cells for row in rows]):
        header = rows.pop(0).cells
    elif len(comment) == len(rows[0].cells) and not any(map(_is_number, comment)):
        header = comment  # As NumPy writes one.
    if not rows:
        raise ValueError("the table has a header but no numbers")
    if infers_separators and delimiter == "," and _is_one_decimal_column(header, rows):
        rows, delimiter = [_Row(row.line_number, [",".join(row.cells)]) for row in rows], ";"
    _check_shape(rows, width := len(header or rows[0].cells))
    names = [cell.casefold() for cell in header or ()]
    indices = [
        index
        for index in range(width)
        if not (names and is_ignored(names[index]))
        and not all(_DATE_OR_TIME.match(row.cells[index]) for row in rows)
    ]
    if not indices:
        raise ValueError("the table has no column of actions")
    cells = [row.cells[index] for row in rows for index in indices]
    if not infers_separators:
        cells = [cell.replace(",", ".") for cell in cells]
    return _parse_values(cells, rows, indices, delimiter), [
        names[index] for index in indices if names
    ]


def _split_rows(text: str) -> tuple[list[str], list[_Row], str]:
    """Returns the cells of the last leading comment, the other rows, and the delimiter."""
    all_lines = [line.strip(" ") for line in text.splitlines()]
    comments = [line.lstrip("# ") for line in itertools.takewhile(_COMMENT.match, all_lines)]
    lines = ["" if _COMMENT.match(line) else line for line in all_lines]
    while lines and not lines[-1].strip(",;\t"):
        lines.pop()
    filled = [line for line in lines if line.strip(",;\t")] or [""]
    # A header may have any of these characters inside a name, so the last line decides.
    delimiter = next((mark for mark in ";\t, " if mark in filled[-1]), ",")
    if all(line.endswith(delimiter) for line in filled[1:] or filled):
        lines = [line.removesuffix(delimiter) for line in lines]
    reader = csv.reader(
        [*(comments[-1:] or [""]), *lines], delimiter=delimiter, skipinitialspace=True
    )
    comment, *rows = (_Row(n, [cell.strip() for cell in cells]) for n, cells in enumerate(reader))
    # A row of empty cells after the first row is a missing action, and has to be refused.
    rows = list(itertools.dropwhile(lambda row: not any(row.cells), rows))
    return comment.cells, [row for row in rows if row.cells], delimiter


def _has_header(rows: Sequence[list[str]]) -> bool:
    """Pandas numbers unnamed columns from 0, and writes every float with a decimal point."""
    first, numbered = rows[0], [str(column) for column in range(len(rows[0]))]
    if first != numbered:
        return not any(map(_is_number, first)) or first == ["", *numbered[:-1]]
    is_integer = [cell.lstrip("-").isdigit() for row in rows[1:] for cell in row]
    if all(is_integer):
        return False
    if any(is_integer) or len(first) == 1:
        raise ValueError(
            f"the first line, {','.join(first)}, may be a header or an action; name the columns"
        )
    return True


def _is_one_decimal_column(header: Sequence[str] | None, rows: Sequence[_Row]) -> bool:
    """Returns whether lines such as `0,5` are one decimal number each, and not two integers."""
    if not all(_DECIMAL_COMMA.fullmatch(",".join(row.cells)) for row in rows):
        return False
    pairs = [row for row in rows if len(row.cells) == 2]
    if header or not pairs:
        return bool(header and pairs) and len(header or ()) == 1
    fractions = {row.cells[1] for row in pairs}
    if any(re.match(r"-0,|.*,0\d", ",".join(row.cells)) for row in pairs):
        return True
    # Decimals either have no trailing zeros, or all have the same number of digits.
    if len(pairs) == len(rows) and (fractions == {"1"} or "0" in fractions):
        return False
    raise ValueError(
        f"line {pairs[0].line_number}: {','.join(pairs[0].cells)!r} is ambiguous: it may be one "
        "number with a decimal comma, or two integers; add a header that names the columns"
    )


def _check_shape(rows: Sequence[_Row], width: int) -> None:
    for row in rows:
        if len(row.cells) != width:
            raise ValueError(f"line {row.line_number} has {len(row.cells)} cells; expected {width}")
    # In a single column, an empty cell looks like a blank line.
    spacings = {b.line_number - a.line_number for a, b in itertools.pairwise(rows)}
    if width == 1 and len(spacings) > 1:
        raise ValueError("the only column has an empty cell, or a stray blank line")


def _parse_values(
    cells: Sequence[str], rows: Sequence[_Row], indices: Sequence[int], delimiter: str
) -> Float[np.ndarray, "rows columns"]:
    """`cells` are those at `indices` of each of `rows`."""
    decimal_mark = _infer_decimal_mark(cells, delimiter)
    values = np.empty(len(cells))
    for position, cell in enumerate(cells):
        try:
            values[position] = _parse_number(cell, decimal_mark)
        except ValueError as error:
            row, column = divmod(position, len(indices))
            location = f"line {rows[row].line_number}, column {indices[column] + 1}"
            raise ValueError(f"{location}: {cell[:40]!r} {error}") from None
    return values.reshape(len(rows), -1)


def _infer_decimal_mark(cells: Sequence[str], delimiter: str) -> str:
    """Returns the decimal mark that the unambiguous cells show, or `""` if they show none."""
    if not any("," in cell for cell in cells):
        return "."
    marks = set()
    for cell in cells:
        if grouped := _GROUPED.fullmatch(cell):
            marks.add("," if grouped[1] == "." else ".")
        elif not _ONE_GROUP.fullmatch(cell):
            marks |= set(cell) & {".", ","}
    if not marks and delimiter == ";":
        return ","
    return marks.pop() if len(marks) == 1 else ""


def _parse_number(cell: str, decimal_mark: str) -> float:
    if "," in cell or decimal_mark != ".":
        if grouped := _GROUPED.fullmatch(cell):
            cell = cell.replace(grouped[1], "")
        elif _ONE_GROUP.fullmatch(cell) and not decimal_mark:
            raise ValueError(
                "is ambiguous: its separator may mark decimals or thousands; "
                "save the table with decimal points and without thousands separators"
            )
        elif _ONE_GROUP.fullmatch(cell) and decimal_mark not in cell:
            cell = re.sub("[.,]", "", cell)
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None


def _is_number(cell: str) -> bool:
    try:
        _parse_number(cell, ",")
    except ValueError:
        return False
    return True
