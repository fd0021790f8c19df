"""The CPUs and memory that are really available, container limits included."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from fedtab.errors import FedtabError

MB = 2**20
# Measured as private memory. TensorFlow's code is shared, and counted once with the coordinator.
COORDINATOR_BYTES = 1000 * MB
SITE_BYTES = 600 * MB
RAY_BYTES = 700 * MB
_BYTES_PER_FILE_BYTE = 3
_CGROUPS = Path("/sys/fs/cgroup")


def available_memory(root: Path = _CGROUPS) -> int:
    amounts = [int(psutil.virtual_memory().available)]
    for group in _control_groups(root, "memory"):
        for limit, used, cache in (
            ("memory.max", "memory.current", "inactive_file"),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ):
            with suppress(OSError, ValueError):
                free = int((group / limit).read_text()) - int((group / used).read_text())
                words = (group / "memory.stat").read_text().split()
                amounts.append(free + int(words[words.index(cache) + 1]))
    return max(min(amounts), 0)


def available_cpus(root: Path = _CGROUPS) -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _control_groups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                counts.append(max(quota // period, 1) if quota > 0 else None)
    return min((count for count in counts if count), default=1)


def site_memory(tables: Sequence[Path]) -> int:
    """An estimate for one worker that holds these tables."""
    return SITE_BYTES + _BYTES_PER_FILE_BYTE * sum(table.stat().st_size for table in tables)


def require_memory(needed: int, what: str, way_out: str) -> None:
    if needed > (available := available_memory()):
        raise FedtabError(
            f"{what} would need about {needed // MB:,} MB of memory, "
            f"but {available // MB:,} MB is available. {way_out}"
        )


def require_memory_for_sites(tables: Sequence[Path]) -> None:
    require_memory(
        COORDINATOR_BYTES + sum(site_memory([table]) for table in tables),
        f"a coordinator and {len(tables)} sites",
        "Free some, or use `fedtab run DATA --simulate`, where sites share processes.",
    )


def simulation_workers(tables: Sequence[Path]) -> int:
    """How many simulated sites can work at one time. Any worker may come to hold every table."""
    fixed, each = COORDINATOR_BYTES + RAY_BYTES, site_memory(tables)
    require_memory(fixed + each, f"a simulation of {len(tables)} sites", "Free some.")
    return max(1, min(available_cpus(), len(tables), (available_memory() - fixed) // each))


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in versions 1 and 2."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / controllers / part for part in (own, *own.parents))
    yield root
