"""The files of a directory, a tar archive or a zip archive, behind one interface."""

import contextlib
import functools
import tarfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import IO, NamedTuple

from etils import epath

from cpl_jax.data import decoding, files
from cpl_jax.data.files import FileStat

_ENCRYPTED, _UTF8 = 0x1, 0x800  # A zip entry's flags.
_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class Member(NamedTuple):
    """One file. In an archive, `stat` has its own size and the archive's timestamps."""

    path: PurePosixPath
    stat: FileStat
    read: Callable[[], bytes]


class Container:
    """Lists `members` in the order that is quickest to read. An archive is never unpacked."""

    def __init__(self, path: epath.Path) -> None:
        self.path = path
        with decoding.report_read_errors(path):
            if path.is_dir():
                members = list(_list_directory(path))
            else:
                archive = path.open("rb")
                weakref.finalize(self, archive.close)
                members = list(_list_archive(archive, path))
        self.members = [
            member._replace(path=PurePosixPath(files.normalize_unicode(str(member.path))))
            for member in members
            if not any(map(files.is_system_file, member.path.parts))
        ]

    def named(self, *names: str) -> list[Member]:
        """Returns the files with any of these names, at any depth and in any letter case."""
        return [member for member in self.members if member.path.name.lower() in names]


def _list_directory(root: epath.Path) -> Iterator[Member]:
    for path in files.walk_files(root):
        yield Member(
            PurePosixPath(path.relative_to(root)), files.get_file_stat(path), path.read_bytes
        )


def _list_archive(file: IO[bytes], path: epath.Path) -> Iterator[Member]:
    stat = files.get_file_stat(path)
    if tarfile.is_tarfile(file):
        tar = tarfile.open(fileobj=file)  # noqa: SIM115  It lives as long as `file`.
        for entry in tar:
            if not entry.isdir():
                read = functools.partial(_extract_file, tar, entry)
                yield Member(PurePosixPath(entry.name), stat._replace(size=entry.size), read)
        # tarfile takes the end of a plain file, or a damaged header, for the end of the archive.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError("the archive is truncated or damaged")
    elif zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        for info in archive.infolist():
            if info.flag_bits & _ENCRYPTED or info.compress_type not in _COMPRESSIONS:
                raise ValueError(
                    "the archive has a password, or a compression that Python lacks; unpack it"
                )
            if not info.is_dir():
                read = functools.partial(archive.read, info)
                yield Member(_get_zip_name(info), stat._replace(size=info.file_size), read)
    else:
        raise ValueError("data.path is neither a directory nor a complete tar or zip archive")


def _get_zip_name(info: zipfile.ZipInfo) -> PurePosixPath:
    name = info.filename.replace("\\", "/")
    if not info.flag_bits & _UTF8:  # macOS and Linux write UTF-8 without saying so.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return PurePosixPath(name)


def _extract_file(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> bytes:
    if (file := tar.extractfile(entry)) is None:
        raise ValueError("the entry is not a regular file")
    return file.read()
