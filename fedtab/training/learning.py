"""The coordinator's side of training, as pure functions of its state and the sites' replies."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fedtab.errors import FedtabError
from fedtab.protocol.plan import Plan
from fedtab.protocol.rounds import Chosen, Floats, Instruction, Prototypes, Update
from fedtab.scoring.scores import Scores, best_threshold, mean_loss
from fedtab.strategies import STRATEGIES, scaffold
from fedtab.strategies.strategy import ServerState
from fedtab.training.calibration import calibrated
from fedtab.training.schedules import averaged, hidden_penalty

_ADVICE = "Set a lower learning-rate."
_DIVERGED_LOSS = 1e6
"""An untrained model's loss is about 1. Adam's steps are bounded, so it seldom gets to NaN."""
_USELESS_LOSS = 20.0
"""Training may pass through such a loss and recover, but it has to recover."""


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
    """The best round's validation loss at each site."""


def start(plan: Plan, weights: Floats, trainable_size: int) -> Learning:
    state = ServerState(weights, trainable_size)
    if plan.shared_moments:
        state = replace(state, site_moments=np.zeros(trainable_size, np.float32))
    if plan.strategy == "fedproto":
        none = Prototypes(np.zeros((plan.classes, 0), np.float32), np.zeros(plan.classes, np.int64))
        state = replace(state, prototypes=none)
    return Learning(0, state)


def scored_weights(learning: Learning) -> Floats:
    """The model of the latest round, which sites score in the next exchange."""
    return learning.state.weights if learning.average is None else learning.average


def instructions(learning: Learning, plan: Plan, sites: Iterable[str]) -> dict[str, Instruction]:
    """What to send to each site. Sites that get the same get one object, to be encoded once."""
    if learning.round >= plan.rounds:
        return dict.fromkeys(sites, Instruction(learning.round, scored_weights(learning), False))
    state = learning.state
    shared = Instruction(
        learning.round,
        state.weights,
        averaged=learning.average,
        moments=state.site_moments,
        hidden_penalty=hidden_penalty(plan, learning.round, learning.train_loss),
        prototypes=state.prototypes,
    )
    if plan.strategy == "scaffold":
        corrections = scaffold.corrections(state, sites)
        return {site: replace(shared, correction=c) for site, c in corrections.items()}
    return dict.fromkeys(sites, shared)


def observe(
    learning: Learning,
    plan: Plan,
    scores: Scores | None,
    by_site: Mapping[str, Scores | None] | None = None,
) -> Learning:
    """Take in the latest round's merged validation scores, and keep its model if it is the best.

    Some sites' rows are easier than others'. Given `by_site`, two rounds are compared on the sites
    that scored both, so that a round doesn't win because a hard site was absent.
    """
    if learning.observed >= learning.round:
        return learning
    learning = replace(learning, observed=learning.round)
    if scores is None or not math.isfinite(mean_loss(scores)):
        return learning
    parts = by_site or {"": scores}
    losses = {site: Loss(mean_loss(s), s.rows) for site, s in sorted(parts.items()) if s}
    shared = [site for site in losses if site in learning.best_losses]
    gain = sum((learning.best_losses[s].mean - losses[s].mean) * losses[s].rows for s in shared)
    if shared and gain <= 0:
        return learning
    best = Chosen(learning.round, scored_weights(learning), best_threshold(scores))
    if plan.calibrate:
        best = calibrated(best, scores, bias=learning.state.trainable_size - 1)
    return replace(learning, best=best, best_losses=losses)


def finished(learning: Learning, plan: Plan) -> bool:
    stale = learning.round - learning.best.round if learning.best else 0
    return learning.round >= plan.rounds or 0 < plan.patience <= stale


def aggregate(learning: Learning, plan: Plan, updates: dict[str, Update]) -> Learning:
    """Make the next round's model from updates in which `fault` found nothing."""
    number = learning.round + 1
    if not updates:
        raise FedtabError(f"no site trained in round {number}. See the sites' errors above.")
    updates = dict(sorted(updates.items()))
    with np.errstate(all="ignore"):
        state = STRATEGIES[plan.strategy](learning.state, updates)
        average = averaged(plan, learning.average, state.weights, number)
    # The lowest loss, so that one site can't end the run for all.
    loss = min(update.train_loss for update in updates.values())
    if not loss < _DIVERGED_LOSS or not np.isfinite(state.weights).all():
        sign = "the weights overflowed" if loss < _DIVERGED_LOSS else f"the loss rose to {loss:.2g}"
        raise FedtabError(f"training diverged in round {number}: {sign}. {_ADVICE}")
    rows = sum(update.rows for update in updates.values())
    train_loss = sum(update.train_loss * (update.rows / rows) for update in updates.values())
    lowest = learning.lowest_train_loss
    return replace(
        learning,
        round=number,
        state=state,
        average=average,
        train_loss=train_loss,
        lowest_train_loss=loss if lowest is None else min(lowest, loss),
    )


def chosen(learning: Learning, plan: Plan) -> Chosen:
    """The best round by validation loss, or the last if no site had rows to validate on."""
    if learning.round == 0:
        raise FedtabError("no round was finished, so there is no model.")
    if (lowest := learning.lowest_train_loss or 0) > _USELESS_LOSS:
        raise FedtabError(f"training diverged: the loss never fell below {lowest:.2g}. {_ADVICE}")
    return learning.best or Chosen(learning.round, scored_weights(learning))
