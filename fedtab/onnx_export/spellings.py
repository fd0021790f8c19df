"""The ways to write a category, as regular expressions for RE2 that ignore letter case."""

import re
import unicodedata
from collections import defaultdict
from functools import cache

from fedtab.data.schema import Feature
from fedtab.tables import key
from fedtab.tables.columns import keys_of
from fedtab.tables.numerals import MISSING
from fedtab.tables.rules import Format
from fedtab.tables.table import unpadded, zeros_matter

_GAP = r"[\s\p{Z}\x{0}-\x{1f}\x{200b}\x{feff}]"
_NOTHING = r"[^\x{0}-\x{10ffff}]"
_WORDS = {"1": "|true", "0": "|false"}


def category_patterns(feature: Feature, column: Format) -> list[str]:
    """One for each category, and a last one for a missing cell. No text matches two."""
    values = {text.strip().lower() for text in column.not_missing}
    markers = [marker for marker in MISSING if marker not in values]
    codes, are_exact = keys_of(column.missing), zeros_matter(feature.categories)
    patterns = []
    for category in feature.categories:
        own = _spelled(category, are_exact)
        if category in markers:  # It was written with a full stop, as in "Na.".
            own = _letters(category) + r"\."
        patterns.append(_NOTHING if category in codes else own)
    patterns.append("|".join([*map(_letters, markers), *(_spelled(c, are_exact) for c in codes)]))
    return [f"{_GAP}*(?:{pattern}){_GAP}*" for pattern in patterns]


def _spelled(category: str, zeros_count: bool) -> str:
    if not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", category):
        return _letters(category) + (r"\.?" if re.search(r"[^\d.]$", category) else "")
    if "." in category:
        return _letters(category) + ("" if re.match(r"0\d", category) else "0*")
    if zeros_count and category != unpadded(category):
        return category
    bare = unpadded(category)
    padded = "" if zeros_count or bare.startswith("-") else f"|0+{bare}"
    return rf"{bare}(?:\.0*)?{padded}{_WORDS.get(bare, '')}"


def _letters(text: str) -> str:
    pieces = re.findall("ss|.", text, re.DOTALL)
    return "".join(f"{_GAP}+" if piece == " " else _forms(piece) for piece in pieces)


def _forms(piece: str) -> str:
    forms = dict.fromkeys([piece, unicodedata.normalize("NFD", piece), *_variants()[piece]])
    spelled = ("".join(rf"\x{{{ord(c):x}}}" for c in form) for form in forms)
    return f"(?:{'|'.join(spelled)})"


@cache
def _variants() -> dict[str, list[str]]:
    """By `key`, the other characters that have it: curly quotes, full-width letters and so on."""
    found = defaultdict(list)
    for code in range(0x80, 0xFFFF):
        if not 0xD800 <= code < 0xE000 and (plain := key(chr(code))) != chr(code):
            found[plain].append(chr(code))
    return found
