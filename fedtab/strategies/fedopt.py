"""FedAdam and FedYogi (Reddi et al., 2021, algorithm 2).

The coordinator takes FedAvg's change as the direction for an optimiser of its own. Non-trainable
weights are only averaged: momentum could push a BatchNorm variance below zero.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedtab.protocol.rounds import Floats, Update
from fedtab.strategies import fedavg
from fedtab.strategies.strategy import ServerState

_RATE, _BETA_1, _BETA_2, _TAU = 0.01, 0.9, 0.99, 0.001


def fedadam(state: ServerState, updates: dict[str, Update]) -> ServerState:
    return _step(state, updates, lambda old, new: old - (1 - _BETA_2) * (old - new))


def fedyogi(state: ServerState, updates: dict[str, Update]) -> ServerState:
    return _step(state, updates, lambda old, new: old - (1 - _BETA_2) * new * np.sign(old - new))


def _step(
    state: ServerState, updates: dict[str, Update], next_squares: Callable[[Floats, Floats], Floats]
) -> ServerState:
    mean, size = fedavg.aggregate(state, updates), state.trainable_size
    change = mean.weights[:size] - state.weights[:size]
    zeros = np.zeros_like(change)
    before = zeros if state.momentum is None else state.momentum
    momentum = (_BETA_1 * before + (1 - _BETA_1) * change).astype(np.float32)
    squares = next_squares(zeros if state.squares is None else state.squares, change**2)
    trainable = state.weights[:size] + _RATE * momentum / (np.sqrt(squares) + _TAU)
    weights = np.concatenate([trainable, mean.weights[size:]])
    return replace(mean, weights=weights, momentum=momentum, squares=squares)
