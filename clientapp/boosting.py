"""A site's half of the trees: try the blends, sum the pending leaves, and propose new trees."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clientapp.data.table import Splits
from clientapp.release.min_count import scorable
from fedtab.base.arrays import Array, Doubles, Floats
from fedtab.protocol.policy import Policy
from fedtab.protocol.trees import TREE_SHARES, Boosting, TreePlan, TreeUpdate
from fedtab.tasks.task import Task
from fedtab.trees.bins import Binned
from fedtab.trees.forest import Forest, Margins, Trees, blended
from fedtab.trees.growing import grown
from fedtab.trees.leaves import People, by_leaf, disclosed_sums, newton_steps

_CELLS_AT_ONCE = 2**18


class Grower:
    """A site's rows as the trees see them. It lasts as long as the site's encoded rows do."""

    def __init__(self, splits: Splits, task: Task, policy: Policy) -> None:
        train, checks = (
            scorable(s, splits, task, policy) for s in (splits.train, splits.validation)
        )
        self._task, self._least = task, max(policy.min_count, policy.min_batch)
        self._y, self._check_y = train.y, checks.y
        self._people = People.of(len(train), train.people)
        self._train = Margins(Binned.of(train.x, task.schema))
        self._validation = Margins(Binned.of(checks.x, task.schema), remembered=4)

    @staticmethod
    def of(splits: Splits, task: Task, policy: Policy) -> "Grower":
        if policy not in splits.derived:
            splits.derived.clear()
            splits.derived[policy] = Grower(splits, task, policy)
        grower: Grower = splits.derived[policy]
        return grower

    def tried(self, state: Boosting, network: Floats | None) -> tuple[Array, TreeUpdate]:
        """The round's predictions for the validation rows, given the `network`'s logits, and how
        other choices would have done."""
        task, y = self._task, self._check_y
        kept, whole = map(self._validation.of, (state.forest[: state.kept], state.forest))
        trees, losses = kept if state.stale else whole, [self._loss(y, kept), self._loss(y, whole)]
        predicted, shortfall = task.linked(trees), None
        if network is not None:
            losses += [self._loss(y, blended(network, trees, share)) for share in TREE_SHARES]
            alone, predicted = predicted, task.linked(blended(network, trees, state.tree_share))
            if len(task.schema.classes) == 2:
                shortfall = (alone - predicted)[:, 1:].sum(axis=0, dtype=np.float64)
        unit = task.log_likelihood_unit(min(losses) / max(1, len(y)))
        return predicted, TreeUpdate((np.array(losses) - losses[0]) / unit, shortfall)

    def train_loss(self, forest: Forest) -> float:
        """0 if it would describe too few people."""
        if self._people.count < self._least:
            return 0.0
        return self._loss(self._y, self._train.of(forest)) / len(self._y)

    def update(
        self, tried: TreeUpdate, state: Boosting, count: int, rate: float, rng: np.random.Generator
    ) -> TreeUpdate:
        """With up to `count` new trees."""
        logits, pending = self._train.of(state.forest), state.pending
        derivatives = self._derivatives(logits, state.forest)
        sums = [
            disclosed_sums(leaf, pending.leaves, derivatives, self._people, self._least, rng)
            for leaf in pending.routes(self._train.rows)
        ]
        offset_sums = self._offset_sums(logits, rng) if self._task.offsets else None
        trees = [*self._proposed(derivatives, state.forest.trees, count, rate, rng)]
        proposed = Trees.joined(trees) if trees else None
        leaf_sums = np.array(sums) if sums else None
        return replace(tried, leaf_sums=leaf_sums, offset_sums=offset_sums, proposed=proposed)

    def _proposed(
        self, derivatives: Doubles, before: Trees, count: int, rate: float, rng: np.random.Generator
    ) -> Iterator[Trees]:
        """Each is fitted to what this site expects the one before to leave."""
        rows, (first, second) = self._train.rows, np.split(derivatives, 2, axis=1)
        for left in reversed(range(count)):
            if tree := grown(rows, derivatives, self._people, before, self._least, rng):
                yield tree
                if left:
                    (leaf,) = tree.routes(rows)
                    steps = rate * newton_steps(by_leaf(leaf, tree.leaves, derivatives))
                    first += second * steps.take(leaf, axis=0)

    def _derivatives(self, logits: Floats, forest: Forest) -> Doubles:
        """By the sum of the leaves [rows, 2 * leaf width]."""
        width = self._task.leaf_width
        found = np.empty((len(logits), 2, width))
        for some in self._blocks(len(logits)):
            for order, each in enumerate(self._task.derivatives(self._y[some], logits[some])):
                is_each = width == self._task.outputs
                found[some, order] = each if is_each else (each * forest.slopes).sum(1)[:, None]
        return found.reshape(len(logits), 2 * width)

    def _offset_sums(self, logits: Floats, rng: np.random.Generator) -> Doubles:
        """An offset is like a leaf that holds the rows that depend on it."""
        first, second = self._task.derivatives(self._y, logits)
        sums = [
            disclosed_sums((h == 0).view(np.uint8), 2, np.c_[g, h], self._people, self._least, rng)
            for g, h in zip(first.T, second.T, strict=True)
        ]
        return np.array(sums)[:, 0]

    def _loss(self, y: Floats, logits: Array) -> float:
        task, blocks = self._task, self._blocks(len(y))
        return sum(task.total_loss(y[b], task.linked(logits[b])) for b in blocks)

    def _blocks(self, rows: int) -> Iterator[slice]:
        step = max(1, _CELLS_AT_ONCE // self._task.outputs)
        return (slice(start, start + step) for start in range(0, rows, step))


def trees_due(plan: TreePlan, site: str, rows: int, round_: int) -> int:
    """A quota of a third is a tree in every third round, and the name says in which."""
    quota, phase = plan.quota(rows), zlib.crc32(site.encode(errors="surrogatepass")) / 2**32
    return min(math.ceil(quota), int((round_ + 1) * quota + phase) - int(round_ * quota + phase))
