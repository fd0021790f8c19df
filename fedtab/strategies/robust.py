"""Median and trimmed mean, weight by weight (Yin et al., 2018).

Every site counts the same, because a site that sends bad weights can also overstate its rows.
Both need at least three sites to outvote one.
"""

import numpy as np

from fedtab.base.arrays import Floats
from fedtab.protocol.sums import Sum, Vector
from fedtab.strategies.strategy import Strategy


class Median(Strategy):
    sum_is_enough = False

    def centre(self, total: Sum, vector: Vector) -> Floats:
        ordered = np.stack([getattr(update, vector) for update in total.by_site.values()])
        ordered.sort(axis=0)
        cut = self.trimmed(len(ordered))
        return np.asarray(ordered[cut : len(ordered) - cut].mean(0, dtype=np.float64), np.float32)

    def trimmed(self, sites: int) -> int:
        """How many values are dropped at each end."""
        return (sites - 1) // 2


class TrimmedMean(Median):
    def trimmed(self, sites: int) -> int:
        return max(sites // 5, 1 if sites >= 3 else 0)
