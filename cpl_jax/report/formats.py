"""A table as CSV, Markdown, LaTeX or plain text. A user's text stays text in each."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Sequence

from cpl_jax.report.tables import Column, Entry, Line, Number, Table
from cpl_jax.text import aligned

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # These would be read as part of the line break before them, or join in a ligature.
    **{character: f"{{{character}}}" for character in "[]*"},
    "`": r"\textasciigrave{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}
_VARIANT_COLUMNS = {
    "Variant": "name",
    "Pretrained models": "pretrained_models",
    "Label budget": "label_budget",
}


def one_line(text: str) -> str:
    """Returns text with its accents composed, and without control characters or line breaks."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", unicodedata.normalize("NFC", text))


def as_csv(table: Table) -> str:
    """Returns unrounded numbers, each deviation in a column of its own, and no notes."""
    columns: list[list[str | float]] = []
    for place, (name, unit, _) in enumerate(table.columns):
        entries = [line.entries[place] for line in table.lines]
        if unit is None:
            columns.append([_inert(str(entry or "")) for entry in (name, *entries)])
            continue
        numbers = [x if isinstance(x, Number) else Number(math.nan) for x in entries]
        for part, suffix in enumerate(("", " sd")):
            values = [float(f"{number[part] * unit.factor:.12g}") for number in numbers]
            if not (suffix and all(map(math.isnan, values))):
                heading = _inert(unit.heading(name) + suffix)
                columns.append([heading, *("" if math.isnan(x) else x for x in values)])
    if any(line.variant for line in table.lines):
        for heading, field in _VARIANT_COLUMNS.items():
            texts = (getattr(line.variant, field, "") for line in table.lines)
            columns.append([heading, *map(_inert, texts)])
    if any(line.remarks for line in table.lines):
        columns.append(["Remarks", *(_inert("; ".join(line.remarks)) for line in table.lines)])
    csv.writer(file := io.StringIO()).writerows(zip(*columns, strict=True))
    return file.getvalue()


def markdown(table: Table) -> str:
    """Returns a table in GitHub's dialect, with its notes below."""
    table = _add_annotation_columns(table)
    head, *body = _cells(table, _for_markdown, lambda number: number)
    rule = ["---:" if column.unit else "---" for column in table.columns]
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *body))
    return "\n\n".join([lines, *map(_for_markdown, table.notes)]) + "\n"


def latex(table: Table) -> str:
    """Returns a `tabular` for booktabs, with its notes as comments."""
    table = _add_annotation_columns(table)
    cells = _cells(table, _for_latex, lambda x: x.replace("-", "$-$").replace("±", _LATEX["±"]))
    head, *body = (" & ".join(row) + r" \\" for row in cells)
    alignment = "".join("r" if column.unit else "l" for column in table.columns)
    lines = [f"% {one_line(note)}".replace("^^", "^ ^") for note in table.notes]
    lines += [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{alignment}}}"]
    lines += [r"\toprule", head, r"\midrule"]
    for place, row in enumerate(body):
        kinds = {line.kind for line in table.lines[max(place - 1, 0) : place + 1]}
        lines += [r"\midrule"] * (len(kinds) > 1) + [row]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def text(table: Table) -> str:
    """Returns aligned columns for a terminal, with the notes below."""
    lines = aligned(_cells(table, one_line, lambda number: number))
    # They come last and unpadded, so that a terminal wraps them and not the numbers.
    if any(annotations := list(map(_format_annotations, table.lines))):
        cells = ["Remarks and variant", *annotations]
        lines = [f"{line}  {cell}".rstrip() for line, cell in zip(lines, cells, strict=True)]
    return "\n".join([*lines, "", *map(one_line, table.notes)]).rstrip()


FILES = {"csv": as_csv, "md": markdown, "tex": latex}


def _cells(
    table: Table, escape: Callable[[str], str], typeset: Callable[[str], str]
) -> list[list[str]]:
    def cell(column: Column, entry: Entry) -> str:
        shown = " ± ".join(filter(None, column.show(entry)))
        return typeset(shown) if isinstance(entry, Number) else escape(shown) if entry else shown

    body = [list(map(cell, table.columns, line.entries, strict=True)) for line in table.lines]
    return [[escape(column.heading) for column in table.columns], *body]


def _format_annotations(line: Line) -> str:
    return one_line("; ".join([*line.remarks, *([str(line.variant)] if line.variant else [])]))


def _add_annotation_columns(table: Table) -> Table:
    """Returns the table with the variants after the row names, and the remarks last."""
    variants = [str(line.variant or "") for line in table.lines]
    table = _insert_text_column(table, 1, "Variant", variants)
    remarks = ["; ".join(line.remarks) for line in table.lines]
    return _insert_text_column(table, len(table.columns), "Remarks", remarks)


def _insert_text_column(table: Table, index: int, heading: str, cells: Sequence[str]) -> Table:
    """Returns the table with one more column, unless all `cells` are empty."""
    if not any(cells):
        return table
    lines = [
        line._replace(entries=[*line.entries[:index], cell, *line.entries[index:]])
        for line, cell in zip(table.lines, cells, strict=True)
    ]
    columns = [*table.columns[:index], Column(heading), *table.columns[index:]]
    return table._replace(columns=columns, lines=lines)


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    text = one_line(text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def _for_markdown(text: str) -> str:
    marks = r"[\\`*_\[\]<>|~$&#@]|^[-+]|(?<=^\d)[.)]|:(?=//)|(?<=www)\."
    return re.sub(marks, r"\\\g<0>", one_line(text).strip())


def _for_latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in one_line(text))
    return re.sub("-(?=-)", "-{}", escaped)
