"""Where things are in a data folder."""

import re
from pathlib import Path

from fedtab.errors import UsageError, failing_to, quote
from fedtab.tables import SUFFIXES

KEPT = "kept"
"""In a site's state: what it keeps of its rows from one run to another."""
_DATABASE = re.compile(rb"(?m)^(\xef\xbb\xbf)?[\s\[]*database\s*[\].=]")
"""Not by parsing, so that a mistake further on can't make the site vanish."""


def site_files(data: Path) -> dict[str, Path]:
    """Find each site's table in `data/client_data`, by site name, sorted."""
    folder = data / "client_data"
    if not folder.is_dir():
        if data.is_file():
            advice = "It is one file: `fedtab split` cuts a table into sites."
        elif data.is_dir():
            advice = "It needs a folder client_data, with one table per site."
        else:
            advice = "It doesn't exist."
        raise UsageError(f"{quote(data)} is not a data folder. {advice}")
    files: dict[str, Path] = {}
    for name, path in _tables(folder):
        if name in files:
            raise _twins(files[name], path)
        files[name] = path
    for path in filter(has_query, sorted(folder.iterdir())):
        if table := next((t for t in files.values() if mapping_beside(t) == path), None):
            raise UsageError(
                f"{quote(path.name)} has a [database], but {quote(table.name)} lies beside it. A "
                "site reads one or the other: move the file away, or remove that section."
            )
        files[path.stem] = path
    if not files:
        raise UsageError(
            f"{quote(folder)} holds no table. Add one file per site ({', '.join(SUFFIXES)})."
        )
    return dict(sorted(files.items()))


def checked_site_name(name: str) -> str:
    """A site's name becomes a file's name, and an item in the comma-separated `sites`."""
    plain = name.isprintable() and name == name.strip() and not set(name) & set("/\\,")
    if not plain or not 0 < len(name.encode()) <= 200 or name[0] in ".-":
        raise UsageError(
            f"{quote(name)} can't be a site's name. Use up to 200 bytes without commas, slashes "
            "or control characters, with no dot or dash in front and no space at either end."
        )
    return name


def has_query(path: Path) -> bool:
    """Whether this is a mapping with a `[database]`, which then stands for the table."""
    if path.suffix.lower() != ".toml" or path.name.startswith(".") or not path.is_file():
        return False
    with failing_to(f"read {quote(path)}", UsageError):
        return bool(_DATABASE.search(path.read_bytes()))


def mapping_beside(table: Path) -> Path | None:
    """The mapping of a table in a data folder: `client_data/<site>.toml`."""
    if has_query(table):
        return table
    if table.absolute().parent.name != "client_data" or not table.parent.is_dir():
        return None
    site = next((name for name, path in _tables(table.parent) if path.name == table.name), "")
    names = (f"{site}.toml".casefold(), f"{table.name}.toml".casefold())
    found = sorted(path for path in table.parent.iterdir() if path.name.casefold() in names)
    if len(found) > 1:
        raise _twins(*found[:2])
    return found[0] if found else None


def strays(data: Path) -> list[str]:
    """Warnings of what lies among the sites' tables, and is neither one nor its mapping."""
    tables = site_files(data).values()
    used = {*tables, *map(mapping_beside, tables)}
    return [
        f"{quote(path.name)} in client_data is not used: it is neither a site's table "
        f"({', '.join(SUFFIXES)}) nor a mapping that is named after one."
        for path in sorted((data / "client_data").iterdir())
        if path not in used and not path.name.lower().startswith((".", "~$", "readme"))
    ]


def parts(table: Path) -> list[Path]:
    """A table's files. Spark and its kin write one table as a folder of Parquet files."""
    if not table.is_dir():
        return [table]
    return sorted(
        path
        for path in table.rglob("*.parquet")
        if path.is_file() and not any(n[0] in "._" for n in path.relative_to(table).parts)
    )


def size(table: Path) -> int:
    return sum(path.stat().st_size for path in parts(table))


def validation_file(server_data: Path) -> Path | None:
    """Find the coordinator's own table: `val.csv`, or `val` in another format."""
    tables = _tables(server_data) if server_data.is_dir() else []
    found = [path for name, path in tables if name.lower() == "val"]
    if len(found) > 1:
        raise _twins(*found[:2])
    return found[0] if found else None


def _tables(folder: Path) -> list[tuple[str, Path]]:
    """List tables by stem, without hidden files and the lock files of an open Excel."""
    with failing_to(f"list {quote(folder)}", UsageError):
        paths = [path for path in folder.iterdir() if not path.name.startswith((".", "~$"))]
    return sorted(
        (path.name[: -len(suffix)], path)
        for path in paths
        for suffix in SUFFIXES
        if path.name.lower().endswith(suffix) and (suffix == ".parquet" or not path.is_dir())
    )


def _twins(first: Path, second: Path) -> UsageError:
    return UsageError(
        f"{quote(first.name)} and {quote(second.name)} in {quote(first.parent)} have the same "
        "name but for the format. Move or rename one."
    )
