"""Which rows a finished model has seen, so that none of them tests a model that goes on from it.

At the end of a run the site keeps a hash of each row that it used. The hashes never leave.
"""

import hashlib
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clientapp.data.partition import (
    MOST_TEST_ROWS,
    MOST_VALIDATION_ROWS,
    TEST,
    TRAIN,
    VALIDATION,
    Partition,
    carve,
)
from fedtab.base import codec, files
from fedtab.base.arrays import Array
from fedtab.data.inputs import heads
from fedtab.data.profile import Recall
from fedtab.data.schema import Schema
from fedtab.errors import FedtabError, failing_to
from fedtab.protocol.messages import TableConfig
from fedtab.protocol.policy import Policy
from fedtab.tables.table import Indices, Table

UNSEEN, FORMAT_VERSION = 3, 1
WAS_SEEN = "the earlier model has seen it"


@dataclass(frozen=True)
class _Identity:
    """What tells rows apart: columns by name, with their kinds. The label's is the last."""

    columns: tuple[tuple[str, str], ...]
    person: str | None

    def hashes(self, table: Table) -> tuple[Array, Array]:
        """Of each row, where equal rows are numbered; and of its person, or else of its features.

        Raises `KeyError` if the table lacks a column.
        """
        *features, label = (_cells(table, *column) for column in self.columns)
        owners = _hashed(*features)
        whole = _hashed(owners, label)
        rows = _hashed(whole, pd.Series(whole).groupby(whole).cumcount())
        if self.person:
            names = _cells(table, self.person, "category")
            owners = np.where(pd.isna(names), owners, _hashed(names))
        return rows, owners


@dataclass(frozen=True)
class _Memory:
    identity: _Identity
    rows: Array
    owners: Array
    uses: Array
    """`TRAIN`, `VALIDATION` or `TEST`."""
    format_version: int = FORMAT_VERSION

    def recognise(self, table: Table) -> tuple[Array, int]:
        """Each row's use, and how many rows that the model has seen are nowhere to be found."""
        rows, owners = self.identity.hashes(table)
        uses, is_gone = np.full(len(table), UNSEEN, np.uint8), ~_among(self.rows, rows)
        for use in (TRAIN, VALIDATION, TEST):
            uses[_among(rows, self.rows[self.uses == use])] = use
        # A known person's new row, or a row whose label was corrected.
        has_kin = is_gone | bool(self.identity.person)
        for use in (TRAIN, VALIDATION):
            uses[(uses == UNSEEN) & _among(owners, self.owners[has_kin & (self.uses == use)])] = use
        return uses, int((is_gone & (self.uses < TEST) & ~_among(self.owners, owners)).sum())


@dataclass(frozen=True)
class SeenRows:
    """Runs that used the same rows in the same way share one file."""

    folder: Path | None

    def keep(
        self, run: str, table: Table, schema: Schema, person: str | None, sides: list[Indices]
    ) -> None:
        """`sides` are the rows of each use. A failure costs only a warning in a later run."""
        if not (self.folder and run):
            return
        label = schema.label, "category" if schema.classes else "number"
        identity = _Identity((*((f.name, f.kind) for f in schema.features), label), person)
        used, uses = np.concatenate(sides), np.repeat(np.arange(3), [*map(len, sides)])
        rows, owners = identity.hashes(table)
        parts = codec.encode(_Memory(identity, rows[used], owners[used], uses.astype(np.uint8)))
        name = hashlib.sha256(b"".join(parts.values())).hexdigest()[:32] + ".zip"
        try:
            with failing_to("keep the hashes of the rows that the model has seen"):
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                files.write(self.folder / name, codec.zipped(parts), 0o600)
                files.write(self.folder / files.name_for(run), name, 0o600)
        except FedtabError as error:
            logging.getLogger(__name__).warning(error)

    def apart(
        self, table: Table, rows: Partition, config: TableConfig, policy: Policy
    ) -> Partition:
        """Split again, so that each row keeps the use that it had in the earlier runs."""
        uses, last = np.full((2, len(table)), UNSEEN, np.uint8)
        forgotten, lost, tested = [], 0, -1
        for run in config.earlier_runs:
            try:
                memory = self._memory(run)
                last, missing = memory.recognise(table)
            except KeyError:
                forgotten.append(run)
                continue
            uses, lost = np.minimum(uses, last), max(lost, missing)
            tested = int((memory.uses == TEST).sum()) if run == config.earlier_runs[-1] else -1
        if rows.people is not None:
            uses = pd.Series(uses).groupby(rows.people).transform("min").to_numpy()
        used = np.concatenate([rows.train, rows.validation, rows.test])
        new = int((uses[used] == UNSEEN).sum())
        if new < len(used):
            rows = _split_again(rows, uses, config, policy)
        is_same = len(rows.test) == tested and bool((last[rows.test] == TEST).all())
        return replace(rows, recall=Recall(len(used) - new, new, lost, is_same, tuple(forgotten)))

    def _memory(self, run: str) -> _Memory:
        with suppress(Exception):  # What zipfile raises depends on which byte is wrong.
            assert self.folder is not None
            name = (self.folder / files.name_for(run)).read_text()
            memory = codec.decode(_Memory, codec.unzipped((self.folder / name).read_bytes()))
            if memory.format_version == FORMAT_VERSION:
                return memory
        raise KeyError(run)


def _split_again(rows: Partition, uses: Array, config: TableConfig, policy: Policy) -> Partition:
    least, left_out = policy.min_count, dict(rows.left_out)
    strata = rows.signed_times.numbers() if rows.signed_times else rows.label.categories().codes

    def carved(some: Indices, most: int, use: int) -> tuple[Indices, Indices]:
        return carve(some, strata, rows.people, least, most, [config.seed, use])

    if rows.split or config.split_column:
        train, test = rows.train, rows.test[uses[rows.test] >= TEST]
        validation = rows.validation[uses[rows.validation] > TRAIN]
        left_out[WAS_SEEN] = len(rows.test) + len(rows.validation) - len(test) - len(validation)
    else:
        every = np.union1d(rows.train, rows.test)
        new = every[uses[every] == UNSEEN]
        # Two runs' statistics would differ by just these.
        if (len(new) if rows.people is None else heads(rows.people[new])) < least:
            left_out["too few new people"], new = len(new), new[:0]
        rest, test = carved(new, MOST_TEST_ROWS, TEST)
        train, validation = np.union1d(every[uses[every] < TEST], rest), every[:0]
        test = np.union1d(every[uses[every] == TEST], test)
    if not len(validation):
        _, more = carved(train[uses[train] >= TEST], MOST_VALIDATION_ROWS, VALIDATION)
        more = np.union1d(train[uses[train] == VALIDATION], more)
        if len(train) - len(more) >= policy.least_rows[0]:
            train, validation = np.setdiff1d(train, more), more
    left_out = {reason: count for reason, count in left_out.items() if count}
    return replace(rows, train=train, validation=validation, test=test, left_out=left_out)


def _cells(table: Table, name: str, kind: str) -> Any:
    """Numbers lose their last digits, which another export may not keep."""
    column = table.get(name) or {c.name: c for c in table.withheld}[name]
    if kind == "category":
        found = column.categories()
        return pd.Categorical.from_codes(found.codes, pd.Index(found.keys.to_pylist(), dtype=str))
    with np.errstate(over="ignore"):
        values = (column.days() if kind == "date" else column.numbers()).astype(np.float32)
    return np.where(np.isfinite(values), values + 0, np.float32(np.inf))


def _hashed(*columns: Any) -> Array:
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _among(some: Array, others: Array) -> Array:
    return pd.Index(some).isin(others)
