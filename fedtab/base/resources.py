"""The CPUs and memory that are really available, container and process limits included."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from fedtab.errors import FedtabError

MB = 2**20
_CGROUPS = Path("/sys/fs/cgroup")
# In versions 2 and 1: the limit, the use, and the parts of it that the kernel can take back.
_ACCOUNTS = (
    ("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
)


def available_memory(root: Path = _CGROUPS) -> int:
    amounts = [int(psutil.virtual_memory().available)]
    for group in _control_groups(root, "memory"):
        for limit, used, caches in _ACCOUNTS:
            with suppress(OSError, ValueError):
                free = int((group / limit).read_text()) - int((group / used).read_text())
                parts = map(str.split, (group / "memory.stat").read_text().splitlines())
                amounts.append(free + sum(int(size) for name, size in parts if name in caches))
    return max(min(amounts), 0)


def available_cpus(root: Path = _CGROUPS) -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _control_groups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                counts.append(max(quota // period, 1) if quota > 0 else None)
    return min((count for count in counts if count), default=1)


def room_in_process() -> int:
    """What this one process can still allocate, which `ulimit -v` may limit further."""
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    if cap == resource.RLIM_INFINITY:
        return available_memory()
    return min(available_memory(), max(0, cap - int(psutil.Process().memory_info().vms)))


def require_memory(needed: int, available: int, what: str, way_out: str) -> None:
    if needed > available:
        raise FedtabError(
            f"{what} would need about {needed // MB:,} MB of memory, "
            f"but {available // MB:,} MB is available. {way_out}"
        )


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in versions 1 and 2."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / controllers / part for part in (own, *own.parents))
    yield root
