"""What a site could have had without the federation: the same network, on its own rows."""

import math
import time

import numpy as np

from clientapp.data.table import Splits
from clientapp.training import descend, round_generator
from fedtab.protocol.messages import Job
from fedtab.protocol.plan import alone
from fedtab.protocol.rounds import Floats, Instruction
from fedtab.scoring.scores import mean_loss, score
from fedtab.training.schedules import averaged, hidden_penalty


def train_alone(job: Job, splits: Splits, site: str, seconds: float) -> Floats:
    """Train as a federation of one would, and return the best round's weights by validation.

    No round starts after `seconds`, but the first always runs.
    """
    from fedtab.networks.learner import learner_for

    deadline = time.monotonic() + seconds
    learner = learner_for(job.plan, job.schema)
    plan = alone(job.plan, len(splits.train.y))
    best = learner.initial_weights(plan.seed)
    lowest, best_round = math.inf, 0
    instruction = Instruction(0, best)
    for number in range(1, plan.rounds + 1):
        rng = round_generator(plan.seed, site, instruction.round)
        fit = descend(learner, plan, instruction, splits.train, rng)
        average = averaged(plan, instruction.averaged, fit.weights, number)
        candidate = fit.weights if average is None else average
        predicted = learner.predict(candidate, splits.validation.x)
        if not (np.isfinite(candidate).all() and np.isfinite(predicted).all()):
            break
        scores = score(job.schema, splits.validation.y, predicted)
        loss = math.inf if scores is None else mean_loss(scores)
        if loss < lowest or scores is None:
            best, lowest, best_round = candidate, loss, number
        if 0 < plan.patience <= number - best_round or time.monotonic() > deadline:
            break
        instruction = Instruction(
            number,
            fit.weights,
            averaged=average,
            moments=fit.moments if plan.shared_moments else None,
            hidden_penalty=hidden_penalty(plan, number, fit.loss),
        )
    return best
