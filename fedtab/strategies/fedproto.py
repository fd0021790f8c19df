"""FedAvg plus class prototypes, after FedProto (Tan et al., 2022).

Sites pull each row's embedding toward its class's prototype, so that sites with different classes
keep to one embedding space.
"""

from dataclasses import replace
from statistics import mode

import numpy as np

from fedtab.protocol.rounds import Prototypes, Update
from fedtab.strategies import fedavg
from fedtab.strategies.strategy import ServerState


def aggregate(state: ServerState, updates: dict[str, Update]) -> ServerState:
    """Merge by each class's count. A class that no site reported keeps its last prototype."""
    reports = [update.prototypes for update in updates.values() if update.prototypes]
    # In the first round the coordinator doesn't know the embedding's width: most sites decide it.
    shape = mode(report.means.shape for report in reports)
    reports = [report for report in reports if report.means.shape == shape]
    counts = np.sum([report.counts for report in reports], axis=0)
    sums = np.sum([report.means * report.counts[:, None] for report in reports], axis=0)
    means = (sums / np.maximum(counts, 1)[:, None]).astype(np.float32)
    if state.prototypes and state.prototypes.means.size:
        means = np.where(counts[:, None] > 0, means, state.prototypes.means)
        counts = np.where(counts > 0, counts, state.prototypes.counts)
    return replace(fedavg.aggregate(state, updates), prototypes=Prototypes(means, counts))
