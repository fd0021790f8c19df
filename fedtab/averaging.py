"""Averaging a model's weights over rounds, which cancels much of the noise of training."""

import numpy as np

from fedtab.plan import Plan
from fedtab.rounds import Floats


def averaged(plan: Plan, average: Floats | None, weights: Floats, round_: int) -> Floats | None:
    """Add the weights of round 1, 2, ... to the average. None if the plan has no averaging.

    The window grows with the run, so it suits short and long runs without knowing their length
    (polynomial-decay averaging: Shamir and Zhang, 2013).
    """
    if not plan.averaging:
        return None
    if average is None:
        return weights
    return average + np.float32(1 / (1 + plan.averaging * (round_ - 1))) * (weights - average)
