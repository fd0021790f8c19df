"""What changes from round to round."""

import numpy as np

from fedtab.base.arrays import Floats
from fedtab.protocol.plan import Plan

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
