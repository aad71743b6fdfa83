"""Reading arrays without running anything, and writing so that a failure loses nothing."""

import contextlib
import os
import shutil
import stat
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

UNREADABLE = (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile)
"""What reading a foreign or damaged file can raise."""


def read_arrays(file: BinaryIO) -> dict[str, np.ndarray]:
    """Return the arrays of an ``.npz`` archive, refusing any that is pickled."""
    with np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def check_writable(path: str | os.PathLike[str], trial: bytes = b"") -> Path:
    """Return `path`, or raise now if a file that holds `trial` cannot be written there."""
    path = Path(path).expanduser()
    with _beside(path) as temporary:
        temporary.write_bytes(trial)
    return path


def has_content(path: Path) -> bool:
    """Return whether replacing `path` would lose anything."""
    return path.exists() and path.stat().st_size > 0


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file to write to, which then replaces `path` in one step."""
    path = Path(path).expanduser()
    with _beside(path) as temporary:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path.resolve())


@contextlib.contextmanager
def _beside(path: Path) -> Iterator[Path]:
    """Yield an empty file that could take the place of `path`, and that no more people may read."""
    try:
        old = path.stat()  # Unlike exists(), it raises for a name that is too long.
    except FileNotFoundError:
        old = None
    folder = path.resolve().parent
    if not folder.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {folder} does not exist.")
    if old and not stat.S_ISREG(old.st_mode):
        error, kind = (IsADirectoryError, "folder") if path.is_dir() else (OSError, "special file")
        raise error(f"{path} is a {kind}. Give the name of an ordinary file.")
    if old and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only. Make it writable, or choose another path.")
    temporary = folder / f".glnem-{uuid.uuid4().hex}.tmp"
    try:
        temporary.touch(0o600 if old else 0o666, exist_ok=False)
        if old:
            _copy_access(path, temporary)
        yield temporary
    except OSError as error:
        advice = "Make room or get permission there, or choose another path"
        reason = error.strerror or error
        raise OSError(error.errno, f"Cannot write {path}: {reason}. {advice}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _copy_access(old: Path, new: Path) -> None:
    group = old.stat().st_gid
    with contextlib.suppress(OSError):  # Where either is refused, `new` stays private.
        if new.stat().st_gid != group:
            os.chown(new, -1, group)
        shutil.copystat(old, new)
