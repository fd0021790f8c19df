"""A site's part of a round: score the model that was sent, then train it."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice

import numpy as np

from clientapp.boosting import Grower, trees_due
from clientapp.data.table import Splits
from clientapp.release.min_count import scorable
from clientapp.site import Site
from fedtab.base.arrays import Array, Floats
from fedtab.data.inputs import Rows
from fedtab.networks.blend import Blend
from fedtab.networks.learner import Learner
from fedtab.networks.loop import Descent, Fit
from fedtab.protocol.messages import Train
from fedtab.protocol.plan import Plan
from fedtab.protocol.policy import Policy
from fedtab.protocol.rounds import Instruction, Update
from fedtab.protocol.trees import TreeUpdate
from fedtab.strategies import strategy_of
from fedtab.strategies.strategy import Trained
from fedtab.tasks import task_of
from fedtab.tasks.task import Scoring
from fedtab.trees.leaves import step_at


def train(request: Train, splits: Splits, site: Site) -> Update:
    """The result depends on the arguments alone, whichever process runs the round."""
    job, instruction, rows = request.job, request.instruction, splits.train
    update = _validated(request, splits, site.policy)
    if not instruction.train:
        return update
    rng = round_generator(job.plan.seed, site.name, instruction.round)
    if site.seed:
        rng = np.random.default_rng(int.from_bytes(site.seed))
    if job.plan.network:
        update = _with_network(update, request, rows, site.policy, rng)
    if job.plan.trees and (state := instruction.boosting):
        grower = Grower.of(splits, task_of(job.schema), site.policy)
        if not job.plan.network:
            update = replace(update, train_loss=grower.train_loss(state.forest))
        if state.is_growing:
            count = trees_due(job.plan.trees, site.name, len(rows), instruction.round)
            rate = step_at(instruction.round) / job.plan.trees.per_round
            update = replace(update, trees=grower.update(update.trees, state, count, rate, rng))
    return update


def _validated(request: Train, splits: Splits, policy: Policy) -> Update:
    job, instruction, task = request.job, request.instruction, task_of(request.job.schema)
    checks, weights = scorable(splits.validation, splits, task, policy), instruction.scored.weights
    if state := instruction.boosting:
        network = Blend(job).learner.logits(weights, checks.x) if job.plan.network else None
        with np.errstate(all="ignore"):
            predicted, tried = Grower.of(splits, task, policy).tried(state, network)
    else:
        predicted, tried = Blend(job).learner.predict(weights, checks.x), TreeUpdate()
    validation = None
    if np.isfinite(predicted).all():
        how = Scoring(None, policy.min_count, sharp=False, people=checks.people, intervals=False)
        validation = task.score(checks.y, predicted, how)
    if validation and job.schema.class_weights:  # Or the choice of the round would undo them.
        validation = replace(validation, loss=task.total_loss(checks.y, predicted))
    return Update(validation, rows=len(splits.train), trees=tried if validation else TreeUpdate())


def _with_network(
    update: Update, request: Train, rows: Rows, policy: Policy, rng: np.random.Generator
) -> Update:
    plan, learner = request.job.plan, Blend(request.job).learner
    weights = request.job.schema.class_weights
    fit = descend(learner, plan, request.instruction, rows, rng, policy.min_batch, weights)
    second_moment = fit.second_moment if plan.shared_second_moment else None
    update = replace(update, weights=fit.weights, train_loss=fit.loss, second_moment=second_moment)
    embed = partial(learner.embed, fit.weights)
    trained = Trained(rows, fit.gradient, embed, learner.most_rows, policy.min_count, rng)
    return strategy_of(plan).report(update, request.instruction, trained)


def round_generator(seed: int, site: str, round_number: int) -> np.random.Generator:
    name = hashlib.sha256(site.encode(errors="surrogatepass")).digest()
    return np.random.default_rng([seed, round_number, int.from_bytes(name[:8])])


def descend(
    learner: Learner,
    plan: Plan,
    instruction: Instruction,
    rows: Rows,
    rng: np.random.Generator,
    min_batch: int = 1,
    class_weights: tuple[float, ...] = (),
) -> Fit:
    """Do one round's local steps."""
    l2: Floats | float = 0.0
    if plan.penalty:
        hidden = plan.penalty * instruction.hidden_penalty
        l2 = learner.by_path(linear=plan.penalty, pieces=plan.piece_penalty, hidden=hidden)
    strategy = strategy_of(plan)
    descent = Descent(
        plan.learning_rate,
        l2,
        strategy.proximal_mu,
        instruction.control_variate,
        instruction.second_moment,
        instruction.round * plan.local_steps if plan.shared_second_moment else 0,
        instruction.prototypes,
        strategy.prototype_weight,
        class_weights,
    )
    # An epoch's last batch is what is left over, which a chosen batch size can make a single row.
    allowed = (batch for batch in batches(plan, len(rows), rng) if len(batch) >= min_batch)
    return learner.loop.fit(instruction.weights, rows, allowed, descent, rng)


def batches(plan: Plan, rows: int, rng: np.random.Generator) -> Iterator[Array]:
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
