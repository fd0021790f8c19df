"""`class-weights`: how much each class counts in the loss."""

from dataclasses import replace

import numpy as np

from fedtab.base.settings import pairs
from fedtab.data.schema import Schema
from fedtab.errors import UsageError, quote, quote_some
from fedtab.tables.columns import keys_of

_WIDEST_RATIO = 10_000


def weighted(schema: Schema, setting: str) -> Schema:
    """The weights average 1 over the rows, so that the penalties keep their strength."""
    if not setting:
        return schema
    if not schema.classes:
        raise UsageError(f"class-weights needs classes, but this is {schema.task}. Leave it out.")
    counts = np.maximum(schema.class_counts, 1)
    weights = 1 / counts if setting == "balanced" else _listed(schema, pairs(setting))
    weights = np.maximum(weights, weights.max() / _WIDEST_RATIO)
    return replace(schema, class_weights=tuple(weights / np.average(weights, weights=counts)))


def _listed(schema: Schema, given: dict[str, float]) -> np.ndarray:
    by_key = dict(zip(keys_of([*given]), given, strict=True))
    if unknown := [name for key, name in by_key.items() if key not in schema.class_keys]:
        raise UsageError(
            f"class-weights names {quote(unknown[0])}, but the classes are "
            f"{quote_some(schema.classes, 20)}. Correct the name."
        )
    return np.array([given[by_key[key]] if key in by_key else 1.0 for key in schema.class_keys])
