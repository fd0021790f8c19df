"""Copied into fedtab/strategies: server momentum, and a proximal term at the sites."""

from dataclasses import replace

from fedtab.strategies.strategy import Strategy


class Momentum(Strategy):
    proximal_mu = 0.001

    def aggregate(self, state, total):
        mean = super().aggregate(state, total)
        momentum = mean.weights - state.weights
        if state.momentum is not None:
            momentum += 0.5 * state.momentum
        return replace(mean, weights=state.weights + momentum, momentum=momentum)
