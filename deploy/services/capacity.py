"""Whether this machine has room for a deployment, as far as its files' sizes tell."""

from collections.abc import Sequence
from pathlib import Path

from fedtab.base.resources import MB, available_cpus, available_memory, require_memory
from fedtab.tables.layout import size

# Measured as private memory. TensorFlow's code is shared, and counted once with the coordinator.
COORDINATOR_BYTES = 1000 * MB
SITE_BYTES = 600 * MB
SHARED_BYTES = 350 * MB
"""Of a site's, what it has in common with the coordinator, if it was forked from that."""
RAY_BYTES = 700 * MB
_BYTES_PER_FILE_BYTE = 3


def site_memory(tables: Sequence[Path]) -> int:
    """For one worker that holds these tables. Once they are read, `footprint` knows more."""
    return SITE_BYTES + _BYTES_PER_FILE_BYTE * sum(map(size, tables))


def require_memory_for_sites(tables: Sequence[Path], in_containers: bool = False) -> None:
    shared = 0 if in_containers else SHARED_BYTES
    require_memory(
        COORDINATOR_BYTES + sum(site_memory([table]) - shared for table in tables),
        available_memory(),
        f"a coordinator and {len(tables)} sites",
        "Free some, or use `fedtab run DATA --simulate`, where sites share processes.",
    )


def simulation_workers(tables: Sequence[Path]) -> int:
    """How many simulated sites can work at one time. Any worker may come to hold every table."""
    fixed, each, available = COORDINATOR_BYTES + RAY_BYTES, site_memory(tables), available_memory()
    require_memory(fixed + each, available, f"a simulation of {len(tables)} sites", "Free some.")
    return max(1, min(available_cpus(), len(tables), (available - fixed) // each))
