"""The cores and memory that this process may use, which a container or a batch job can limit."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import joblib
import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # Versions 2 and 1 of cgroups.


def cores() -> int:
    """Return the number of cores, within the process's affinity and its container's quota."""
    return joblib.cpu_count()


def total_memory() -> int:
    """Return the most bytes that this process could hold."""
    return min([psutil.virtual_memory().total, *_limits()])


def free_memory() -> int:
    """Return how many more bytes this process can take now."""
    room = total_memory() - psutil.Process().memory_info().rss
    return max(min(psutil.virtual_memory().available, room), 0)


def _limits() -> Iterator[int]:
    """Yield the limits of ``ulimit -v``, of the process's control group and of those above it."""
    if sys.platform != "linux":
        return
    if (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        yield limit
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents) if controller in _LIMIT_FILES else ():
            with contextlib.suppress(OSError, ValueError):  # With no limit it is absent, or "max".
                yield int((_GROUPS / controller / folder / _LIMIT_FILES[controller]).read_text())
