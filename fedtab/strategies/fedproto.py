"""FedAvg plus class prototypes, after FedProto (Tan et al., 2022).

Sites draw each row's embedding toward its class's prototype, so that sites with different classes
keep to one embedding space.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import mode

import numpy as np

from fedtab.errors import UsageError
from fedtab.protocol.plan import Plan
from fedtab.protocol.rounds import Instruction, Prototypes, Update
from fedtab.protocol.sums import Sum
from fedtab.strategies.strategy import ServerState, Strategy, Trained, constant


@dataclass(frozen=True)
class FedProto(Strategy):
    prototype_weight: float = constant(0.1, 0, 1000)

    sum_is_enough = False
    embeds = True
    disclosure = " For each class with enough rows, its count and its mean inside the model."

    def validate_plan(self, plan: Plan) -> None:
        if not plan.classes or plan.model == "linear":
            raise UsageError(
                'strategy "fedproto" needs classes and a model with a hidden layer. '
                'Use "fedavg" for regression and for model="linear".'
            )

    def instruct(
        self, shared: Instruction, state: ServerState, plan: Plan, sites: Iterable[str]
    ) -> dict[str, Instruction]:
        none = Prototypes(np.zeros((plan.classes, 0), np.float32), np.zeros(plan.classes, np.int64))
        return dict.fromkeys(sites, replace(shared, prototypes=state.prototypes or none))

    def report(self, update: Update, instruction: Instruction, trained: Trained) -> Update:
        """For each class with enough rows to be disclosed: its count, and a sample's mean."""
        assert instruction.prototypes is not None
        x, y = trained.rows.x, trained.rows.y
        counts = np.bincount(y.astype(np.int64), minlength=len(instruction.prototypes.counts))
        counts[trained.rows.heads_by_class(len(counts)) < trained.min_count] = 0
        means = np.zeros((len(counts), trained.embed(x[:0]).shape[1]), np.float32)
        for label in np.flatnonzero(counts):
            members = trained.rng.permutation(np.flatnonzero(y == label))
            # The first row of each person comes first, so that even a sample has enough people.
            firsts = np.sort(np.unique(trained.rows.owners[members], return_index=True)[1])
            members = np.concatenate([members[firsts], np.delete(members, firsts)])
            sample = members[: max(trained.most_rows, trained.min_count)]
            means[label] = trained.embed(x[sample]).mean(axis=0)
        return replace(update, prototypes=Prototypes(means, counts))

    def aggregate(self, state: ServerState, total: Sum) -> ServerState:
        """Merge by each class's count. A class that no site reported keeps its last prototype."""
        reports = [update.prototypes for update in total.by_site.values() if update.prototypes]
        # In the first round the coordinator doesn't know the embedding's width: most sites decide.
        shape = mode(report.means.shape for report in reports)
        reports = [report for report in reports if report.means.shape == shape]
        counts = np.sum([report.counts for report in reports], axis=0)
        sums = np.sum([report.means * report.counts[:, None] for report in reports], axis=0)
        means = (sums / np.maximum(counts, 1)[:, None]).astype(np.float32)
        if state.prototypes and state.prototypes.means.size:
            means = np.where(counts[:, None] > 0, means, state.prototypes.means)
            counts = np.where(counts > 0, counts, state.prototypes.counts)
        return replace(super().aggregate(state, total), prototypes=Prototypes(means, counts))
