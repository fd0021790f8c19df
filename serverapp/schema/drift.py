"""Which columns have drifted since an earlier run, by the profiles of both runs."""

import math
from collections.abc import Iterator

from fedtab.data.profile import ColumnProfile, Numbers, Profile, pool, variables
from fedtab.data.schema import Feature, Schema
from fedtab.tables import key
from serverapp.record import Drift

_LEAST_SHIFT = 0.1
"""In standard deviations: the usual limit for a standardised mean difference."""
_STANDARD_ERRORS = 4.0
_LEAST_SPREAD_RATIO, _LEAST_ROWS_FOR_SPREAD = 2.0, 100
_Sites = dict[str, Numbers]


def drifted(schema: Schema, then: dict[str, Profile], now: dict[str, Profile]) -> list[Drift]:
    """Each column's largest change over all sites or, failing that, at one. Largest first."""
    label = Feature(schema.label)
    if schema.classes:
        label = Feature(schema.label, "category", (), schema.class_keys)
    found = []
    for feature in (*schema.features, label):
        old, new = (_variables(feature, profiles) for profiles in (then, now))
        changes = [
            change
            for (what, category) in old.keys() & new.keys()
            for change in _changes(
                feature, what, category, old[what, category], new[what, category]
            )
        ]
        if changes:
            found.append(max(changes, key=lambda one: (one.site is None, one.size, str(one))))
    return sorted(found, key=lambda one: -one.size)


def _variables(feature: Feature, profiles: dict[str, Profile]) -> dict[tuple[str, str], _Sites]:
    columns: dict[str, ColumnProfile] = {
        site: column
        for site, profile in profiles.items()
        for column in (profile.label, *profile.columns)
        if key(column.name) == key(feature.name)
    }
    found = {
        ("mean", "") if category is None else ("share", category): sites
        for category, sites in variables(feature, columns, profiles).items()
    }
    missing = {s: Numbers.of_share(c.missing, profiles[s].train_rows) for s, c in columns.items()}
    return {name: sites for name, sites in (found | {("missing", ""): missing}).items() if sites}


def _changes(
    feature: Feature, what: str, category: str, then: _Sites, now: _Sites
) -> Iterator[Drift]:
    pairs: dict[str | None, tuple[Numbers, Numbers]] = {
        None: (pool([*then.values()]), pool([*now.values()])),
        **{site: (then[site], now[site]) for site in then.keys() & now.keys()},
    }
    is_date = what == "mean" and feature.parts[0] == "days"
    for site, (old, new) in pairs.items():
        both = pool([old, new]).std
        spread = math.sqrt((old.std**2 + new.std**2) / 2) or both
        gap, chance = abs(new.mean - old.mean), both * math.sqrt(1 / old.count + 1 / new.count)
        if both and gap >= max(_LEAST_SHIFT * spread, _STANDARD_ERRORS * chance):
            kind = "date" if is_date else what
            yield Drift(
                feature.name, site, kind, category or None, old.mean, new.mean, gap / spread
            )
        low, high = sorted([old.std, new.std])
        is_many = min(old.count, new.count) >= _LEAST_ROWS_FOR_SPREAD
        if what == "mean" and is_many and high > _LEAST_SPREAD_RATIO * low:
            yield Drift(feature.name, site, "spread", None, old.std, new.std, (high - low) / spread)
