"""Whether a folder is free for a new run. It is asked before anything slow is imported."""

from pathlib import Path

from fedtab.errors import UsageError

LOCK = ".lock"


def require_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(p.name != LOCK for p in path.iterdir())):
        raise UsageError(
            f"{path} already exists, and a run never overwrites anything. "
            "Choose another folder with --out, or go on with that run with --resume."
        )
