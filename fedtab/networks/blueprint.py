"""All that shapes a network, and no more, so that equal blueprints can share compiled code."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedtab.data.schema import Schema
from fedtab.protocol.plan import Plan


@dataclass(frozen=True)
class Blueprint:
    model: str
    width: int
    outputs: int
    hidden_layers: tuple[int, ...] = ()
    dropout: float = 0.0
    noise: float = 0.0
    edges: tuple[tuple[float, ...], ...] = ()
    """For each numeric input, where its linear pieces meet. Empty if it has too few values."""
    class_counts: tuple[int, ...] = ()

    @classmethod
    def of(cls, plan: Plan, schema: Schema) -> "Blueprint":
        outputs = 1 if schema.task == "regression" else len(schema.classes)
        plain = cls(plan.model, schema.width, outputs, plan.hidden_layers)
        if plan.model != "auto":
            return plain
        return replace(
            plain,
            dropout=plan.dropout,
            noise=plan.noise,
            edges=tuple(_thinned(edges, plan.bins) for edges in schema.quantiles),
            class_counts=schema.class_counts,
        )


def _thinned(edges: NDArray[np.float64], bins: int) -> tuple[float, ...]:
    if len(edges) < 3 or bins < 2:
        return ()
    kept = np.linspace(0, len(edges) - 1, min(bins + 1, len(edges))).round().astype(int)
    return tuple(edges[kept].tolist())
