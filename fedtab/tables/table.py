"""A table in memory: columns that can be seen as numbers, as dates or as categories."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedtab.base.arrays import Doubles
from fedtab.errors import FedtabError, quote
from fedtab.tables import Cells, key

Indices = NDArray[np.integer]
Mask = NDArray[np.bool_]
EXACT = 2**53
"""From here up, float64 can't tell neighbouring whole numbers apart."""
PADDED = r"^0\d+(\.\d+)?$"
"""As a category, 042 is neither 42 nor 0042."""


@dataclass(frozen=True)
class Texts:
    """A column's distinct cells, and what each one means."""

    texts: pa.Array
    """Without padding; null for a missing cell."""
    numbers: Doubles
    days: Doubles
    """Since 1970. Like `numbers`, NaN for a text that isn't one."""
    words: Mask
    """True for a text that is no number, no date, and no way to say that there is none."""
    verbatim: Mask
    """True for a number that as a category is its text, such as `042` and `<5`."""
    written: pa.Array | None = None
    """Like `texts`, but with the markers such as NA."""

    @cached_property
    def categories(self) -> "Categories":
        is_number = (np.abs(self.numbers) < EXACT) & ~self.verbatim
        keys = _text_keys(self.texts)
        if is_number.any():
            keys = pc.if_else(is_number, number_keys(self.numbers), keys)
        release_memory()
        return _sorted(keys)


@dataclass(frozen=True)
class Categories:
    keys: pa.Array
    """Distinct and sorted. `1` and `1.0` have one key, and so have `Yes` and `yes `."""
    codes: Indices
    """For each row, the index of its key, or -1 if it is missing."""

    def lookup(self, keys: tuple[str, ...]) -> Indices:
        """For each row, the index in `keys`: -1 if it is missing, -2 if it is something else.

        A spreadsheet drops leading zeros, so 42 finds 042 and 042 finds 42, unless `keys` shows
        that zeros tell codes apart.
        """
        places = {name: place for place, name in enumerate(keys)}
        own = self.keys
        if not zeros_matter(keys):
            places |= {unpadded(name): place for name, place in places.items()}
            bare = pc.replace_substring_regex(own, r"^0+(\d+)$", r"\1")
            is_bare = [name for name in keys if name == unpadded(name)]
            own = pc.if_else(pc.is_in(bare, value_set=pa.array(is_bare, own.type)), bare, own)
        found = pc.index_in(own, value_set=pa.array([*places], own.type)).fill_null(-1).to_numpy()
        indices = np.array([*places.values(), -2], np.int32)[found]
        return np.append(indices, np.int32(-1))[self.codes]


@dataclass(frozen=True)
class Column:
    """Plain numbers are held as such. Any other column is `codes` into its `distinct` texts."""

    name: str
    plain: Doubles = field(default_factory=lambda: np.zeros(0))
    distinct: Texts | None = None
    codes: Indices = field(default_factory=lambda: np.zeros(0, np.int32))
    doubt: str = ""
    """Why its numbers or dates can be read in two ways, if they can."""
    repeats: str = ""
    """The earlier column that has the same name in the file, if there is one."""
    warning: str = ""
    """What may have been misread. Like `doubt`, it follows the column's name."""
    unit: str = ""
    """As its cells write it."""
    date_order: str = ""
    """As its cells prove it."""
    identifier: bool | None = None
    """As the site's mapping declares it."""

    def numbers(self) -> Doubles:
        """NaN where a cell is missing or no number."""
        return self.distinct.numbers[self.codes] if self.distinct else self.plain

    def days(self) -> Doubles:
        """NaN where a cell is missing or no date."""
        return self.distinct.days[self.codes] if self.distinct else self.plain * np.nan

    def categories(self) -> Categories:
        if self.distinct:
            categories, codes = self.distinct.categories, self.codes
        else:
            numbers, codes = np.unique(self.plain, return_inverse=True)
            categories = _sorted(number_keys(numbers))
        return Categories(categories.keys, categories.codes[codes])

    def cells(self, lines: Indices) -> Cells:
        values = self.numbers()
        numbers, infinite = int(np.isfinite(values).sum()), int(np.isinf(values).sum())
        if not self.distinct:
            return Cells(numbers, infinite=infinite)
        words, dates = self.distinct.words[self.codes], ~np.isnan(self.days())
        odd = words | (dates if numbers > dates.sum() else np.isfinite(values))
        first = int(lines[odd.argmax()]) if odd.any() else 0
        return Cells(numbers, int(dates.sum()), int(words.sum()), infinite, first)

    def certain(self) -> "Column":
        """Refuse a column that is ambiguous. Only a column that is used has to be clear."""
        if self.doubt:
            raise FedtabError(f"column {quote(self.name)} {self.doubt}")
        return self

    def same_cells(self, other: "Column") -> bool:
        mine, theirs = self.categories(), other.categories()
        return bool(mine.keys.equals(theirs.keys)) and np.array_equal(mine.codes, theirs.codes)

    def take(self, rows: Mask | slice) -> "Column":
        if self.distinct:
            return replace(self, codes=self.codes[rows])
        return replace(self, plain=self.plain[rows])

    def clipped(self, low: float, high: float) -> "Column":
        """Infinite values stay, to count as missing."""

        def clip(values: Doubles) -> Doubles:
            return np.where(np.isinf(values), values, values.clip(low, high))

        if not (own := self.distinct):
            return replace(self, plain=clip(self.plain))
        return replace(self, distinct=replace(own, numbers=clip(own.numbers), days=clip(own.days)))


@dataclass(frozen=True)
class Table:
    columns: tuple[Column, ...]
    lines: Indices
    """Each row's line in the file, from 1."""
    left_out: dict[str, int] = field(default_factory=dict)
    """Rows that hold something, but no data, by reason."""
    warnings: tuple[str, ...] = ()
    """What had to be guessed. Like the remarks on the file's form, these quote nothing."""
    remarks: tuple[str, ...] = ()
    withheld: tuple[Column, ...] = ()
    """By the site's mapping. They serve only to tell whose row is whose."""
    style: str = ""
    """Its separator and then its decimal mark, if its cells prove one."""

    def __len__(self) -> int:
        return len(self.lines)

    def all_warnings(self, columns: bool = True) -> list[str]:
        skipped = [f"rows left out: {rows:,} ({why})." for why, rows in self.left_out.items()]
        misread = [f"column {quote(c.name)} {c.warning}" for c in self.columns if c.warning]
        return [*self.warnings, *(misread if columns else ()), *skipped]

    def without(self, rows: Mask, why: str) -> "Table":
        if not rows.any():
            return self
        return replace(
            self,
            columns=tuple(column.take(~rows) for column in self.columns),
            withheld=tuple(column.take(~rows) for column in self.withheld),
            lines=self.lines[~rows],
            left_out=self.left_out | {why: self.left_out.get(why, 0) + int(rows.sum())},
        )

    def get(self, name: str) -> Column | None:
        """Find a column, whatever the letter case and padding of its name."""
        return self._by_key.get(key(name))

    def only(self, name: str) -> Column | None:
        """Like `get`, but refuses a name that stands over two different columns."""
        column = self.get(name)
        twins = [other for other in self.columns if column and other.repeats == column.name]
        if column and not all(column.same_cells(twin) for twin in twins):
            raise FedtabError(
                f"{len(twins) + 1} different columns are named {quote(name)}. Rename all but one."
            )
        return column

    @cached_property
    def _by_key(self) -> dict[str, Column]:
        return {key(column.name): column for column in self.columns}


def unpadded(name: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", name)


def zeros_matter(keys: Iterable[str]) -> bool:
    """Whether two of these distinct keys differ only in leading zeros."""
    bare = [unpadded(name) for name in keys]
    return len(set(bare)) < len(bare)


def number_keys(numbers: Doubles) -> pa.Array:
    """Write each number in one way, a whole one without a point. NaN becomes null."""
    whole = (np.abs(numbers) < EXACT) & (numbers == np.floor(numbers))
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.large_string())
    others = pa.array(numbers, mask=whole | np.isnan(numbers)).cast(pa.large_string())
    return pc.if_else(whole, integers, others)


def matches(texts: pa.Array, pattern: str) -> Mask:
    found = pc.match_substring_regex(texts, pattern).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def rewritten(texts: pa.Array, chosen: Mask, rewrite: Callable[[str], str]) -> pa.Array:
    """Apply a Python function to some texts, a few at a time: as objects they take much room."""
    if not chosen.any():
        return texts
    places = np.flatnonzero(chosen)
    parts = [
        pa.array([rewrite(text) for text in texts.take(some).to_pylist()], texts.type)
        for some in np.array_split(places, len(places) // 20_000 + 1)
    ]
    return pc.replace_with_mask(texts, chosen, pa.concat_arrays(parts))


def release_memory() -> None:
    """Arrow keeps what it has freed, where neither NumPy nor TensorFlow can use it."""
    pa.default_memory_pool().release_unused()


def _sorted(keys: pa.Array) -> Categories:
    places = pc.rank(keys, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    places[np.asarray(keys.is_null())] = -1
    ranks, first = np.unique(places, return_index=True)
    return Categories(keys.take(first[ranks >= 0]), places)


def _text_keys(texts: pa.Array) -> pa.Array:
    """Like `key`, and blind to a full stop at the end. Arrow does the many that are simple."""
    folded = rewritten(pc.ascii_lower(texts), matches(texts, r"[^ -~]|  "), key)
    return pc.if_else(matches(folded, r"[^\d.]\.$"), pc.utf8_rtrim(folded, "."), folded)
