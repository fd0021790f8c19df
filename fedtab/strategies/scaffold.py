"""SCAFFOLD (Karimireddy et al., 2020): cancel each site's drift toward its own data.

A site's control variate is its mean gradient over a round, which is the paper's option II in a
form that also holds for Adam. The coordinator keeps them all, so a site needs no memory.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fedtab.protocol.rounds import Floats, Update
from fedtab.strategies import fedavg
from fedtab.strategies.strategy import Control, ServerState


def aggregate(state: ServerState, updates: dict[str, Update]) -> ServerState:
    """A site that missed the round loses its control, so that a stale one never steers others."""
    controls = {
        site: Control(update.gradient, update.rows)
        for site, update in updates.items()
        if update.gradient is not None
    }
    return replace(fedavg.aggregate(state, updates), controls=controls)


def corrections(state: ServerState, sites: Iterable[str]) -> dict[str, Floats]:
    """The federation's gradient minus each site's own. Zero for a site that has no control."""
    result = dict.fromkeys(sites, np.zeros(state.trainable_size, np.float32))
    known = {site: state.controls[site] for site in sorted(result) if site in state.controls}
    if known:
        mean = fedavg.weighted_mean(
            [control.gradient for control in known.values()],
            [control.rows for control in known.values()],
        )
        result.update({site: mean - control.gradient for site, control in known.items()})
    return result
