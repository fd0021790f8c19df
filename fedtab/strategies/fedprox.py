"""FedProx (Li et al., 2020): a proximal term keeps each site near the model that it was sent."""

from fedtab.strategies.strategy import Strategy


class FedProx(Strategy):
    proximal_mu = 0.01
