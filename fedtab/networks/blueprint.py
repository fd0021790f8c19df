"""All that shapes a network, and no more, so that equal blueprints can share compiled code."""

from dataclasses import dataclass, replace

import numpy as np

from fedtab.base.arrays import Doubles
from fedtab.data.schema import Schema
from fedtab.protocol.plan import Plan
from fedtab.strategies import strategy_of
from fedtab.tasks import task_of
from fedtab.tasks.classification import Multiclass
from fedtab.tasks.task import Task

PRIVATE = "private auto"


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
    class_counts: tuple[float, ...] = ()
    task: type[Task] = Multiclass
    tracks_gradient: bool = False
    embeds: bool = False
    offsets: tuple[float, ...] = ()
    """See `Task.offsets`."""
    columns: int = 0
    shares: tuple[float, ...] = ()
    """These two are only of a private run's "auto" model."""

    @property
    def is_custom(self) -> bool:
        return ":" in self.model

    @classmethod
    def of(cls, plan: Plan, schema: Schema) -> "Blueprint":
        task, strategy = task_of(schema), strategy_of(plan)
        plain = cls(plan.network, schema.width, task.outputs, plan.hidden_layers, task=type(task))
        plain = replace(plain, tracks_gradient=strategy.tracks_gradient, embeds=strategy.embeds)
        plain = replace(plain, offsets=task.offsets)
        if plan.network != "auto":
            return plain
        if plan.is_private:
            return replace(
                plain,
                model=PRIVATE,
                edges=tuple(tuple(edges.tolist()) for edges in schema.quantiles),
                class_counts=schema.class_counts,
                columns=len(schema.features),
                shares=tuple(schema.shares.tolist()),
            )
        return replace(
            plain,
            dropout=plan.dropout,
            noise=plan.noise,
            edges=tuple(_thinned(edges, plan.bins) for edges in schema.quantiles),
            class_counts=schema.weighted_counts if schema.classes else (),
        )


def _thinned(edges: Doubles, bins: int) -> tuple[float, ...]:
    if len(edges) < 3 or bins < 2:
        return ()
    kept = np.linspace(0, len(edges) - 1, min(bins + 1, len(edges))).round().astype(int)
    return tuple(edges[kept].tolist())
