"""Synthetic run records, made without training anything."""

import numpy as np

from clientapp.release.min_count import grouped
from fedtab.data.profile import ColumnProfile, Numbers, Profile
from fedtab.data.schema import Feature, Schema
from fedtab.protocol.messages import Job
from fedtab.protocol.policy import Policy
from fedtab.protocol.rounds import Assessment, Chosen
from fedtab.scoring.scores import merge
from fedtab.scoring.thresholds import best_threshold
from fedtab.strategies.strategy import ServerState
from fedtab.tables import key
from fedtab.tasks import task_of
from fedtab.tasks.task import Scoring
from fedtab.training.config import RunConfig
from fedtab.training.learning import Learning
from fedtab.training.planning import make_plan
from serverapp.record import Cost, Failure, Record, Round


def schema_for(
    classes=("no", "yes"), columns=("age", "dose", "weight"), counts=None, label="Label"
):
    """A regression if there are no classes."""
    return Schema(
        {0: "regression", 2: "binary"}.get(len(classes), "multiclass"),
        label,
        tuple(Feature(name) for name in columns),
        np.zeros(len(columns)),
        np.ones(len(columns)),
        classes=tuple(classes),
        class_keys=tuple(map(key, classes)),
        class_counts=tuple(counts or (100,) * len(classes)),
        target_mean=0.0 if classes else 150.0,
        target_std=1.0 if classes else 40.0,
    )


def targets(schema, rows, rng):
    if not schema.classes:
        return rng.normal(size=rows).astype(np.float32)
    shares = np.divide(schema.class_counts, sum(schema.class_counts))
    return rng.choice(len(shares), rows, p=shares).astype(np.float32)


def predictions(schema, y, rng, skill=2.0, sharpness=1.0):
    """What a model of some skill might give; calibrated, unless sharpened."""
    if not schema.classes:
        share = skill**2 / (1 + skill**2)
        return (share * (y + rng.normal(size=len(y)) / skill))[:, None].astype(np.float32)
    logits = rng.normal(size=(len(y), len(schema.classes)))
    logits[np.arange(len(y)), y.astype(int)] += skill
    logits = (logits * skill + np.log(schema.class_counts)) * sharpness
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)


def score(schema, y, predicted, **how):
    return task_of(schema).score(y, predicted, Scoring(**how))


def measure(schema, y, predicted, **how):
    return task_of(schema).metrics(score(schema, y, predicted, **how))


def record_for(schema, sites=("north", "south", "west"), rounds=6, rows=200):
    """A completed run, in which the last site misses round 2."""
    rng, config = np.random.default_rng(0), RunConfig(label=schema.label)
    record = Record("42", "2026-01-31T09:30:00+00:00", config, {"fedtab": "0.1.0"}, "ab12" * 16)
    record.status, record.seconds, record.expected = "completed", 1.5 * rounds, tuple(sites)
    record.profiles = {site: _profile(schema, 4 * rows, rng) for site in sites}
    record.job = Job(config.table, schema, make_plan(config, schema, dict.fromkeys(sites, rows)))
    record.costs = dict.fromkeys(
        sites, Cost(rounds / 3, 70_000 * rounds, 90_000 * rounds, 6 * 10**8)
    )
    record.failures = [Failure(sites[-1], 2, "its worker ran out of memory")] * (rounds > 1)
    y = targets(schema, rows, rng)
    for number in range(1, rounds + 1):
        present = sites[:-1] if number == 2 else sites
        skill = 2 - 1.5 * np.exp(-6 * number / rounds)
        scores = {
            site: score(
                schema,
                y,
                predictions(schema, y, np.random.default_rng(i), skill),
                min_count=5,
                sharp=False,
            )
            for i, site in enumerate(present)
        }
        merged, metrics = merge(scores.values()), task_of(schema).metrics
        by_site = {site: metrics(one) for site, one in scores.items()}
        record.rounds.append(
            Round(number, 1.5, tuple(present), 1 / skill, metrics(merged), by_site)
        )
    weights = np.zeros(3, np.float32)
    best = Chosen(rounds, weights, best_threshold(merged))
    record.learning = Learning(rounds, ServerState(weights, 3), best=best)
    record.assessments = {site: _assessment(schema, rows, best.threshold, rng) for site in sites}
    return record


def _profile(schema, rows, rng):
    def numbers(mean, std):
        return {"value": Numbers(rows, mean, rows * std**2)}

    label = ColumnProfile(schema.label, parts=numbers(rng.normal(150, 10), 40))
    if schema.classes:
        counts = np.bincount(targets(schema, rows, rng).astype(int), minlength=len(schema.classes))
        named = {k: int(n) for k, n in zip(schema.class_keys, counts, strict=True) if n >= 5}
        label = ColumnProfile(schema.label, counts=named)
    columns = tuple(
        ColumnProfile(f.name, missing=int(rng.integers(rows // 4)), parts=numbers(rng.normal(9), 2))
        for f in schema.features
    )
    return Profile(rows, label, columns, left_out={"no label": 7} if rng.random() < 0.3 else {})


def _assessment(schema, rows, threshold, rng):
    y = targets(schema, rows, rng)
    together, alone = (predictions(schema, y, rng, s) for s in (2, rng.uniform(0.8, 2.6)))
    test = score(schema, y, together, threshold=threshold, min_count=5)
    importance = {f.name: rng.uniform(0.5, 1) / (i + 1) for i, f in enumerate(schema.features)}
    task = task_of(schema)
    groups = {name: grouped(c, Policy()) for name, c in task.error_columns(y, together).items()}
    comparison = task.compare(y, together, alone, rng)
    return Assessment(5, test, test, comparison, importance=importance, **groups)


def profile_of(rows):
    return Profile(rows, ColumnProfile("Label"), ())
