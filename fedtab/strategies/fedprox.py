"""FedProx (Li et al., 2020): a proximal term keeps each site near the model that it was sent."""

from dataclasses import dataclass

from fedtab.strategies.strategy import Strategy, constant


@dataclass(frozen=True)
class FedProx(Strategy):
    proximal_mu: float = constant(0.01, 0, 1000)
