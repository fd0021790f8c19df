"""Did joining help? A paired bootstrap of two models' predictions on the same test rows.

Each resample draws rows, and scores both models on that one draw. The plain percentile interval
is too sure of itself on a few dozen rows, so each metric is also given two made-up rows, one that
favours either model, and the percentiles are widened as Student's t widens the normal's
(Hesterberg, "What teachers should know about the bootstrap", 2015).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedtab.base.arrays import Array

_RESAMPLES = 1000
_MOST_BLOCKS = 400
_DRAWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Comparison:
    """The shared model against one trained at the site alone, on the site's test rows."""

    metric: str
    together: float
    alone: float
    low: float
    high: float
    """A 95% interval for the gain from joining: a rise in a score, or a fall in an error."""

    @property
    def verdict(self) -> str:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "unclear"


def compare_accuracy(together: Array, alone: Array, rng: np.random.Generator) -> Comparison:
    """Compare by whether each model was right on each row: two boolean arrays [rows]."""
    rows, wins, losses = len(together), (together & ~alone).sum(), (alone & ~together).sum()
    kinds = np.array([wins + 1, losses + 1, rows - wins - losses])
    drawn = rng.multinomial(rows + 2, kinds / (rows + 2), _RESAMPLES)
    low, high = _interval((drawn[:, 0] - drawn[:, 1]) / (rows + 2), rows, (wins - losses) / rows)
    return Comparison("accuracy", float(together.mean()), float(alone.mean()), low, high)


def compare_rmse(together: Array, alone: Array, rng: np.random.Generator) -> Comparison:
    """Compare by each model's error on each row [rows], in the target's units."""
    squared = np.column_stack([np.square(together), np.square(alone), np.ones(len(together))])
    rmse = np.sqrt(squared[:, :2].mean(axis=0))
    # Sums over random blocks of rows are independent too, and far fewer to draw.
    blocks = min(len(squared), _MOST_BLOCKS)
    sums = np.add.reduceat(rng.permutation(squared), np.arange(blocks) * len(squared) // blocks)
    typical, gap = rmse.mean() ** 2, np.std(squared[:, 0] - squared[:, 1])
    sums = np.vstack([sums, [typical + gap, typical, 1], [typical, typical + gap, 1]])
    drawn = np.vstack([weights @ sums for weights in _draws(np.ones(len(sums)), rng)])
    resampled = np.sqrt(drawn[:, :2] / np.maximum(drawn[:, 2:], 1))
    low, high = _interval(resampled[:, 1] - resampled[:, 0], len(squared), rmse[1] - rmse[0])
    return Comparison("rmse", float(rmse[0]), float(rmse[1]), low, high)


def compare_auprc(
    positive: Array, together: Array, alone: Array, rng: np.random.Generator
) -> Comparison:
    """Compare by each model's probability [rows] that a row is `positive`."""
    # A row matters only by its label and by how many positives' scores lie above it, under each
    # model. Most negatives are alike in that, and are drawn as one kind.
    ranks = []
    for scores in (together, alone):
        levels = np.unique(scores[positive])
        ranks.append(len(levels) - np.searchsorted(levels, scores, side="right"))
    size = int(positive.sum()) + 1
    codes, counts = np.unique((ranks[0] * size + ranks[1]) * 2 + positive, return_counts=True)
    kinds = np.column_stack([codes // 2 // size, codes // 2 % size, codes % 2])
    observed = [float(_auprc(kinds[:, m], kinds[:, 2], counts[None])[0]) for m in (0, 1)]

    # The made-up positives are first for one model and last for the other, so they count half.
    kinds = np.vstack([kinds, [0, size, 1], [size, 0, 1]])
    gains = [
        _auprc(kinds[:, 0], kinds[:, 2], weights) - _auprc(kinds[:, 1], kinds[:, 2], weights)
        for weights in _draws(np.append(counts, [0.5, 0.5]), rng)
    ]
    low, high = _interval(np.concatenate(gains), size - 1, observed[0] - observed[1])
    return Comparison("auprc", observed[0], observed[1], low, high)


def _auprc(rank: Array, positive: Array, weights: Array) -> Array:
    """Average precision [resamples] of rows ranked from 0 and weighted [resamples, rows]."""
    order = np.argsort(rank)
    starts = np.flatnonzero(np.diff(rank[order], prepend=-1))
    ordered = weights[:, order]
    found = np.add.reduceat(ordered * positive[order], starts, axis=1)
    flagged = np.add.reduceat(ordered, starts, axis=1).cumsum(axis=1)
    precision = found.cumsum(axis=1) / np.maximum(flagged, 1)
    return np.asarray((found * precision).sum(axis=1) / np.maximum(found.sum(axis=1), 1))


def _draws(counts: Array, rng: np.random.Generator) -> Iterator[Array]:
    """How often each kind of row is drawn [resamples, kinds], in batches that fit in memory."""
    batch = max(1, _DRAWS_AT_ONCE // len(counts))
    for done in range(0, _RESAMPLES, batch):
        yield rng.poisson(counts, (min(batch, _RESAMPLES - done), len(counts)))


def _interval(gains: Array, rows: int, observed: float) -> tuple[float, float]:
    """The 95% interval of resampled gains, from so many informative rows."""
    z, freedom = NormalDist().inv_cdf(0.975), max(rows - 1, 1)
    t = z + (z**3 + z) / (4 * freedom)
    tail = NormalDist().cdf(-t * (rows / freedom) ** 0.5)
    low, high = np.quantile(gains, [tail, 1 - tail])
    return float(min(low, observed)), float(max(high, observed))
