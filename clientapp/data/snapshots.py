"""A query's rows as they were when a run began, kept for that run and for its resumes."""

from pathlib import Path

from fedtab.base import files
from fedtab.errors import FedtabError, failing_to
from fedtab.protocol.messages import Origin
from fedtab.tables.mapping import read_mapping


def snapshot(query: Path, kept: Path | None, origin: Origin) -> Path:
    """`query` is the mapping's path. Equal rows give equal bytes, and so one fingerprint."""
    if kept is None:
        raise FedtabError(
            "its SuperNode has no folder for a snapshot of its database. Give it "
            """--node-config 'state="FOLDER"'."""
        )
    kind = "run" if origin.may_resume else "check"  # So that no check costs a run its snapshot.
    path = kept / "snapshots" / f"{kind}-{files.name_for(origin.run)}.parquet"
    if path.exists():
        return path
    from pyarrow import parquet

    from fedtab.tables.database import fetch

    mapping = read_mapping(query)
    assert mapping.database is not None
    rows, most = fetch(mapping, query), mapping.database.snapshots if origin.may_resume else 1
    with failing_to("keep a snapshot of its database"):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        older = sorted(path.parent.glob(f"{kind}-*"), key=lambda one: -one.stat().st_mtime_ns)
        for stale in (*older[most - 1 :], *path.parent.glob(".partial-*")):
            stale.unlink(missing_ok=True)
    with files.replacing(path, 0o600) as partial:
        parquet.write_table(rows.replace_schema_metadata({"format_version": "1"}), partial)
    return path
