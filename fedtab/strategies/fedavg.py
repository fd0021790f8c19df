"""FedAvg (McMahan et al., 2017): the mean of the sites' weights, weighted by their rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fedtab.protocol.rounds import Floats, Update
from fedtab.strategies.strategy import ServerState

Centre = Callable[[Sequence[Floats], Sequence[int]], Floats]


def weighted_mean(vectors: Sequence[Floats], rows: Sequence[int]) -> Floats:
    """Summed in float64 and one site at a time, so that memory doesn't grow with the sites."""
    total = np.zeros(vectors[0].shape)
    for vector, count in zip(vectors, rows, strict=True):
        total += vector * np.float64(count)
    return (total / sum(rows)).astype(np.float32)


def aggregate(
    state: ServerState, updates: dict[str, Update], centre: Centre = weighted_mean
) -> ServerState:
    rows = [update.rows for update in updates.values()]
    weights = [update.weights for update in updates.values() if update.weights is not None]
    moments = [update.moments for update in updates.values() if update.moments is not None]
    return replace(
        state,
        weights=centre(weights, rows),
        site_moments=centre(moments, rows) if moments else None,
    )
