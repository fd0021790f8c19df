"""What a column holds, in counts."""

from dataclasses import dataclass
from typing import Literal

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
