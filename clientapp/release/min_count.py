"""How a site keeps to its min-count: which rows may be scored, and how they are grouped."""

import numpy as np

from clientapp.data.table import Splits
from fedtab.base.arrays import Array
from fedtab.data.inputs import Rows
from fedtab.protocol.policy import Policy
from fedtab.protocol.rounds import Group
from fedtab.scoring.scores import hides_each
from fedtab.tasks.task import Task

_MOST_GROUPS = 40


def scorable(rows: Rows, splits: Splits, task: Task, policy: Policy) -> Rows:
    """Leave out the classes that the site has too few people of to admit to, in all its splits.

    With two classes there is nothing to gain: one's count follows from the other's and the total.
    """
    if task.has_positive_class or not task.has_classes:
        return rows
    each = (splits.train, splits.validation, splits.test)
    people = None if rows.people is None else np.concatenate([s.owners for s in each])
    everyone = Rows(rows.x, np.concatenate([split.y for split in each]), people=people)
    kept = everyone.heads_by_class(task.outputs)[rows.y.astype(np.int64)] >= policy.min_count
    return rows if kept.all() else rows.take(kept)


def grouped(columns: Array, policy: Policy, people: Array | None = None) -> tuple[Group, ...]:
    """Cut rows [rows, columns] into neighbours by the first column, and give each group's means.

    A group grows until its means hide every value in it. The groups cover all the rows, so that
    no remainder can be worked out from a total.
    """
    order = np.argsort(columns[:, 0], kind="stable")
    count = min(_MOST_GROUPS, len(order) // max(policy.min_count, 2))
    if not count:
        return ()

    def safe(part: Array) -> bool:
        owners = None if people is None else people[part]
        return all(hides_each(column, policy.min_count, owners) for column in columns[part].T)

    parts: list[Array] = []
    for part in np.array_split(order, count):
        if parts and not safe(parts[-1]):
            part = np.concatenate([parts.pop(), part])
        parts.append(part)
    while len(parts) > 1 and not safe(parts[-1]):
        parts[-2:] = [np.concatenate(parts[-2:])]
    if not safe(parts[-1]):
        return ()
    return tuple(Group(len(part), tuple(columns[part].mean(axis=0).tolist())) for part in parts)
