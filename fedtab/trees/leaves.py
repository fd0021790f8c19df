"""From a site's derivatives to its sums by leaf, and from all sites' sums to the leaves' values."""

from dataclasses import dataclass

import numpy as np
import scipy

from fedtab.base.arrays import Array, Doubles

SAMPLED = 0.8
"""Each tree sees its own sample of the people. So two trees whose leaves differ by one row don't
give sums that differ by just that row."""
_L2, _LONGEST_STEP, _MOST_EMPHASIS = 1.0, 3.0, 3.0


@dataclass(frozen=True)
class People:
    owners: Array | None
    """For each row, its person's number from 0 up. None if each row is another one."""
    count: int

    @staticmethod
    def of(rows: int, people: Array | None) -> "People":
        if people is None:
            return People(None, rows)
        distinct, owners = np.unique(people, return_inverse=True)
        return People(owners, len(distinct))

    def sampled(self, rng: np.random.Generator) -> Array:
        """For each row, whether its person is in a new sample."""
        drawn = rng.random(self.count, np.float32) < SAMPLED
        return drawn if self.owners is None else drawn[self.owners]

    def one_row_each(self, rng: np.random.Generator) -> Array:
        if self.owners is None:
            return np.arange(self.count)
        order = rng.permutation(len(self.owners))
        return np.sort(order[np.unique(self.owners[order], return_index=True)[1]])

    def heads(self, groups: Array, count: int) -> Array:
        """How many people have a row in each of so many groups."""
        if self.owners is None:
            return np.bincount(groups, minlength=count)
        present = np.zeros((count, self.count), bool)
        present[groups, self.owners] = True
        return np.asarray(present.sum(axis=1))


def by_leaf(leaf: Array, leaves: int, values: Array) -> Doubles:
    """Sums [leaves, columns] of `values` [rows, columns]."""
    members = np.ones(len(leaf)), leaf, np.arange(len(leaf) + 1, dtype=np.int32)
    return np.asarray(scipy.sparse.csc_array(members, (leaves, len(leaf))) @ values)


def disclosed_sums(
    leaf: Array, leaves: int, values: Array, people: People, least: int, rng: np.random.Generator
) -> Doubles:
    """`by_leaf` over a sample, with zeros for each leaf that holds fewer than `least` people.

    If those are too few even together, the next smallest is withheld as well. Otherwise they could
    be worked out from a total.
    """
    leaf = np.where(people.sampled(rng), leaf, np.uint8(leaves))
    heads = people.heads(leaf, leaves + 1)[:leaves]
    is_sent = heads >= least
    withheld = people.heads(np.append(~is_sent, False)[leaf].view(np.uint8), 2)[1]
    if 0 < withheld < least:
        is_sent[np.where(is_sent, heads, np.inf).argmin()] = False
    return np.where(is_sent[:, None], by_leaf(leaf, leaves + 1, values)[:leaves], 0.0)


def step_at(round_: int) -> float:
    """The learning rate of a round's trees together.

    A noisy table is learnt in a few rounds and needs small steps. One that goes on doesn't.
    """
    return float(np.interp(round_, (0, 50), (0.24, 0.9)))


def newton_steps(sums: Array) -> Doubles:
    """From sums whose last axis holds the first derivatives, and then the second."""
    first, second = np.split(sums, 2, axis=-1)
    return np.asarray((-first / (np.maximum(0, second) + _L2)).clip(-_LONGEST_STEP, _LONGEST_STEP))


def leaf_values(sums: Array) -> Doubles:
    """Full steps [trees, leaves, leaf width].

    A tree's splits suit some classes and are arbitrary for others, whose rows it would only learn
    by heart. So each class takes most of its step in the trees that suit it best.
    """
    steps = newton_steps(sums)
    gains = (steps**2 * (np.maximum(0, np.split(sums, 2, axis=-1)[1]) + _L2)).sum(1, keepdims=True)
    fit = (gains + 1e-300) / (gains + 1e-300).max(axis=2, keepdims=True)
    return np.asarray(steps * fit / np.maximum(fit.mean(axis=0), 1 / _MOST_EMPHASIS))
