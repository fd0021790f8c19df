"""Codes across sites: those that are one value in two spellings, and those that may be."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from fedtab.data.profile import ColumnProfile, Profile
from fedtab.errors import named_sites, quote, quote_some
from fedtab.tables import key
from fedtab.tables.table import unpadded, zeros_matter

_Sites = dict[str, ColumnProfile]
_FEW_CODES, _COMMON = 8, 0.2
_RECODE = 'If they mean the same, recode them in a site\'s mapping, as `recode = { OLD = "NEW" }`.'


def with_zeros_restored(profiles: dict[str, Profile]) -> dict[str, Profile]:
    """Where one site has 042 and another 42, a spreadsheet has dropped the zero, unless some site
    shows that zeros tell its codes apart."""
    named: dict[str, list[Collection[str]]] = {}
    for column in (c for profile in profiles.values() for c in (profile.label, *profile.columns)):
        named.setdefault(key(column.name), []).append(column.counts)
    full: dict[str, dict[str, str]] = {}
    for name, sets in named.items():
        padded = {code for codes in sets for code in codes if code != unpadded(code)}
        if padded and not any(map(zeros_matter, (padded, *sets))):
            full[name] = {unpadded(code): code for code in padded}

    def restored(column: ColumnProfile) -> ColumnProfile:
        codes = full.get(key(column.name), {})
        return replace(column, counts={codes.get(c, c): n for c, n in column.counts.items()})

    return {
        site: replace(p, label=restored(p.label), columns=tuple(map(restored, p.columns)))
        for site, p in profiles.items()
    }


def coding_warnings(what: str, found: _Sites, is_label: bool = False) -> Iterator[str]:
    yield from _twins(what, {code for column in found.values() for code in column.counts})
    naming = {site: column for site, column in found.items() if len(column.counts) > 1}
    groups: dict[frozenset[str], list[str]] = {}
    for site, column in naming.items():
        groups.setdefault(frozenset(column.counts), []).append(site)
    if len(groups) < 2:
        return
    usual, *others = sorted(groups, key=lambda codes: -len(groups[codes]))
    for codes in others:
        own, theirs = naming[groups[codes][0]], naming[groups[usual][0]]
        if own.kind == theirs.kind == "number":
            differs = _is_shifted(own, theirs)
        else:
            differs = _is_respelt(own, theirs, is_label)
        if differs:
            yield (
                f"{named_sites(groups[codes])}: {what} may be coded differently. It has "
                f"{quote_some(sorted(codes))}, against {quote_some(sorted(usual))} at "
                f"{named_sites(groups[usual])}. {_RECODE}"
            )


def _is_shifted(own: ColumnProfile, theirs: ColumnProfile) -> bool:
    """As many small codes, such as 1 and 2 against 0 and 1, or -1 and 1."""
    if not all(c.whole and c.distinct == len(c.counts) <= _FEW_CODES for c in (own, theirs)):
        return False
    try:
        mine, others = (sorted(map(float, column.counts)) for column in (own, theirs))
    except ValueError:
        return False
    if len(mine) != len(others) or max(map(abs, mine + others)) > _FEW_CODES + 1:
        return False
    shifts = {a - b for a, b in zip(mine, others, strict=True)}
    return shifts in ({1}, {-1}) or (len(mine) == 2 and {-1, 0} == {mine[0], others[0]})


def _is_respelt(own: ColumnProfile, theirs: ColumnProfile, is_label: bool) -> bool:
    """Each has a common value that the other lacks. That is usual for classes, so with those one
    must also start like the other."""

    def lacking(one: ColumnProfile, other: ColumnProfile) -> list[str]:
        least = _COMMON * sum(one.counts.values())
        return [code for code, n in one.counts.items() if n >= least and code not in other.counts]

    mine, others = lacking(own, theirs), lacking(theirs, own)
    if any(a.startswith(b) or b.startswith(a) for a in mine for b in others if a.isalpha()):
        return True
    is_few = max(own.distinct, theirs.distinct) <= _FEW_CODES
    is_alike = own.distinct == theirs.distinct and not own.counts.keys().isdisjoint(theirs.counts)
    return bool(mine and others) and is_few and is_alike and not is_label


def _twins(what: str, codes: set[str]) -> Iterator[str]:
    def bare(code: str) -> str:
        letters = unicodedata.normalize("NFKD", unpadded(code).upper())
        return "".join(c for c in letters if not "\u0300" <= c <= "\u036f")

    alike = Counter(map(bare, codes))
    if twins := sorted(
        (code for code in codes if alike[bare(code)] > 1), key=lambda c: (bare(c), c)
    ):
        yield (
            f"{what} has values that differ only in accents or leading zeros, such as "
            f"{quote(twins[0])} and {quote(twins[1])}. They are kept apart. {_RECODE}"
        )
