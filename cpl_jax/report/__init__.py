"""Runs and studies as one HTML page, with its tables and plots as files.

Matplotlib and Jinja take a while to import, so the functions here import what they need.
"""

import os
from collections.abc import Sequence

from etils import epath

from cpl_jax import storage
from cpl_jax.errors import UserError
from cpl_jax.report.output import check_page, get_files_directory, write_report

PAGE = "report.html"

Path = str | os.PathLike[str]


def write(
    paths: Path | Sequence[Path], output: Path | None = None, files: bool = True
) -> epath.Path:
    """Writes the page of runs or studies, and returns its path.

    By default it is in the one run or study, or for several in the working directory. With
    `files`, its tables, plots and an animation also go into a folder beside it, `NAME_files`.
    If that would overwrite a file that is not report output, it raises `UserError` and writes
    nothing.
    """
    from cpl_jax.report import page, reading

    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    folders = list(dict.fromkeys(map(storage.absolute, paths)))
    target = storage.absolute(output or (folders[0] / PAGE if len(folders) == 1 else PAGE))
    if target.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output={output} must end in .html")
    check_page(target)  # Rendering takes seconds.
    write_report(target, *page.render(reading.comparisons(folders), files))
    return target


def files_of(page: epath.Path) -> epath.Path:
    """Returns the folder of the files that come with a page."""
    return get_files_directory(page)


def summary(path: Path) -> str:
    """Returns the main table of a study or a run as aligned text, and why any cell is missing."""
    from cpl_jax.report import formats, reading, tables

    (comparison,) = reading.comparisons([storage.absolute(path)])
    shown = (tables.scores(comparison), tables.orders(comparison))
    return "\n\n".join(formats.text(table) for table in shown if table)
