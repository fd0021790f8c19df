"""A site's part of a round: score the model that was sent, then train it."""

import hashlib
from collections.abc import Iterator
from itertools import count, islice
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from clientapp.data.table import Splits
from clientapp.disclosure import scorable
from fedtab.data.encoding import Rows
from fedtab.errors import FedtabError
from fedtab.protocol.messages import Job
from fedtab.protocol.plan import Plan
from fedtab.protocol.policy import Policy
from fedtab.protocol.rounds import Floats, Instruction, Prototypes, Update
from fedtab.scoring.scores import score

if TYPE_CHECKING:
    from fedtab.networks.learner import Learner
    from fedtab.networks.loop import Fit

PROXIMAL_PULL = 0.01
"""FedProx's mu (Li et al., 2020)."""


def train(job: Job, instruction: Instruction, splits: Splits, site: str, policy: Policy) -> Update:
    """The result depends on the arguments alone, whichever process runs the round."""
    from fedtab.networks.learner import learner_for

    learner, plan, rows = learner_for(job.plan, job.schema), job.plan, splits.train
    scored = instruction.weights if instruction.averaged is None else instruction.averaged
    checks = scorable(splits.validation, splits, job.schema, policy)
    predicted = learner.predict(scored, checks.x)
    validation = None
    if np.isfinite(predicted).all():
        validation = score(job.schema, checks.y, predicted, policy)
    if not instruction.train:
        return Update(validation, rows=len(rows.y))
    if not len(rows.y):
        raise FedtabError("no training rows are left. Check the label and Split columns.")

    rng = round_generator(plan.seed, site, instruction.round)
    fit = descend(learner, plan, instruction, rows, rng)
    prototypes = None
    if plan.strategy == "fedproto":
        prototypes = _prototypes(learner, fit.weights, rows, len(job.schema.classes), policy, rng)
    return Update(
        validation,
        fit.weights,
        len(rows.y),
        fit.loss,
        moments=fit.moments if plan.shared_moments else None,
        gradient=fit.gradient if plan.strategy == "scaffold" else None,
        prototypes=prototypes,
    )


def round_generator(seed: int, site: str, round_number: int) -> np.random.Generator:
    name = hashlib.sha256(site.encode(errors="surrogatepass")).digest()
    return np.random.default_rng([seed, round_number, int.from_bytes(name[:8])])


def descend(
    learner: "Learner", plan: Plan, instruction: Instruction, rows: Rows, rng: np.random.Generator
) -> "Fit":
    """Do one round's local steps."""
    from fedtab.networks.loop import Descent

    pull: Floats | float = 0.0
    if plan.penalty:
        hidden = plan.penalty * instruction.hidden_penalty
        pull = learner.by_path(linear=plan.penalty, pieces=plan.piece_penalty, hidden=hidden)
    push: Floats | float = 0.0 if instruction.correction is None else instruction.correction
    if plan.strategy == "fedprox":
        pull = pull + PROXIMAL_PULL
        push = -PROXIMAL_PULL * instruction.weights[: learner.trainable_size]
    descent = Descent(
        plan.learning_rate,
        pull,
        push,
        moments=instruction.moments,
        moment_steps=instruction.round * plan.local_steps if plan.shared_moments else 0,
        prototypes=instruction.prototypes,
    )
    return learner.loop.fit(
        instruction.weights, rows, batches(plan, len(rows.y), rng), descent, rng
    )


def batches(plan: Plan, rows: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """The row numbers of each batch of a round."""
    size = plan.batch_size
    if plan.local_epochs:
        orders = (rng.permutation(rows) for _ in range(plan.local_epochs))
        return (order[i : i + size] for order in orders for i in range(0, rows, size))
    # Full batches only, from as many shuffles as it takes. A large table is sampled, not shuffled.
    size = min(size, rows)
    drawn = min(rows // size, plan.local_steps) * size
    orders = (rng.choice(rows, drawn, replace=False) for _ in count())
    return islice((b for order in orders for b in order.reshape(-1, size)), plan.local_steps)


def _prototypes(
    learner: "Learner",
    weights: Floats,
    rows: Rows,
    classes: int,
    policy: Policy,
    rng: np.random.Generator,
) -> Prototypes:
    """For each class with enough rows to be disclosed, its count and a sample's mean embedding."""
    counts = np.bincount(rows.y.astype(np.int64), minlength=classes)
    counts[counts < policy.min_count] = 0
    means = np.zeros((classes, learner.embed(weights, rows.x[:0]).shape[1]), np.float32)
    for label in np.flatnonzero(counts):
        members = rng.permutation(np.flatnonzero(rows.y == label))
        sample = members[: max(learner.most_rows, policy.min_count)]
        means[label] = learner.embed(weights, rows.x[sample]).mean(axis=0)
    return Prototypes(means, counts)
