"""The coordinator's half of the trees: set the leaves, keep the best trees, and weigh the blend."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from fedtab.base.arrays import Array, Doubles
from fedtab.protocol.trees import TREE_SHARES, Added, Boosting, TreePlan
from fedtab.tasks.task import Task
from fedtab.trees.forest import Forest, Trees
from fedtab.trees.leaves import leaf_values, newton_steps, step_at

_PATIENCE = 20
"""Rounds without better trees, after which none are grown. The network may go on."""
_MOST_TREES, _MOST_VALUES = 2500, 2**21
_TEMPER = 0.25
"""The same rows have chosen the trees, so their likelihood counts for less."""
_DOUBT = 100
"""Divided by the validation rows: the log-odds against the trees, before those rows are seen."""


@dataclass(frozen=True)
class Trial:
    """The sum of one exchange's `trial_losses`, and the rows that it is over."""

    losses: Doubles
    rows: int


def start(plan: TreePlan, task: Task, has_network: bool) -> Boosting:
    none = Trees.stumps(0, plan.leaves)
    values = np.zeros((0, plan.leaves, task.leaf_width), np.float16)
    slopes = np.arange(2) if task.has_positive_class else np.ones(task.outputs)
    forest = Forest(none, values, task.first_logits.astype(np.float32), slopes.astype(np.float32))
    return Boosting(forest, none, 0.0 if has_network else 1.0)


def warm(state: Boosting, forest: Forest, share: float) -> Boosting:
    """Begin with an earlier model's trees: its first ones, if all would leave too little room."""
    forest = forest[: min(_MOST_TREES, _MOST_VALUES // forest.values[:1].size) // 2]
    return replace(state, forest=forest, kept=len(forest), tree_share=share)


def judged(state: Boosting, trial: Trial | None) -> Boosting:
    """Without a trial, the new trees are trusted. To stay with the kept ones would be for good
    under masks, where a new cohort may not score a model that another has scored."""
    if trial is None:
        return replace(state, stale=0)
    (kept, whole), blends = trial.losses[:2], trial.losses[2:]
    if whole <= kept:
        state = replace(state, kept=len(state.forest), stale=0)
    else:
        state = replace(state, stale=state.stale + 1)
    if not blends.size:
        return state
    return replace(state, tree_share=tree_share(blends, trial.rows) if state.kept else 0.0)


def tree_share(losses: Array, rows: int) -> float:
    """The mean of `TREE_SHARES` by their likelihood. Few rows can't tell them apart, and the best
    would be chance; so the fewer there are, the more they have to prove against the network."""
    costs = _TEMPER * losses + _DOUBT / rows * TREE_SHARES
    return round(float(np.average(TREE_SHARES, weights=np.exp(costs.min() - costs))), 2)


def stepped(
    state: Boosting,
    plan: TreePlan,
    round_: int,
    added: Callable[[Added], Array | None],
    proposed: Iterable[Trees],
) -> Boosting:
    """Give the pending trees their values, and make the proposed ones pending."""
    forest, none = state.forest, state.pending[:0]
    if not state.is_growing:
        return state
    if state.stale >= _PATIENCE:
        return replace(state, forest=state.scored, pending=none, is_growing=False)
    if (sums := added("leaf_sums")) is not None:
        # They were summed at one and the same model, so together they must not overshoot.
        rate = step_at(round_) / max(plan.per_round, len(state.pending))
        forest = forest.extended(state.pending, rate * leaf_values(sums))
    if (sums := added("offset_sums")) is not None:
        steps = newton_steps(sums)[:, 0]
        steps -= np.average(steps, weights=np.abs(sums[:, 1]) + 1)  # The trees set the level.
        forest = replace(forest, base=(forest.base + steps / 2).astype(np.float32))
    if len(forest) >= _MOST_TREES or forest.values.size >= _MOST_VALUES:
        return replace(state, forest=forest, pending=none, is_growing=False)
    return replace(state, forest=forest, pending=Trees.joined([none, *proposed]))
