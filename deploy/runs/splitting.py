"""Cuts one table into sites."""

import math
import re
import tempfile
import unicodedata
from pathlib import Path

import numpy as np

from clientapp.data.people import find_people
from fedtab.errors import UsageError, failing_to, quote
from fedtab.protocol.messages import TableConfig
from fedtab.protocol.policy import Policy
from fedtab.tables.frames import to_frame
from fedtab.tables.table import Column, Indices, Table

LEAST_ROWS = 20
"""Per site, which leaves enough to train on under the default policy."""
MOST_SITES = 1_000
_SKEW = 0.5
"""The Dirichlet concentration of Hsu, Qi and Brown (2019): the lower, the more skewed."""


def assign_sites(
    table: Table, sites: int | None, by: str, config: TableConfig
) -> dict[str, Indices]:
    """Give each row to exactly one site, and at random a person's rows to the same one."""
    for column in table.columns:
        column.certain()
    if by not in ("iid", "label-skew"):
        advice = "--by takes iid, label-skew or a column's name."
        return _by_value(_column(table, by, advice), sites)
    if sites is None:
        raise UsageError("say how many sites to make, with --sites N.")
    label = table.only(config.label)
    people = find_people(table, label or table.columns[-1], config).of_rows(table)
    people = np.arange(len(table)) if people is None else people
    firsts = np.unique(people, return_index=True)[1]
    least = max(Policy().min_count, math.ceil(LEAST_ROWS * len(firsts) / max(1, len(table))))
    if sites > (most := min(MOST_SITES, len(firsts) // least)):
        what = "rows" if len(firsts) == len(table) else "people"
        raise UsageError(
            f"its {len(firsts):,} {what} make at most {most:,} sites: each needs {least} "
            f"{what}, and the limit is {MOST_SITES:,} sites. Lower --sites."
        )
    random = np.random.default_rng(config.seed)
    order = random.permutation(len(firsts))
    owners = np.empty(len(firsts), np.int64)
    owners[order] = np.arange(len(firsts)) % sites
    if by == "label-skew":
        label = _column(table, config.label, """Name the label with -c 'label="NAME"'.""")
        strata, free = _strata(label)[firsts], order[sites * least :]
        for stratum in np.unique(strata):
            rows = free[strata[free] == stratum]
            owners[rows] = random.choice(sites, len(rows), p=random.dirichlet([_SKEW] * sites))
    return _numbered(owners[people], sites)


def write_sites(table: Table, rows: dict[str, Indices], data: Path) -> None:
    """Write `data/client_data` whole or not at all, and never over other files."""
    folder = data / "client_data"
    if data.is_file() or (folder.exists() and any(folder.iterdir())):
        raise UsageError(f"{quote(data)} holds data already. Choose another --out.")
    frame = to_frame(table, to_save=True)
    with failing_to(f"write {quote(folder)}"):
        data.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=data, prefix=".partial-") as scratch:
            partial = Path(scratch, folder.name)
            partial.mkdir()
            for site, chosen in rows.items():
                frame.iloc[chosen].to_csv(partial / f"{site}.csv", index=False)
            partial.replace(folder)


def _column(table: Table, name: str, advice: str) -> Column:
    column = table.only(name)
    if column is None:
        raise UsageError(f"there is no column {quote(name)}. {advice}")
    return column


def _strata(label: Column) -> Indices:
    """The classes, or for a label with many values, its tenths."""
    categories = label.categories()
    if len(categories.keys) <= 50:
        return categories.codes
    ranks = np.argsort(np.lexsort((categories.codes, label.numbers())))
    return ranks * 10 // len(ranks)


def _by_value(column: Column, sites: int | None) -> dict[str, Indices]:
    """Keep each value's rows together: at a site of its own, or at the smallest so far."""
    categories = column.categories()
    codes, groups, sizes = np.unique(categories.codes, return_inverse=True, return_counts=True)
    wanted = sites or len(codes)
    if not 0 < wanted <= min(len(codes), MOST_SITES):
        raise UsageError(
            f"column {quote(column.name)} has {len(codes):,} values, so it makes at most "
            f"{min(len(codes), MOST_SITES):,} sites. Set --sites to that or less."
        )
    if wanted == len(codes):
        names = [_file_name(categories.keys[c].as_py() if c >= 0 else "missing") for c in codes]
        if all(names) and len(set(names)) == len(names):
            return {name: np.flatnonzero(groups == group) for group, name in enumerate(names)}
    owners, totals = np.empty(len(codes), np.int64), np.zeros(wanted)
    for group in np.argsort(-sizes, kind="stable"):
        owners[group] = totals.argmin()
        totals[owners[group]] += sizes[group]
    return _numbered(owners[groups], wanted)


def _numbered(owners: Indices, sites: int) -> dict[str, Indices]:
    digits = len(str(sites))
    return {f"site_{site + 1:0{digits}}": np.flatnonzero(owners == site) for site in range(sites)}


def _file_name(value: str) -> str:
    letters = unicodedata.normalize("NFKD", value).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", letters)[:40].strip("-")
