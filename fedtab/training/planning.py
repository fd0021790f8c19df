"""From the run config to a plan: each "auto" is resolved from the row counts."""

import math
from collections.abc import Collection
from dataclasses import replace

from fedtab.data.schema import Schema
from fedtab.errors import UsageError
from fedtab.protocol.plan import Plan, network_of
from fedtab.protocol.trees import TreePlan
from fedtab.scoring.thresholds import ThresholdRule
from fedtab.strategies import configured, strategy_of
from fedtab.tasks import task_of
from fedtab.tasks.task import Task
from fedtab.training.config import RunConfig

_SMALL, _LARGE = 10_000, 100_000
"""Training rows, over all sites."""
_MOST_PIECES = 1024
"""Over all columns, since a step's time grows with them."""
_LEARNING_RATES = {"auto": 0.003, "linear": 0.01}
_LEAVES, _MOST_LEAF_WIDTH = 24, 100


def make_plan(config: RunConfig, schema: Schema, rows: dict[str, int], min_batch: int = 1) -> Plan:
    """Resolve the config for sites with these numbers of training rows."""
    total = max(1, sum(rows.values()))
    task = task_of(schema)
    network, classifies = network_of(config.model), task.has_classes
    auto, tuned = network == "auto", network in ("auto", "linear")
    # Batches are padded to their size, and none is larger than its site.
    batch_size = min(
        config.batch_size or max(min_batch, _batch_size(total)), max([1, *rows.values()])
    )
    hidden = config.hidden_layers or ((256, 128) if auto and total >= _LARGE else (128, 64))
    noise = _noise(total, schema.numeric_width) if auto and classifies else 0.0
    plan = Plan(
        model=config.model,
        hidden_layers=hidden if auto or config.model == "mlp" else (),
        bins=_bins(total, schema.numeric_width) if auto else 0,
        dropout=(0.25 if classifies or task.has_event else 0.1) if auto else 0.0,
        noise=noise,
        strategy=config.intent.strategy,
        rounds=config.num_server_rounds or 150,
        patience=30 if config.patience is None else config.patience,
        local_epochs=config.local_epochs,
        local_steps=_local_steps(total, batch_size),
        batch_size=batch_size,
        learning_rate=config.learning_rate or _LEARNING_RATES.get(network, 0.001),
        penalty=_shrinkage(schema) / total if tuned else 0.0,
        piece_penalty=_piece_penalty(total, noise) if auto else 0.0,
        most_hidden_penalty=_most_hidden_penalty(total),
        trivial_loss=_entropy(schema.weighted_counts) or 1.0,
        shared_second_moment=tuned,
        averaging=0.2 if tuned else 0.0,
        calibrate=(tuned or not network) and not schema.class_weights,
        classes=len(schema.classes),
        seed=config.seed,
        trees=_trees(config, task, rows.values()),
        strategy_options=config.strategy_options,
        threshold=threshold_rule(config, schema),
    )
    strategy_of(plan).validate_plan(plan)
    return plan


def threshold_rule(config: RunConfig, schema: Schema) -> ThresholdRule:
    rule = ThresholdRule()
    if config.threshold:
        rule = ThresholdRule("fixed", config.threshold)
    elif config.target_sensitivity:
        rule = ThresholdRule("sensitivity", config.target_sensitivity)
    elif config.target_precision:
        rule = ThresholdRule("precision", config.target_precision)
    elif schema.class_weights and len(schema.classes) == 2:
        rule = ThresholdRule("fixed")  # Any other would undo the weights.
    if rule.kind != "auto" and len(schema.classes) != 2:
        key = "threshold" if rule.fixed else f"target-{rule.kind}"
        raise UsageError(f"{key} needs two classes, but this is {schema.task}. Leave it out.")
    return rule


def alone(plan: Plan, schema: Schema, rows: int) -> Plan:
    """The same model, as a site with this many rows would best train it by itself."""
    return replace(
        plan,
        strategy="fedavg",
        strategy_options="",
        calibrate=False,
        local_steps=_local_steps(rows, plan.batch_size),
        penalty=_shrinkage(schema) / rows if plan.penalty else 0.0,
        piece_penalty=_piece_penalty(rows, plan.noise) if plan.piece_penalty else 0.0,
        most_hidden_penalty=_most_hidden_penalty(rows),
        trees=replace(plan.trees, turns=1.0, power=0.0) if plan.trees else None,
    )


def _trees(config: RunConfig, task: Task, rows: Collection[int]) -> TreePlan | None:
    """A larger site proposes more trees, but a small one may have the only cases of a kind."""
    if not config.intent.trees:
        return None
    if not 0 < task.leaf_width <= _MOST_LEAF_WIDTH:
        if config.model == "auto":
            return None
        what = f"more than {_MOST_LEAF_WIDTH} classes" if task.leaf_width else "this task"
        raise UsageError(f'model="trees" doesn\'t work with {what}. Leave the model out.')
    power = 0.0 if configured(config.intent.strategy, config.strategy_options).is_robust else 0.5
    turns = math.fsum(math.pow(max(1, count), power) for count in rows)
    # More trees with smaller steps vary less. With few rows and classes they are cheap enough.
    per_round = 12 if sum(rows) < _SMALL and task.leaf_width <= 5 else 6
    return TreePlan(per_round, _LEAVES, max(1.0, turns), power, len(task.offsets))


def _shrinkage(schema: Schema) -> float:
    """Only events inform a survival model, and they are often few beside its inputs."""
    return max(1, schema.width / 3) if schema.event else 1


def _bins(rows: int, numeric_columns: int) -> int:
    return max(4, min(64, max(8, rows // 200), _MOST_PIECES // max(1, numeric_columns)))


def _noise(rows: int, numeric_columns: int) -> float:
    """Smooths class boundaries where rows are sparse: the more columns, the sparser they are."""
    return min(0.35, 0.8 * math.pow(rows, -2 / (numeric_columns + 4))) if rows < _SMALL else 0.0


def _piece_penalty(rows: int, noise: float) -> float:
    """The pieces get no noise, so it takes a penalty to keep them from being a way around it."""
    return max(max(2, 60_000 / rows) / rows, 0.08 * noise**2)


def _most_hidden_penalty(rows: int) -> float:
    return min(12.0, max(2.0, 6_000 / rows))


def _entropy(counts: tuple[float, ...]) -> float:
    total = sum(counts)
    return sum(count / total * math.log(total / count) for count in counts if count)


def _batch_size(rows: int) -> int:
    """The power of two nearest to half the square root of the rows, from 32 to 256."""
    return int(min(256, max(32, 2 ** round(math.log2(math.sqrt(rows) / 2)))))


def _local_steps(rows: int, batch_size: int) -> int:
    """Few enough that sites stay close to each other, and enough to converge in the rounds."""
    epoch = rows // batch_size
    return min(256, max(16, min(64, epoch // 3), epoch // 8))
