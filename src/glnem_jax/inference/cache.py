"""Mending JAX's cache of compiled programs."""

import contextlib
import mmap
from pathlib import Path

import jax

_ZLIB = b"x"  # How an entry starts if a Python without Zstandard wrote it.


def drop_truncated_programs() -> None:
    """Delete entries whose writing was cut short. JAX would warn of them, but never rewrite one."""
    folder = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    for entry in Path(folder).glob("jit_*-cache") if folder else ():
        with contextlib.suppress(OSError, ImportError):  # A cache is never worth a fit.
            if not _is_whole(entry):
                entry.unlink()


def _is_whole(entry: Path) -> bool:
    from compression import zstd

    try:
        # Only the headers of its blocks are read, so a large cache costs little.
        with entry.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data[:1] == _ZLIB or zstd.get_frame_size(data) > 0
    except ValueError, zstd.ZstdError:
        return False
