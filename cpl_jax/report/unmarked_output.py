"""Recognizes by content the output of cpl-jax 0.1.0, which has no generator tag and no marker."""

import base64
import re
from collections.abc import Mapping

from etils import epath

_PAGE_START = re.compile(
    rb'<!doctype html>\n<html lang="en">\n<head>\n.{0,400}?<link rel="icon" href="data:,">\n'
    rb"<title>[^<]* \xc2\xb7 cpl-jax</title>",
    re.DOTALL,
)
_PAGE_FOOTER = b"<footer>\n  Written by cpl-jax "
_DOWNLOAD_LINK = re.compile(rb'<a download="([^"]+)" href="data:[^",]+;base64,([^"]*)">')
_FILE_NAME = re.compile(
    r"(\d+-)?("
    r"(scores|orders|kept|chosen|config|(transfer|tasks)-[\w-]+)\.(csv|md|tex)"
    r"|(steps|confusion(-order-\d+)?|clusters-\d+|(periods|matrix)-[\w-]+)\.(pdf|png)"
    r"|(predictions|replay)\.gif)"
)
_SIGNATURES = {
    "tex": rb"(%[^\n]*\n)*% Needs \\usepackage\{booktabs\}\.\n\\begin\{tabular\}",
    "csv": rb"\xef\xbb\xbf(Method|Key)[,\r]",
    "md": rb"\| (Method|Key) \|",
    "pdf": rb"%PDF(?!.*/CreationDate).*/Creator \(Matplotlib",
    "png": rb"\x89PNG.{0,64}Software\x00Matplotlib",
    # An infinite loop, whose first frame lasts 250 ms.
    "gif": rb"GIF89a.{0,800}NETSCAPE2\.0\x03\x01\x00\x00\x00!\xf9\x04.\x19\x00",
}
# Other programs produce these signatures too, so the file of the same stem must also match.
_COMPANION_SUFFIXES = {"csv": "tex", "md": "tex", "png": "pdf"}


def is_generated_page(html: bytes) -> bool:
    """Returns whether `html` has the header and the footer of a generated page."""
    return bool(_PAGE_START.match(html)) and _PAGE_FOOTER in html


def read_generated_files(paths: Mapping[str, epath.Path], html: bytes) -> dict[str, bytes]:
    """Returns the contents, by name, of the generated files among `paths`.

    Args:
        paths: the regular files of a files directory, by name.
        html: the generated page of that directory, or no bytes if there is none.
    """
    contents = {
        name: path.read_bytes() for name, path in paths.items() if _FILE_NAME.fullmatch(name)
    }
    embedded = _extract_embedded_files(html)

    def has_signature(stem: str, suffix: str) -> bool:
        return bool(re.match(_SIGNATURES[suffix], contents.get(f"{stem}.{suffix}", b""), re.DOTALL))

    def is_generated(name: str) -> bool:
        if name in embedded:
            return contents[name] == embedded[name]
        stem, suffix = name.split(".")
        companion_suffix = _COMPANION_SUFFIXES.get(suffix, suffix)
        return has_signature(stem, suffix) and has_signature(stem, companion_suffix)

    return {name: content for name, content in contents.items() if is_generated(name)}


def _extract_embedded_files(html: bytes) -> dict[str, bytes]:
    """Returns a page's downloads if it was written with its files, of which they are copies."""
    files = {name.decode(): base64.b64decode(data) for name, data in _DOWNLOAD_LINK.findall(html)}
    # A page that training wrote has no PDF, and may be newer than the files directory.
    return files if any(name.endswith(".pdf") for name in files) else {}
