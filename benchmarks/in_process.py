"""A federation in one process: the pure functions of a real run, without Flower."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from clientapp.data.table import SiteTable, Splits
from clientapp.training import train
from fedtab.networks.learner import learner_for
from fedtab.protocol.messages import Job
from fedtab.protocol.plan import make_plan
from fedtab.protocol.policy import Policy
from fedtab.protocol.rounds import Floats, Update
from fedtab.scoring.scores import merge
from fedtab.tables.layout import site_files
from fedtab.training import learning as coordinator
from fedtab.training.config import RunConfig
from fedtab.training.learning import Learning
from serverapp.schema.agreement import agree

Channel = Callable[[int, dict[str, Update]], dict[str, Update]]
"""Stands between the sites and the coordinator: may drop or alter a round's updates."""


def scaled_up(site: str, factor: float) -> Channel:
    """One site sends its weights multiplied by `factor`."""
    return lambda _, updates: {
        name: replace(u, weights=u.weights * factor)
        if name == site and u.weights is not None
        else u
        for name, u in updates.items()
    }


@dataclass(frozen=True)
class Federation:
    job: Job
    sites: dict[str, Splits]

    @classmethod
    def of_folder(cls, data: Path, config: RunConfig) -> "Federation":
        tables = {name: SiteTable(path, Policy()) for name, path in site_files(data).items()}
        profiles = {name: table.profile(config.table) for name, table in tables.items()}
        server_data = data / "server_data"
        schema, _ = agree(profiles, config.table, server_data if server_data.is_dir() else None)
        plan = make_plan(config, schema, {name: p.train_rows for name, p in profiles.items()})
        sites = {name: table.split(config.table, schema) for name, table in tables.items()}
        return cls(Job(config.table, schema, plan), sites)

    def predict(self, learning: Learning, x: Floats) -> Floats:
        """With the model that the run would deliver."""
        weights = coordinator.chosen(learning, self.job.plan).weights
        return learner_for(self.job.plan, self.job.schema).predict(weights, x)

    def run(self, learning: Learning | None = None, channel: Channel | None = None) -> Learning:
        """Train to the end, from the start or from `learning`."""
        plan, learner = self.job.plan, learner_for(self.job.plan, self.job.schema)
        if learning is None:
            weights = learner.initial_weights(plan.seed)
            learning = coordinator.start(plan, weights, learner.trainable_size)
        while True:
            sent = coordinator.instructions(learning, plan, self.sites)
            updates = {s: train(self.job, sent[s], self.sites[s], s, Policy()) for s in self.sites}
            updates = {
                site: update
                for site, update in (
                    channel(learning.round, updates) if channel else updates
                ).items()
                if not coordinator.fault(update, sent[site], len(self.sites[site].train))
            }
            scores = {site: update.validation for site, update in updates.items()}
            learning = coordinator.observe(learning, plan, merge(scores.values()), scores)
            if coordinator.finished(learning, plan):
                return learning
            learning = coordinator.aggregate(learning, plan, updates)
