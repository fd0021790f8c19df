"""How the sites' updates become the next model. One strategy a file, each a pure function."""

from fedtab.strategies import fedavg, fedopt, fedproto, robust, scaffold
from fedtab.strategies.strategy import Strategy

STRATEGIES: dict[str, Strategy] = {
    "fedavg": fedavg.aggregate,
    "fedprox": fedavg.aggregate,  # Its proximal term acts at the sites.
    "fedadam": fedopt.fedadam,
    "fedyogi": fedopt.fedyogi,
    "scaffold": scaffold.aggregate,
    "median": robust.median,
    "trimmed-mean": robust.trimmed_mean,
    "fedproto": fedproto.aggregate,
}
