"""The round loop: pure functions of the coordinator's state and of the sum of the replies."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fedtab.base.arrays import Floats
from fedtab.errors import FedtabError
from fedtab.protocol.plan import Plan
from fedtab.protocol.rounds import Chosen, Instruction
from fedtab.protocol.sums import Sum
from fedtab.protocol.trees import Boosting
from fedtab.scoring.classes import calibration_shift, shifted
from fedtab.strategies import strategy_of
from fedtab.strategies.strategy import ServerState
from fedtab.tasks.task import Task
from fedtab.training import boosting as trees

_ADVICE = "Set a lower learning-rate."
_DIVERGED_LOSS = 1e6
"""An untrained model's loss is about 1. Adam's steps are bounded, so it seldom gets to NaN."""
_USELESS_LOSS = 20.0
"""Training may pass through such a loss and recover, but it has to recover."""
_HOLD_AFTER = 15


@dataclass(frozen=True)
class Loss:
    mean: float
    rows: int


@dataclass(frozen=True)
class Learning:
    round: int
    """The rounds aggregated so far."""
    state: ServerState
    average: Floats | None = None
    train_loss: float = 0.0
    lowest_train_loss: float | None = None
    observed: int = 0
    """The last round whose validation scores were taken into account."""
    best: Chosen | None = None
    best_losses: dict[str, Loss] = field(default_factory=dict)
    """The best round's validation loss at each site. Of masked sums: by cohort, that round's and
    each other cohort's first since."""
    improving: bool = True
    """Of masked sums: whether no round has been scored since the best."""
    boosting: Boosting | None = None
    trial: trees.Trial | None = None
    """From the last observed round, until the next is aggregated."""
    held: Floats | None = None
    """See `_held`."""
    threshold: float | None = None
    """The user's, which holds even if no round is ever scored."""
    meets_target: bool = False
    """Whether the best round's threshold reaches the sensitivity or precision that is wanted."""


def rounds(
    learning: Learning,
    plan: Plan,
    sites: Collection[str],
    exchange: Callable[[dict[str, Instruction]], Sum],
) -> Iterator[tuple[Learning, Sum]]:
    """Each exchange scores the latest round's model, and trains the next.

    The state is yielded after each of those two steps, and the loop can go on from either.
    """
    while True:
        total = exchange(instructions(learning, plan, sites))
        yield (learning := observe(learning, plan, total)), total
        if finished(learning, plan):
            return
        yield (learning := aggregate(learning, plan, total)), total


def start(plan: Plan, weights: Floats, trainable_size: int, task: Task | None = None) -> Learning:
    """Only trees need the `task`."""
    second_moment = np.zeros(trainable_size, np.float32) if plan.shared_second_moment else None
    boosting = trees.start(plan.trees, task, bool(plan.network)) if plan.trees and task else None
    state = ServerState(weights, trainable_size, second_moment)
    return Learning(0, state, boosting=boosting, threshold=plan.threshold.fixed)


def scored_weights(learning: Learning) -> Floats:
    choices = learning.held, learning.average, learning.state.weights
    return next(weights for weights in choices if weights is not None)


def scored(learning: Learning) -> Chosen:
    """The model of the latest round, which sites score in the next exchange."""
    model = Chosen.of(learning.round, scored_weights(learning), learning.boosting)
    return replace(model, threshold=learning.threshold)


def instructions(learning: Learning, plan: Plan, sites: Iterable[str]) -> dict[str, Instruction]:
    if learning.round >= plan.rounds:
        last = Instruction(learning.round, scored_weights(learning), False)
        return dict.fromkeys(sites, replace(last, boosting=learning.boosting))
    state = learning.state
    shared = Instruction(
        learning.round,
        state.weights,
        averaged=learning.average if learning.held is None else learning.held,
        second_moment=state.site_second_moment,
        hidden_penalty=hidden_penalty(plan, learning.round, learning.train_loss),
        boosting=learning.boosting,
    )
    return strategy_of(plan).instruct(shared, state, plan, sites)


def observe(learning: Learning, plan: Plan, total: Sum) -> Learning:
    """Take in the latest round's merged validation scores, and keep its model if it is the best.

    Some sites' rows are easier than others'. Where their terms are known, two rounds are compared
    on the sites that scored both, so that a round doesn't win because a hard site was absent.
    Masked sums are compared only with the same cohort's. A cohort's first round has no such peer,
    and is taken for the best only if training was improving until then.
    """
    if learning.observed >= learning.round:
        return learning
    learning, scores = replace(learning, observed=learning.round), total.validation
    if scores is None or not math.isfinite(scores.mean_loss):
        return learning
    added = partial(strategy_of(plan).added, total)
    if (tried := added("trial_losses")) is not None:
        learning = replace(learning, trial=trees.Trial(tried, scores.rows))
    cohort = json.dumps([total.sites, scores.rows])
    parts = {site: u.validation for site, u in total.by_site.items()} or {cohort: scores}
    losses = {site: Loss(s.mean_loss, s.rows) for site, s in parts.items() if s}
    shared = [site for site in losses if site in learning.best_losses]
    gain = sum((learning.best_losses[s].mean - losses[s].mean) * losses[s].rows for s in shared)
    if total.by_site and shared and gain <= 0:
        return learning
    if not (total.by_site or (gain > 0 if shared else learning.improving)):
        return replace(learning, best_losses=losses | learning.best_losses, improving=False)
    threshold, is_met = plan.threshold.applied(scores)
    best = replace(scored(learning), threshold=threshold)
    lack = added("shortfall")
    if plan.calibrate and (shift := calibration_shift(scores, 0 if lack is None else lack[0])):
        best = _recalibrated(best, shift, learning.state.trainable_size)
    best = replace(best, threshold=learning.threshold or best.threshold)
    return replace(learning, best=best, best_losses=losses, improving=True, meets_target=is_met)


def _recalibrated(model: Chosen, shift: float, trainable_size: int) -> Chosen:
    """The threshold moves too, so that the same rows are called positive."""
    weights, forest = model.weights.copy(), model.forest
    if weights.size:
        weights[trainable_size - 1] += np.float64(shift)
    if forest is not None:
        forest = replace(forest, base=forest.base + np.array([0, shift], np.float32))
    threshold = float(shifted(model.threshold or 0.0, shift))
    return replace(model, weights=weights, threshold=threshold, forest=forest)


def finished(learning: Learning, plan: Plan) -> bool:
    return learning.round >= plan.rounds or 0 < plan.patience <= _stale(learning)


def aggregate(learning: Learning, plan: Plan, total: Sum) -> Learning:
    number, strategy, boosting = learning.round + 1, strategy_of(plan), learning.boosting
    with np.errstate(all="ignore"):
        state = strategy.aggregate(learning.state, total) if plan.network else learning.state
        average = averaged(plan, learning.average, state.weights, number)
        if boosting and plan.trees:
            boosting, added = trees.judged(boosting, learning.trial), partial(strategy.added, total)
            boosting = trees.stepped(boosting, plan.trees, learning.round, added, total.proposed)
    # The lowest loss, so that one site can't end the run for all.
    loss = min((u.train_loss for u in total.by_site.values()), default=total.train_loss)
    if not loss < _DIVERGED_LOSS or not np.isfinite(state.weights).all():
        sign = "the weights overflowed" if loss < _DIVERGED_LOSS else f"the loss rose to {loss:.2g}"
        raise FedtabError(f"training diverged in round {number}: {sign}. {_ADVICE}")
    lowest = learning.lowest_train_loss
    return replace(
        learning,
        round=number,
        state=state,
        average=average,
        train_loss=total.train_loss,
        lowest_train_loss=loss if lowest is None else min(lowest, loss),
        boosting=boosting,
        trial=None,
        held=_held(learning) if plan.network and boosting and boosting.is_growing else None,
    )


def _held(learning: Learning) -> Floats | None:
    """A network may be past its best long before the trees reach theirs. Then the best round's
    stands in for it in the blend, for as long as trees grow."""
    if learning.held is None and learning.best and _stale(learning) >= _HOLD_AFTER:
        return learning.best.weights
    return learning.held


def _stale(learning: Learning) -> int:
    return learning.round - learning.best.round if learning.best else 0


def chosen(learning: Learning) -> Chosen:
    """The best round by validation loss, or the last if no site had rows to validate on."""
    if learning.round == 0:
        raise FedtabError("no round was finished, so there is no model.")
    if (lowest := learning.lowest_train_loss or 0) > _USELESS_LOSS:
        raise FedtabError(f"training diverged: the loss never fell below {lowest:.2g}. {_ADVICE}")
    return learning.best or scored(learning)


_PENALTY_PER_LOSS = 35.0
_CLEAN = 0.15
"""A table is clean if training leaves less than this share of the trivial loss."""


def hidden_penalty(plan: Plan, rounds_done: int, train_loss: float) -> float:
    """How many times harder the hidden layers are penalised than the linear path.

    The more of the target stays unexplained, the more noise there is to overfit, so the penalty
    follows the loss, as ridge regression's follows the noise's variance. It comes in over the
    first rounds, whose loss is high only because they are the first. On a clean table it fades,
    down to a twentieth. A rare class makes the loss low too, but not the share that is left.
    """
    if not rounds_done:
        return 1.0
    fade = min(1.0, max(0.05, train_loss / (_CLEAN * plan.trivial_loss)))
    ramp = 2.0 ** min(rounds_done, 10)
    return fade * max(1.0, min(ramp, _PENALTY_PER_LOSS * train_loss, plan.most_hidden_penalty))


def averaged(plan: Plan, average: Floats | None, weights: Floats, round_: int) -> Floats | None:
    """Add the weights of round 1, 2, ... to the average. None if the plan has no averaging.

    Averaging cancels much of the noise of training. The window grows with the run, so it suits
    short and long runs alike (polynomial-decay averaging: Shamir and Zhang, 2013).
    """
    if not plan.averaging:
        return None
    if average is None:
        return weights
    return average + np.float32(1 / (1 + plan.averaging * (round_ - 1))) * (weights - average)
