"""Reading arrays without running anything, and writing so that a failure loses nothing."""

import contextlib
import os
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


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Return `path`, or raise now if a file could not be written there later."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {path.parent} is read-only.")
    return path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which then replaces `path` in one step."""
    path = check_writable(path).resolve()
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
