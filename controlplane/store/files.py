"""Reading and writing small files safely: bounded, private, atomic, and never through a planted link."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.text import decode

MEBIBYTE = 1024 * 1024
_PAGE = 4096


class BadFile(ControlError):
    """Something is at the path, but it is not a regular text file of a sensible size."""

    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__("bad_file", f"{path}: {cause}")
        self.cause = cause


def read_bytes(path: str | Path, *, limit: int = MEBIBYTE, follow_link: bool = False) -> bytes:
    """Read a regular file whole. A FIFO, a device or an oversized file raises `BadFile` at once."""
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (0 if follow_link else os.O_NOFOLLOW)
    try:
        descriptor = os.open(path, flags)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise BadFile(path, "it is a symbolic link") from None
        if error.errno in (errno.ENXIO, errno.EOPNOTSUPP):
            raise BadFile(path, "it is not a regular file") from None
        raise
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise BadFile(path, "it is not a regular file")
        data = bytearray()
        while chunk := os.read(descriptor, 1 << 16):
            data += chunk
            if len(data) > limit:
                raise BadFile(path, f"it is larger than the limit of {limit} bytes")
        return bytes(data)
    finally:
        os.close(descriptor)


def read_text(path: Path, *, limit: int = MEBIBYTE, follow_link: bool = False) -> str:
    """As `read_bytes`, decoded the way people save files."""
    try:
        return decode(read_bytes(path, limit=limit, follow_link=follow_link))
    except ValueError as error:
        raise BadFile(path, str(error)) from None


def write_private(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    """Replace `path` in one step with a file of mode 0600. Writers of one path must hold a common lock."""
    data = content.encode("utf-8", "surrogateescape") if isinstance(content, str) else content
    scratch = _scratch(path)
    try:
        scratch.unlink(missing_ok=True)
        with open(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(data)
            file.flush()
            if durable:
                _sync(file.fileno())
        os.replace(scratch, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            scratch.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
    if durable:
        _sync_folder(path.parent)


def write_or_overwrite(path: Path, text: str, *, durable: bool = True) -> None:
    """As `write_private`, for a text that may end in blank lines, and has to be written on a full disk too.

    There it goes into the block that the file already has. That is one write, which a kill cannot tear.
    """
    try:
        write_private(path, text, durable=durable)
    except OSError as error:
        if not (is_disk_full(error) and _overwrite(path, text.encode("utf-8", "surrogateescape"))):
            raise


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def _overwrite(path: Path, data: bytes) -> bool:
    with contextlib.suppress(OSError), open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", 0) as file:
        found = os.fstat(file.fileno())
        data = data.ljust(found.st_size, b"\n")
        if found.st_nlink == 1 and len(data) <= min(found.st_blocks * 512, _PAGE):
            return file.write(data) == len(data)
    return False


def remove(path: Path) -> None:
    """Remove a file, and the scratch copy that a killed `write_private` may have left."""
    _scratch(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def private_folder(path: Path) -> Path:
    """Make a folder of mode 0700 unless it exists. A link in its place raises `BadFile`."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        path.mkdir(mode=0o700)
    require_real_folder(path)
    return path


def require_real_folder(path: Path) -> None:
    """Raise `BadFile` if something other than a folder is at `path`."""
    if path.is_symlink():
        raise BadFile(path, "it is a symbolic link, and nothing is written through one")
    if path.exists() and not path.is_dir():
        raise BadFile(path, "it is not a folder")


def _scratch(path: Path) -> Path:
    return path.with_name(f".{path.name}.new")


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    # On macOS fsync reaches the drive's cache and no further.
    if (to_the_platter := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, to_the_platter)


def _sync_folder(folder: Path) -> None:
    # Some file systems cannot sync a folder; the rename has happened either way.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
