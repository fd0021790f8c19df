"""Every hyperparameter of a run: the run config, with each "auto" resolved from the row counts."""

import math
from dataclasses import dataclass, replace

from fedtab.config import RunConfig
from fedtab.errors import UsageError
from fedtab.schema import Schema


@dataclass(frozen=True)
class Plan:
    """`rounds` and `patience` say when to stop. They never change the course of training."""

    model: str = "mlp"
    hidden_layers: tuple[int, ...] = (128, 64)
    bins: int = 0
    """The most linear pieces into which the "auto" model cuts a numeric column."""
    dropout: float = 0.0
    strategy: str = "fedavg"
    rounds: int = 10
    patience: int = 0
    local_epochs: int | None = None
    local_steps: int = 32
    """What every site does in a round, unless `local_epochs` is set."""
    batch_size: int = 32
    learning_rate: float = 0.001
    penalty: float = 0.0
    """Scales the network's L2 penalties. It falls as the rows grow, like a prior."""
    shared_moments: bool = False
    """Whether sites go on from a common Adam state, or start Adam afresh in each round."""
    averaging: float = 0.0
    """The delivered model is a moving average over about this share of the rounds so far."""
    classes: int = 0
    seed: int = 0
    momentum: float = 0.0
    decay: float = 0.0
    noise: float = 0.0


def make_plan(config: RunConfig, schema: Schema, rows: dict[str, int]) -> Plan:
    """Resolve the config for sites with these numbers of training rows."""
    if config.strategy == "fedproto" and (schema.task == "regression" or config.model == "linear"):
        raise UsageError(
            'strategy "fedproto" needs classes and a model with a hidden layer. '
            'Use "fedavg" for regression and for model="linear".'
        )
    total = max(1, sum(rows.values()))
    auto = config.model == "auto"
    tuned = auto or config.model == "linear"
    batch_size = config.batch_size or _batch_size(total)
    hidden = config.hidden_layers or (128, 64)
    return Plan(
        model=config.model,
        hidden_layers=hidden if auto or config.model == "mlp" else (),
        bins=min(64, total // 200) if auto else 0,
        dropout=0.1 if auto else 0.0,
        strategy=config.strategy or "fedavg",
        rounds=config.num_server_rounds or 100,
        patience=20 if config.patience is None else config.patience,
        local_epochs=config.local_epochs,
        local_steps=_local_steps(total, batch_size),
        batch_size=batch_size,
        learning_rate=config.learning_rate or (0.003 if tuned else 0.001),
        penalty=1 / total if tuned else 0.0,
        shared_moments=tuned,
        averaging=0.2 if tuned else 0.0,
        classes=len(schema.classes),
        seed=config.seed,
    )


def alone(plan: Plan, rows: int) -> Plan:
    """The same network, as a site with this many rows would best train it by itself."""
    return replace(
        plan,
        strategy="fedavg",
        local_steps=_local_steps(rows, plan.batch_size),
        penalty=1 / rows if plan.penalty else 0.0,
    )


def describe(plan: Plan) -> str:
    """One line for the log."""
    layers = f" ({'-'.join(map(str, plan.hidden_layers))})" if plan.hidden_layers else ""
    work = _count(plan.local_steps, "step")
    if plan.local_epochs:
        work = _count(plan.local_epochs, "epoch")
    rounds = f"{'up to ' if plan.patience else ''}{_count(plan.rounds, 'round')}"
    patience = f", patience {plan.patience}" if plan.patience else ""
    return (
        f"model {plan.model}{layers}, {plan.strategy}, {rounds} of {work}, "
        f"batch size {plan.batch_size}, learning rate {plan.learning_rate:g}{patience}"
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _batch_size(rows: int) -> int:
    return int(min(256, max(32, 2 ** round(math.log2(math.sqrt(rows) / 2)))))


def _local_steps(rows: int, batch_size: int) -> int:
    return min(256, max(16, rows // (8 * batch_size)))
