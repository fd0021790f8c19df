"""Tables as people save them. `reading.read` is the way in; this module imports no library."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")

MOST_BYTES = 4 * 2**30
"""Of a file, and of what it unpacks to."""
MOST_ROWS = 20_000_000
MOST_COLUMNS = 10_000
MOST_CELL_LENGTH = 100_000
MOST_CLASSES = 1_000
FEW_VALUES = 20
"""Whole numbers with up to this many values may be codes. As a label, they are classes."""

UNNAMED = "Unnamed: "
"""With its place after it, the name of a column that has none."""

_GAPS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u200b\ufeff]+")
# Full-width letters, and the quotes and dashes that word processors put in.
_TYPED = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)} | dict(
    zip((0x2018, 0x2019, 0x201C, 0x201D, 0x2013, 0x2014), "''\"\"--", strict=True)
)


def tidy(name: str) -> str:
    """Drop the padding, join accents to their letters, and make each gap one space."""
    return _GAPS.sub(" ", unicodedata.normalize("NFC", name)).strip()


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """The form in which names are compared: tidy, in no letter case, and as plain as typed."""
    return tidy(name).translate(_TYPED).casefold()


Kind = Literal["number", "date", "text", "empty"]


@dataclass(frozen=True)
class Cells:
    """How many of a column's cells hold what. Missing cells are in none of the counts."""

    numbers: int = 0
    dates: int = 0
    words: int = 0
    """Cells that are neither numbers nor dates."""
    infinite: int = 0
    first_odd_line: int = 0
    """Where the first cell is that isn't of the column's commonest parsed kind; 0 for nowhere."""

    @property
    def filled(self) -> int:
        return self.numbers + self.dates + self.words

    @property
    def odd(self) -> int:
        return self.filled - max(self.numbers, self.dates)

    @property
    def where(self) -> str:
        return f", first on line {self.first_odd_line}" if self.first_odd_line else ""

    @property
    def kind(self) -> Kind:
        """One odd cell, or up to 5%, doesn't make a column of numbers or dates text."""
        if not self.filled:
            return "empty"
        if self.odd > max(1, self.filled // 20) or 2 * self.odd >= self.filled:
            return "text"
        return "number" if self.numbers > self.dates else "date"
