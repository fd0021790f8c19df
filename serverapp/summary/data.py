"""How the sites' tables compare, from their profiles."""

from collections.abc import Iterator
from typing import Any

from fedtab.data.profile import ColumnProfile, Numbers, Profile, variables
from fedtab.data.schema import Feature, Schema
from fedtab.tables import key
from serverapp.record import Record

_MOST_DIFFERENCES = 8
_LEAST_DIFFERENCE = 0.02


def summarise(record: Record, schema: Schema | None) -> dict[str, Any]:
    profiles = dict(sorted(record.profiles.items()))
    by_site = {site: {key(c.name): c for c in one.columns} for site, one in profiles.items()}
    missing, differences = {}, []
    for feature in schema.features if schema else ():
        name = key(feature.name)
        columns = {site: found[name] for site, found in by_site.items() if name in found}
        if any(column.missing for column in columns.values()):
            missing[feature.name] = {
                site: column.missing / max(1, profiles[site].train_rows)
                for site, column in columns.items()
            }
        candidates = _differences(feature, columns, profiles)
        if strongest := max(candidates, key=lambda one: one["strength"], default=None):
            differences.append(strongest)
    differences.sort(key=lambda one: -one["strength"])
    return {
        "columns": len(schema.features) if schema else None,
        "labels": {site: _labels(one, schema) for site, one in profiles.items()} if schema else {},
        "missing": dict(sorted(missing.items(), key=lambda pair: -sum(pair[1].values()))),
        "differences": [
            one for one in differences[:_MOST_DIFFERENCES] if one["strength"] >= _LEAST_DIFFERENCE
        ],
        "columns_left_out": dict.fromkeys(record.config.ignore_columns, "named in ignore-columns")
        | (schema.left_out if schema else {}),
        "rows_left_out": {site: rows for site in profiles if (rows := _left_out(record, site))},
    }


def _labels(profile: Profile, schema: Schema) -> dict[str, float]:
    """Training rows by class, for those that the site named; or the target's mean and spread."""
    if not schema.classes:
        numbers = profile.label.numbers
        return {"mean": numbers.mean, "std": numbers.std} if numbers else {}
    counts = profile.label.counts
    pairs = zip(schema.classes, schema.class_keys, strict=True)
    return {name: counts[class_key] for name, class_key in pairs if class_key in counts}


def _left_out(record: Record, site: str) -> dict[str, int]:
    rows = {reason: count for reason, count in record.profiles[site].left_out.items() if count}
    ends = record.masking.results if record.masking else record.assessments
    if (end := ends.get(site)) and end.unknown_labels:
        rows["a label too rare for any site to name"] = end.unknown_labels
    return rows


def _differences(
    feature: Feature, columns: dict[str, ColumnProfile], profiles: dict[str, Profile]
) -> Iterator[dict[str, Any]]:
    """Compare the sites on a column's mean, or on the share of each of its categories."""
    kind = "number" if feature.kind == "date" and feature.parts[0] != "days" else feature.kind
    for value, sites in variables(feature, columns, profiles).items():
        if found := _between(sites):
            yield {"column": feature.name, "kind": kind, "category": value, **found}


def _between(sites: dict[str, Numbers]) -> dict[str, Any] | None:
    """`strength` is the share of the variance that lies between sites, beyond chance."""
    rows = sum(one.count for one in sites.values())
    if len(sites) < 2:
        return None
    mean = sum(one.mean * one.count for one in sites.values()) / rows
    between = sum(one.count * (one.mean - mean) * (one.mean - mean) for one in sites.values())
    total = between + sum(one.sum_of_squares for one in sites.values())
    if not 1e-24 * rows * mean * mean < total < float("inf"):
        return None
    means = {site: one.mean for site, one in sites.items()}
    strength = between / total - (len(sites) - 1) / rows
    return {"strength": strength, "mean": mean, "std": (total / rows) ** 0.5, "sites": means}
