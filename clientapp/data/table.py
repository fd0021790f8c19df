"""A site's table: its profile, and its rows encoded for training, validation and test."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from clientapp.data.partition import Partition, carve_validation, partition
from clientapp.data.profiling import profile_table
from fedtab.data.encoding import inputs
from fedtab.data.inputs import Rows
from fedtab.data.profile import Profile
from fedtab.data.schema import Schema
from fedtab.errors import FedtabError, failing_to
from fedtab.protocol.messages import TableConfig
from fedtab.protocol.policy import Policy
from fedtab.tables.reading import read
from fedtab.tables.table import Indices, Table, release_memory
from fedtab.tasks.labelled import targets


@dataclass(frozen=True)
class Splits:
    """At a tiny site, `validation` and `test` may be empty."""

    train: Rows
    validation: Rows
    test: Rows


class SiteTable:
    """One version of a site's file. It is read on first use, and the last results are kept."""

    def __init__(self, path: Path, policy: Policy) -> None:
        self._path, self._version = path, _version(path)
        self.policy = policy
        self._tables: dict[str, Table] = {}
        self._profiles: dict[TableConfig, Profile] = {}
        self._splits: dict[tuple[TableConfig, Schema], Splits] = {}

    @cached_property
    def fingerprint(self) -> str:
        with failing_to("open the file"), self._path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def is_current(self) -> bool:
        return _version(self._path) == self._version

    def profile(self, config: TableConfig) -> Profile:
        if config not in self._profiles:
            table, rows = self._rows(config)
            self._profiles = {config: profile_table(table, rows, config, self.policy)}
        return self._profiles[config]

    def split(self, config: TableConfig, schema: Schema) -> Splits:
        if (config, schema) not in self._splits:
            self._splits.clear()  # First, so that two large encodings never coexist.
            self._splits[config, schema] = self._encode(config, schema)
        return self._splits[config, schema]

    def _rows(self, config: TableConfig) -> tuple[Table, Partition]:
        if config.label not in self._tables:
            self._tables.clear()
            self._tables[config.label] = read(self._path, [config.label])
        table = self._tables[config.label]
        rows = partition(table, config)
        self._require_enough(len(rows.train), "training rows with a label")
        return table, rows

    def _encode(self, config: TableConfig, schema: Schema) -> Splits:
        table, rows = self._rows(config)
        release_memory()
        y = targets(table, schema)

        def known(chosen: Indices) -> Indices:
            return chosen[~np.isnan(y[chosen])]

        def encoded(chosen: Indices, unknown: int) -> Rows:
            return Rows(inputs(table, schema, chosen), y[chosen], unknown)

        train, validation, test = known(rows.train), known(rows.validation), known(rows.test)
        self._require_enough(len(train), "training rows with one of the run's labels")
        unknown_train = len(rows.train) - len(train)
        unknown_validation = len(rows.validation) - len(validation)
        if not len(rows.validation):
            train, validation = carve_validation(train, y, config.seed, self.policy.min_rows)
        return Splits(
            encoded(train, unknown_train),
            encoded(validation, unknown_validation),
            encoded(test, len(rows.test) - len(test)),
        )

    def _require_enough(self, rows: int, what: str) -> None:
        if rows < (least := self.policy.min_rows):
            raise FedtabError(
                f"the table has {'too few' if rows else 'no'} {what}: this site's min-rows is "
                f"{least}. Add rows, or run without this site."
            )


def _version(path: Path) -> tuple[int, ...]:
    with failing_to("open the file"):
        status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
