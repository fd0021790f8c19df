"""Tables as people save them. `reading.read` is the way in; this module imports no library."""

import re
import unicodedata
from functools import lru_cache

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")

MOST_BYTES = 4 * 2**30
"""Of a file, and of what it unpacks to."""
MOST_ROWS = 20_000_000
MOST_COLUMNS = 10_000
MOST_CELL_LENGTH = 100_000
MOST_CLASSES = 1_000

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
