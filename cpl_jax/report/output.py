"""Writes and deletes a page and its files, and never a file that `cpl-jax report` did not write."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Collection, Mapping

from etils import epath

from cpl_jax import storage
from cpl_jax.errors import UserError, some
from cpl_jax.output_files import DIRECTORY_MARKER
from cpl_jax.report import unmarked_output

"""The file that marks `NAME_files/` as output. It has the SHA-256 of each file written there."""

_log = logging.getLogger(__name__)
_GENERATOR_TAG, _HEADER_BYTES = b'<meta name="generator" content="cpl-jax">', 512
_PREVIEW_SECTION = re.compile(rb'<section id="(\d+-)?(predictions|replay|generated|clusters)"')
_PREVIEW_FILE = re.compile(r"(\d+-)?((predictions|replay)\.gif|clusters-\d+\.(pdf|png))")


def get_files_directory(page_path: epath.Path) -> epath.Path:
    """Returns the directory of the files that come with a page."""
    return page_path.parent / f"{page_path.stem}_files"


def check_page(page_path: epath.Path) -> None:
    """Raises `UserError` if `page_path` exists and is not a generated page."""
    if _path_exists(page_path) and not _read_generated_page(page_path):
        raise _make_overwrite_error([page_path])


def write_report(page_path: epath.Path, html: bytes, files: Mapping[str, bytes]) -> None:
    """Writes a page and its files. On a conflict it raises `UserError` and writes nothing.

    Args:
        page_path: the path of the page.
        html: the content of the page.
        files: contents by file name. They replace all generated files in the page's files
            directory. If there are none, that directory is left unchanged.
    """
    check_page(page_path)
    if files:
        _replace_files(page_path, files)
    storage.write_whole(page_path, html)


def remove_page(page_path: epath.Path) -> None:
    """Deletes `page_path` if it is a generated page."""
    if _read_generated_page(page_path):
        page_path.unlink(missing_ok=True)


def remove_preview_output(page_path: epath.Path) -> bool:
    """Deletes the generated files that show previews. Returns whether the page was among them."""
    directory = get_files_directory(page_path)
    paths = storage.children(directory) if directory.is_dir() else []
    if preview_paths := [path for path in paths if _PREVIEW_FILE.fullmatch(path.name)]:
        generated = _find_generated_files(page_path)
        for path in preview_paths:
            if path.name in generated:
                path.unlink(missing_ok=True)
            else:
                _log.warning("%s is not unmodified report output, so it is not deleted", path)
    for path in (page_path, directory / "predictions.gif"):
        remove_partial_files(path)
    has_previews = bool(_PREVIEW_SECTION.search(_read_generated_page(page_path)))
    if has_previews:
        page_path.unlink(missing_ok=True)
    return has_previews


def remove_partial_files(path: epath.Path) -> None:
    """Deletes the temporary files that a kill during `storage.write_whole(path)` leaves."""
    pattern = re.compile(rf"\.{re.escape(path.name)}\.[0-9a-f]{{32}}\.partial")
    for sibling in storage.children(path.parent) if path.parent.is_dir() else ():
        if pattern.fullmatch(sibling.name):
            sibling.unlink(missing_ok=True)


def _replace_files(page_path: epath.Path, files: Mapping[str, bytes]) -> None:
    directory = get_files_directory(page_path)
    if _path_exists(directory) and not directory.is_dir():
        raise _make_overwrite_error([directory])
    generated = _find_generated_files(page_path)
    _check_files(directory, files, generated)
    digests = {name: [_compute_digest(content)] for name, content in files.items()}
    # Until all files are replaced, the marker accepts both versions, so a kill causes no conflict.
    both = {name: [digest, *digests.get(name, ())] for name, digest in generated.items()}
    storage.write_json(directory / DIRECTORY_MARKER, {"sha256": digests | both})
    for name, content in files.items():
        storage.write_whole(directory / name, content)
    for name in generated.keys() - files.keys():
        (directory / name).unlink(missing_ok=True)
    storage.write_json(directory / DIRECTORY_MARKER, {"sha256": digests})


def _check_files(directory: epath.Path, names: Collection[str], generated: Collection[str]) -> None:
    paths = (directory / name for name in names if name not in generated)
    if conflicts := list(filter(_path_exists, paths)):
        raise _make_overwrite_error(conflicts)
    if generated or (directory / DIRECTORY_MARKER).exists():
        return
    # The marker would hide a user's directory from data discovery.
    if user_paths := [p for p in storage.children(directory) if not p.name.startswith(".")]:
        raise UserError(
            f"{directory} is not the output of cpl-jax report: it contains "
            f"{some(list(map(os.fspath, user_paths)))}. Move it, or choose another --output."
        )


def _find_generated_files(page_path: epath.Path) -> dict[str, str]:
    """Returns the SHA-256, by name, of each unmodified output file in the files directory."""
    directory = get_files_directory(page_path)
    paths = {path.name: path for path in storage.children(directory) if _is_regular_file(path)}
    if (recorded := _read_marker(directory)) is None:
        contents = unmarked_output.read_generated_files(paths, _read_generated_page(page_path))
        return {name: _compute_digest(content) for name, content in contents.items()}
    digests = {name: _compute_digest(paths[name].read_bytes()) for name in paths.keys() & recorded}
    return {name: digest for name, digest in digests.items() if digest in recorded[name]}


def _read_marker(directory: epath.Path) -> dict[str, list[str]] | None:
    """Returns the accepted digests by file name, or None if the marker is missing or invalid."""
    try:
        recorded = json.loads((directory / DIRECTORY_MARKER).read_bytes())["sha256"]
        return {name: list(digests) for name, digests in recorded.items()}
    except FileNotFoundError, ValueError, KeyError, TypeError, AttributeError:
        return None


def _read_generated_page(page_path: epath.Path) -> bytes:
    """Returns the content of a generated page, and no bytes for any other path."""
    html = page_path.read_bytes() if _is_regular_file(page_path) else b""
    is_generated = _GENERATOR_TAG in html[:_HEADER_BYTES] or unmarked_output.is_generated_page(html)
    return html if is_generated else b""


def _path_exists(path: epath.Path) -> bool:
    return os.path.islink(path) or path.exists()


def _is_regular_file(path: epath.Path) -> bool:
    """A symbolic link is never output, whatever its target is."""
    if storage.in_bucket(path):
        return path.exists() and not path.is_dir()
    return os.path.isfile(path) and not os.path.islink(path)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _make_overwrite_error(paths: Collection[epath.Path]) -> UserError:
    return UserError(
        f"the report would overwrite {some(list(map(os.fspath, paths)))}, which cpl-jax report "
        "did not write, or which was edited since. Move that, or choose another --output."
    )
