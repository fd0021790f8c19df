"""The Sum seam: the updates of one exchange, added up."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

import numpy as np

from fedtab.base.arrays import Floats
from fedtab.protocol.rounds import Update
from fedtab.scoring.scores import Scores, merge

Vector = Literal["weights", "second_moment"]


class Sum(Protocol):
    """The round loop reads no reply but through this."""

    sites: tuple[str, ...]
    validation: Scores | None
    train_loss: float
    by_site: Mapping[str, Update]
    """Sorted. A sum that hides its terms has none, and serves only if `Strategy.sum_is_enough`."""

    def mean(self, vector: Vector) -> Floats:
        """Over the sites, weighted by their rows."""


class ClearSum(Sum):
    """Of updates that the coordinator can read one by one."""

    def __init__(self, updates: Mapping[str, Update]) -> None:
        self.sites = tuple(sorted(updates))
        self.by_site = {site: updates[site] for site in self.sites}
        terms = self.by_site.values()
        self._rows = [update.rows for update in terms]
        self.validation = merge(update.validation for update in terms)
        self.train_loss = sum(u.train_loss * u.rows for u in terms) / max(1, sum(self._rows))

    def mean(self, vector: Vector) -> Floats:
        return weighted_mean([getattr(u, vector) for u in self.by_site.values()], self._rows)


def weighted_mean(vectors: Sequence[Floats], rows: Sequence[int]) -> Floats:
    """Summed in float64 and one site at a time, so that memory doesn't grow with the sites."""
    total = np.zeros(vectors[0].shape)
    for vector, count in zip(vectors, rows, strict=True):
        total += vector * np.float64(count)
    return (total / sum(rows)).astype(np.float32)
