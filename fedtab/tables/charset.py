"""Which encoding a text file has."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from fedtab.errors import FedtabError

WESTERN = "cp1252"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CODE_PAGES = [
    *(f"cp{number}" for number in range(1250, 1258)),
    *("cp932", "gb18030", "cp949", "cp950", "cp874"),
]
_FOREIGN_WORD = re.compile(rb"(?<![@-~])[@-~]{0,40}[\x80-\xff][@-~\x80-\xff]*")
# Other code pages, read as the Western one, give runs of odd letters, or signs among letters.
_NOT_WESTERN = re.compile(
    r"[^\x00-\x7f]{4}|^[^\x00-\x7f]{3}$|[£¥³¹¼½¾¿¯ŒŸ¦¬±×÷ˆ˜ƒ†‡‰][^\W\d]|[a-z]{3}[³¹æ]$|\ufffd"  # noqa: RUF001
)


def unicode_encoding(start: bytes) -> str:
    """Tell UTF-16 and UTF-32 by a file's first bytes. All else is tried as UTF-8 first."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 > 4 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8-sig"


def code_page(stream: BinaryIO) -> str:
    """Guess the Windows code page of a file that isn't UTF-8, from its words that aren't ASCII."""
    words = list(dict.fromkeys(_foreign_words(stream)))
    damaged = sum("\ufffd" in word.decode(errors="replace") for word in words)
    if 2 * damaged <= len(words):
        raise unknown_encoding("mixes UTF-8 with another encoding")
    odd = sum(bool(_NOT_WESTERN.search(word.decode(WESTERN, "replace"))) for word in words)
    if 5 * odd <= len(words):
        return WESTERN
    from charset_normalizer import from_bytes

    guess = from_bytes(b" ".join(words * (1 + 50 // len(words))), cp_isolation=_CODE_PAGES).best()
    if guess is None:
        raise unknown_encoding("is neither UTF-8, UTF-16 nor in a Windows code page")
    return guess.encoding


def unknown_encoding(fault: str) -> FedtabError:
    return FedtabError(f'the file {fault}. Save it again as "CSV UTF-8".')


def _foreign_words(stream: BinaryIO) -> Iterator[bytes]:
    found = 0
    for block in iter(partial(stream.read, 2**18), b""):
        block += stream.readline(2**16)
        if not block.isascii():
            words = _FOREIGN_WORD.findall(block)[:5_000]
            yield from words
            if (found := found + len(words)) >= 5_000:
                return
