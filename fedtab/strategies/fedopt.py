"""FedAdam and FedYogi (Reddi et al., 2021, algorithm 2).

The coordinator takes FedAvg's change as the direction for an optimiser of its own. Non-trainable
weights are only averaged: momentum could push a BatchNorm variance below zero.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedtab.base.arrays import Floats
from fedtab.protocol.sums import Sum
from fedtab.strategies.strategy import ServerState, Strategy, constant


@dataclass(frozen=True)
class FedAdam(Strategy):
    eta: float = constant(0.01, 1e-9, 100)
    beta_1: float = constant(0.9, 0, 0.9999)
    beta_2: float = constant(0.99, 0, 0.9999)
    tau: float = constant(0.001, 1e-12, 100)

    def aggregate(self, state: ServerState, total: Sum) -> ServerState:
        mean, size = super().aggregate(state, total), state.trainable_size
        change = mean.weights[:size] - state.weights[:size]
        first, second = (
            np.zeros_like(change) if moment is None else moment
            for moment in (state.momentum, state.second_moment)
        )
        first = (self.beta_1 * first + (1 - self.beta_1) * change).astype(np.float32)
        second = self.next_second_moment(second, change**2)
        trainable = state.weights[:size] + self.eta * first / (np.sqrt(second) + self.tau)
        weights = np.concatenate([trainable, mean.weights[size:]])
        return replace(mean, weights=weights, momentum=first, second_moment=second)

    def next_second_moment(self, old: Floats, new: Floats) -> Floats:
        return old - (1 - self.beta_2) * (old - new)


class FedYogi(FedAdam):
    def next_second_moment(self, old: Floats, new: Floats) -> Floats:
        return np.asarray(old - (1 - self.beta_2) * new * np.sign(old - new))
