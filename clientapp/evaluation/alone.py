"""What a site could have had without the federation: the same network, on its own rows."""

import time
from contextlib import suppress
from dataclasses import replace

from clientapp.data.table import Splits
from clientapp.training import train
from fedtab.base.arrays import Floats
from fedtab.errors import FedtabError
from fedtab.networks.learner import Learner
from fedtab.protocol.messages import Job
from fedtab.protocol.policy import Policy
from fedtab.protocol.rounds import Instruction
from fedtab.protocol.sums import ClearSum, Sum
from fedtab.training.learning import rounds, scored_weights, start
from fedtab.training.planning import alone

_NOTHING_LEAVES = Policy(min_count=1)


def train_alone(learner: Learner, job: Job, splits: Splits, site: str, seconds: float) -> Floats:
    """Train a federation of one, and return the best round's weights by validation.

    No round starts after `seconds`, but the first always runs.
    """
    deadline = time.monotonic() + seconds
    plan = alone(job.plan, len(splits.train))

    def exchange(sent: dict[str, Instruction]) -> Sum:
        order = sent[site]
        if order.round and time.monotonic() > deadline:
            order = replace(order, train=False)
        update = train(learner, replace(job, plan=plan), order, splits, site, _NOTHING_LEAVES)
        return ClearSum({site: update})

    last = start(plan, learner.initial_weights(plan.seed), learner.trainable_size)
    with suppress(FedtabError):  # If it diverges, the best round so far counts.
        for learning, total in rounds(last, plan, [site], exchange):
            last = learning
            if total.by_site[site].weights is None:
                break
    return last.best.weights if last.best else scored_weights(last)
