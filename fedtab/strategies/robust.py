"""Median and trimmed mean, weight by weight (Yin et al., 2018).

Every site counts the same, because a site that sends bad weights can also overstate its rows.
Both need at least three sites to outvote one.
"""

from collections.abc import Sequence

import numpy as np

from fedtab.protocol.rounds import Floats, Update
from fedtab.strategies import fedavg
from fedtab.strategies.strategy import ServerState


def median(state: ServerState, updates: dict[str, Update]) -> ServerState:
    cut = (len(updates) - 1) // 2
    return fedavg.aggregate(state, updates, lambda vectors, _: _middle(vectors, cut))


def trimmed_mean(state: ServerState, updates: dict[str, Update]) -> ServerState:
    """Drops a fifth of the sites at each end, and at least one if there are three or more."""
    cut = max(len(updates) // 5, 1 if len(updates) >= 3 else 0)
    return fedavg.aggregate(state, updates, lambda vectors, _: _middle(vectors, cut))


def _middle(vectors: Sequence[Floats], cut: int) -> Floats:
    """Each entry's mean over the sites, without its `cut` lowest and `cut` highest values."""
    ordered = np.stack(vectors)
    ordered.sort(axis=0)
    return np.asarray(ordered[cut : len(vectors) - cut].mean(axis=0, dtype=np.float64), np.float32)
