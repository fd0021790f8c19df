"""SCAFFOLD (Karimireddy et al., 2020): cancel each site's drift toward its own data.

A site's control variate is its mean gradient over a round, which is the paper's option II in a
form that also holds for Adam. The coordinator keeps them all, so a site needs no memory.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fedtab.protocol.plan import Plan
from fedtab.protocol.rounds import Instruction, Update
from fedtab.protocol.sums import Sum, weighted_mean
from fedtab.strategies.strategy import Control, ServerState, Strategy, Trained


class Scaffold(Strategy):
    sum_is_enough = False
    tracks_gradient = True
    disclosure = " The mean gradient."

    def instruct(
        self, shared: Instruction, state: ServerState, plan: Plan, sites: Iterable[str]
    ) -> dict[str, Instruction]:
        """Each site gets the federation's gradient minus its own, or zero if it has none."""
        gaps = dict.fromkeys(sites, np.zeros(state.trainable_size, np.float32))
        if known := {site: state.controls[site] for site in sorted(gaps) if site in state.controls}:
            controls = known.values()
            mean = weighted_mean([c.gradient for c in controls], [c.rows for c in controls])
            gaps |= {site: mean - control.gradient for site, control in known.items()}
        return {site: replace(shared, control_variate=gap) for site, gap in gaps.items()}

    def report(self, update: Update, instruction: Instruction, trained: Trained) -> Update:
        return replace(update, gradient=trained.mean_gradient)

    def aggregate(self, state: ServerState, total: Sum) -> ServerState:
        """A site that missed the round loses its control, so a stale one never steers others."""
        updates = total.by_site.items()
        controls = {s: Control(u.gradient, u.rows) for s, u in updates if u.gradient is not None}
        return replace(super().aggregate(state, total), controls=controls)
