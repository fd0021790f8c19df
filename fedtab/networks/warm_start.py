"""An earlier model as the start of a run whose schema has more inputs or classes.

What is new has no say at first, so the start predicts what the earlier model did.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from fedtab.base.arrays import Array, Floats
from fedtab.data.schema import Schema
from fedtab.networks.auto import kernel_rows
from fedtab.networks.blend import Blend
from fedtab.networks.blueprint import Blueprint
from fedtab.networks.flat import flatten, unflatten
from fedtab.protocol.messages import Earlier, Job
from fedtab.tasks import task_of
from fedtab.trees.forest import Forest

_Named = dict[Hashable, tuple[Array, Sequence[Hashable] | None]]


def carried_weights(earlier: Earlier, job: Job) -> Floats:
    if not job.plan.network or ":" in job.plan.model:  # A user's model keeps its shape.
        return earlier.chosen.weights
    old = _named(earlier.job(job), earlier.chosen.weights)
    new = _named(job, Blend(job).initial_weights()[0])
    for name in old:
        (source, source_rows), (target, target_rows) = old[name], new[name]
        if source_rows is not None and target_rows is not None:
            source = _by_name(source, source_rows, target_rows)
        # On any other axis, what is new comes last.
        shared = tuple(map(slice, np.minimum(source.shape, target.shape)))
        target[shared] = source[shared]
    return flatten([value for value, _ in new.values()])


def carried_forest(earlier: Earlier, schema: Schema) -> Forest | None:
    if (forest := earlier.chosen.forest) is None:
        return None
    places = {name: place for place, name in enumerate(schema.input_names)}
    moved = np.array([places[name] for name in earlier.schema.input_names], np.int32)
    forest = replace(forest, trees=replace(forest.trees, inputs=moved[forest.trees.inputs]))
    task, known = task_of(schema), len(forest.base)
    if task.outputs == known:
        return forest
    values = np.pad(forest.values * forest.slopes, [(0, 0), (0, 0), (0, task.outputs - known)])
    base = np.append(forest.base, task.first_logits[known:]).astype(np.float32)
    return Forest(forest.trees, values.astype(np.float16), base, np.ones_like(base))


def _named(job: Job, weights: Floats) -> _Named:
    """A copy of each variable and, if it is a kernel that sees the inputs, its rows' names."""
    variables, inputs = Blend(job).learner.variables, job.schema.input_names
    values = unflatten(weights, variables)
    if job.plan.network != "auto":
        return {i: (value, None if i else inputs) for i, value in enumerate(values)}
    rows = kernel_rows(Blueprint.of(job.plan, job.schema), inputs)
    return {v.path: (value, rows.get(v.path)) for v, value in zip(variables, values, strict=True)}


def _by_name(kernel: Array, names: Sequence[Hashable], wanted: Sequence[Hashable]) -> Array:
    """The rows in the wanted order, with zeros for a new name."""
    places = {name: place for place, name in enumerate(names)}
    return np.pad(kernel, [(0, 1), (0, 0)]).take([places.get(name, -1) for name in wanted], axis=0)
