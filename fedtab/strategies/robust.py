"""Median and trimmed mean, weight by weight and leaf by leaf (Yin et al., 2018).

Every site counts the same, because a site that sends bad weights can also overstate its rows.
Both need at least three sites to outvote one.
"""

from dataclasses import dataclass

import numpy as np

from fedtab.base.arrays import Array, Floats
from fedtab.protocol.sums import Sum, Vector, tree_terms
from fedtab.protocol.trees import Added
from fedtab.strategies.strategy import Strategy, constant


class Median(Strategy):
    sum_is_enough = False
    is_robust = True

    def centre(self, total: Sum, vector: Vector) -> Floats:
        terms = [getattr(update, vector) for update in total.by_site.values()]
        return self._middle(terms).astype(np.float32)

    def added(self, total: Sum, part: Added) -> Array | None:
        """A site without the term counts as zeros, so that one can't be left to decide alone."""
        if not (terms := tree_terms(total, part)):
            return None
        terms += [np.zeros_like(terms[0])] * (len(total.sites) - len(terms))
        return self._middle(terms) * len(terms)

    def _middle(self, terms: list[Array]) -> Array:
        ordered, cut = np.stack(terms), self.trimmed(len(terms))
        ordered.sort(axis=0)
        return np.asarray(ordered[cut : len(terms) - cut].mean(0, dtype=np.float64))

    def trimmed(self, sites: int) -> int:
        """How many values are dropped at each end."""
        return (sites - 1) // 2


@dataclass(frozen=True)
class TrimmedMean(Median):
    beta: float = constant(0.2, 0, 0.49)
    """The share of the sites to drop at each end."""

    def trimmed(self, sites: int) -> int:
        return max(int(sites * self.beta + 1e-9), 1 if sites >= 3 else 0)
