"""A site's table: its profile, and its rows encoded for training, validation and test."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from clientapp.data.partition import Partition, carve_validation, label_of, partition
from clientapp.data.people import People, find_people, no_column
from clientapp.data.private import PrivateTable
from clientapp.data.profiling import profile_table
from clientapp.data.rehearsal import rehearse
from clientapp.data.seen_rows import SeenRows
from fedtab.data.encoding import inputs
from fedtab.data.inputs import Rows, heads
from fedtab.data.new_rows import RowReader
from fedtab.data.profile import Profile
from fedtab.data.schema import Schema
from fedtab.data.selection import bounded, selected, within_bounds
from fedtab.errors import FedtabError, failing_to, public, quote
from fedtab.protocol.messages import TableConfig
from fedtab.protocol.policy import Policy
from fedtab.tables import key
from fedtab.tables.layout import has_query, mapping_beside, parts
from fedtab.tables.mapping import Mapping, read_mapping
from fedtab.tables.reading import read
from fedtab.tables.rules import Rules
from fedtab.tables.table import Column, Indices, Table, release_memory
from fedtab.tasks.labelled import targets

T = TypeVar("T")


@dataclass(frozen=True)
class Source:
    """The rows that the study selects, before they are encoded."""

    table: Table
    partition: Partition
    people: People

    def column(self, name: str) -> Column:
        event = self.partition.event
        if column := event if event and key(name) == key(event.name) else self.table.get(name):
            return column
        raise FedtabError(no_column(name, "to tell subgroups apart by", self.table))

    def is_identifier(self, name: str) -> bool:
        return self.column(name).name in self.people.identifiers | self.people.guarded

    def require_subgroups(self, names: Iterable[str]) -> None:
        if barred := [name for name in names if self.is_identifier(name)]:
            raise FedtabError(
                f"column {quote(barred[0])} is an identifier, so it has no subgroups."
            )


@dataclass(frozen=True)
class Splits:
    """At a tiny site, `validation` and `test` may be empty."""

    train: Rows
    validation: Rows
    test: Rows
    source: Source | None = None
    derived: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """A cache of what others work out from these rows."""


class SiteTable:
    """One version of a site's file. It is read on first use, and the last results are kept."""

    def __init__(
        self, path: Path, policy: Policy, mapping: Path | None = None, kept: Path | None = None
    ) -> None:
        """Without a `mapping`, a table in a data folder has the one that lies beside it."""
        self._path, self.policy, self.mapping = path, policy, mapping
        self.arguments = path, policy, mapping, kept
        self._seen = SeenRows(kept / "seen-rows" if kept else None)
        self._version = self._current_version()
        self._last: dict[str, tuple[object, Any]] = {}

    @cached_property
    def fingerprint(self) -> str:
        digests = []
        for path in self._files():
            if has_query(path):  # A password may change, and no hash of one should leave.
                digests.append(repr(replace(self._local(), database=None)))
                continue
            with failing_to("open the file"), path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return (
            digests[0] if len(digests) == 1 else hashlib.sha256(str(digests).encode()).hexdigest()
        )

    def is_current(self) -> bool:
        return self._current_version() == self._version

    def require_current(self) -> None:
        if not self.is_current():
            raise FedtabError("its file changed while it was in use. Put the old file back.")

    def profile(self, config: TableConfig) -> Profile:
        config = self.policy.admitted(config)

        def describe() -> Profile:
            found = self._rows(config)
            return profile_table(found.table, found.partition, found.people, config, self.policy)

        return self._kept("profile", config, describe)

    def split(self, config: TableConfig, schema: Schema) -> Splits:
        seed, config = config.seed, self.policy.admitted(config)
        asked = config, schema, seed
        return self._kept("splits", asked, lambda: self._encode(self._rows(config), *asked))

    def remember(self, run: str, splits: Splits, schema: Schema) -> None:
        """For a later run that goes on from this one's model."""
        parts = splits.train, splits.validation, splits.test
        sides = [rows.places for rows in parts if rows.places is not None]
        if source := splits.source:
            self._seen.keep(run, source.table, schema, source.people.column, sides)

    def outside(self, config: TableConfig, reader: RowReader) -> tuple[Splits, list[str]]:
        """All rows as test rows, read as for a prediction, and warnings of what doesn't fit."""
        config = self.policy.admitted(config)
        source = self._rows(config, replace(reader, study=config.study))
        splits = self._encode(source, config, reader.schema, 0)
        left_out = source.partition.left_out | {"an unknown label": splits.test.left_out}
        table = replace(source.table, left_out={why: n for why, n in left_out.items() if n})
        return splits, [*table.all_warnings(columns=False), *reader.checked(table)[1]]

    def private(self, config: TableConfig) -> PrivateTable:
        with public():
            config = self.policy.admitted(config)
        return self._kept(
            "private", config, lambda: PrivateTable(self._path, self._local(), config)
        )

    def misread(self, config: TableConfig) -> list[str]:
        """Warnings for the site's operator alone, of what a private run reads otherwise."""
        return rehearse(self._path, self._local(), self.policy.admitted(config))[1]

    def _kept(self, name: str, asked: object, make: Callable[[], T]) -> T:
        if name not in self._last or self._last[name][0] != asked:
            self._last.pop(name, None)  # First, so that two large results never coexist.
            self._last[name] = asked, make()
        result: T = self._last[name][1]
        return result

    def _local(self) -> Mapping:
        return read_mapping(self.mapping or mapping_beside(self._path))

    def _rows(self, config: TableConfig, outside: RowReader | None = None) -> Source:
        study = config.study

        def read_table() -> Table:
            local = self._local()
            rules = outside.rules(local) if outside else Rules(local, study.formats())
            return read(self._path, rules, label=config.label)

        table = self._kept("table", (config.label, study.formats(), outside), read_table)
        label = label_of(table, config)
        people = self._kept("people", (config, outside), lambda: find_people(table, label, config))
        for name in study.select:
            if (column := table.get(name)) is None:
                raise FedtabError(no_column(name, "to select rows by", table))
            if column.name in people.guarded:
                raise FedtabError(f"column {quote(name)} is an identifier, so it selects no rows.")
        chosen = selected(table, study)
        self._require_enough(len(chosen) if study.select else None, "rows that the study selects")
        chosen = within_bounds(chosen, study, config.label)
        least = self.policy.min_count
        rows = partition(chosen, config, people.of_rows(chosen), least, outside is not None)
        if config.earlier_runs and not outside:
            rows = self._seen.apart(chosen, rows, config, self.policy)
        used, what = (rows.test, "rows") if outside else (rows.train, "training rows")
        self._require_enough(len(used), f"{what} with a label")
        if rows.people is not None and heads(rows.people[used]) < least:
            raise FedtabError(
                f"the {what} are of too few people: this site's min-count is "
                f"{self.policy.min_count}. Add people, or check that group-column names a person."
            )
        source = Source(chosen, rows, people)
        source.require_subgroups(config.subgroups)
        return source

    def _encode(self, source: Source, config: TableConfig, schema: Schema, seed: int) -> Splits:
        table, rows, people = source.table, source.partition, source.people
        names = {key(feature.name) for feature in schema.features}
        barred = key(schema.label) != key(config.label) or key(people.column or "") in names
        if self.policy.study and (barred or "ignore" in map(config.kind_of, names)):
            raise FedtabError("the run's schema has columns that the pinned study doesn't allow.")
        release_memory()
        y = true = targets(rows.signed_times or rows.label, schema)
        if not (schema.classes or rows.event):
            y = targets(bounded(rows.label, config.study), schema)

        def known(chosen: Indices) -> Indices:
            return chosen[~np.isnan(y[chosen])]

        def encoded(chosen: Indices, unknown: int) -> Rows:
            owners = None if rows.people is None else rows.people[chosen]
            return Rows(inputs(table, schema, chosen), y[chosen], unknown, owners, chosen)

        train, validation, test = known(rows.train), known(rows.validation), known(rows.test)
        used, what = (train, "training rows") if len(rows.train) else (test, "rows")
        self._require_enough(len(used), f"{what} with one of the run's labels")
        unknown_train = len(rows.train) - len(train)
        unknown_validation = len(rows.validation) - len(validation)
        if len(train) and not len(rows.validation):
            least, keep = self.policy.min_count, self.policy.least_rows[0]
            train, validation = carve_validation(train, y, rows.people, least, seed, keep)
        return Splits(
            encoded(train, unknown_train),
            encoded(validation, unknown_validation),
            replace(encoded(test, len(rows.test) - len(test)), y=true[test]),
            source,
        )

    def _require_enough(self, rows: int | None, what: str) -> None:
        least, name = self.policy.least_rows
        if rows is not None and rows < least:
            raise FedtabError(
                f"the table has too few {what}: this site's {name} is {least}. "
                "Add rows, or run without this site."
            )

    def _files(self) -> list[Path]:
        mapping = self.mapping or mapping_beside(self._path)
        return [*parts(self._path), *([mapping] if mapping else [])]

    def _current_version(self) -> list[tuple[int, ...]]:
        with failing_to("open the file"):
            found = [path.stat() for path in self._files()]
        return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in found]
