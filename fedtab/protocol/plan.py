"""Every hyperparameter of a run: the run config, with each "auto" resolved from the row counts."""

import math
from dataclasses import dataclass, replace

from fedtab.data.schema import Schema
from fedtab.errors import UsageError
from fedtab.training.config import RunConfig

_SMALL, _LARGE = 10_000, 100_000
"""Training rows, over all sites."""
_MOST_PIECES = 1024
"""Over all columns, since a step's time grows with them."""
_LEARNING_RATES = {"auto": 0.003, "linear": 0.01}


@dataclass(frozen=True)
class Plan:
    """`rounds` and `patience` say when to stop. They never change the course of training."""

    model: str = "mlp"
    hidden_layers: tuple[int, ...] = (128, 64)
    bins: int = 0
    """The most linear pieces into which the "auto" model cuts a numeric column."""
    dropout: float = 0.0
    noise: float = 0.0
    """The standard deviation of the noise that training adds to the hidden layers' numbers."""
    strategy: str = "fedavg"
    rounds: int = 10
    patience: int = 0
    local_epochs: int | None = None
    local_steps: int = 32
    """What every site does in a round, unless `local_epochs` is set."""
    batch_size: int = 32
    learning_rate: float = 0.001
    penalty: float = 0.0
    """L2, on the linear path: 1 / rows, which is scikit-learn's logistic regression at C=1."""
    piece_penalty: float = 0.0
    """L2, on the linear pieces: so heavy on a small table that its curves stay straight."""
    most_hidden_penalty: float = 1.0
    """A multiple of `penalty`. On a small, noisy table it switches the hidden layers off."""
    trivial_loss: float = 1.0
    """Of a model that knows only the classes' shares, or the standardised target's mean."""
    shared_moments: bool = False
    """Whether sites go on from a common Adam state, or start Adam afresh in each round."""
    averaging: float = 0.0
    """The delivered model is a moving average over about this share of the rounds so far."""
    calibrate: bool = False
    """Whether the last trainable weight is the last class's bias, for the coordinator to move."""
    classes: int = 0
    seed: int = 0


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
    # Batches are padded to their size, and none is larger than its site.
    batch_size = min(config.batch_size or _batch_size(total), max([1, *rows.values()]))
    hidden = config.hidden_layers or ((256, 128) if auto and total >= _LARGE else (128, 64))
    noise = _noise(total, schema.numeric_width) if auto and schema.classes else 0.0
    return Plan(
        model=config.model,
        hidden_layers=hidden if auto or config.model == "mlp" else (),
        bins=_bins(total, schema.numeric_width) if auto else 0,
        dropout=(0.25 if schema.classes else 0.1) if auto else 0.0,
        noise=noise,
        strategy=config.strategy or "fedavg",
        rounds=config.num_server_rounds or 150,
        patience=30 if config.patience is None else config.patience,
        local_epochs=config.local_epochs,
        local_steps=_local_steps(total, batch_size),
        batch_size=batch_size,
        learning_rate=config.learning_rate or _LEARNING_RATES.get(config.model, 0.001),
        penalty=1 / total if tuned else 0.0,
        piece_penalty=_piece_penalty(total, noise) if auto else 0.0,
        most_hidden_penalty=_most_hidden_penalty(total),
        trivial_loss=_entropy(schema.class_counts) or 1.0,
        shared_moments=tuned,
        averaging=0.2 if tuned else 0.0,
        calibrate=tuned,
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
        piece_penalty=_piece_penalty(rows, plan.noise) if plan.piece_penalty else 0.0,
        most_hidden_penalty=_most_hidden_penalty(rows),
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


def _entropy(counts: tuple[int, ...]) -> float:
    total = sum(counts)
    return sum(count / total * math.log(total / count) for count in counts if count)


def _batch_size(rows: int) -> int:
    """The power of two nearest to half the square root of the rows, from 32 to 256."""
    return int(min(256, max(32, 2 ** round(math.log2(math.sqrt(rows) / 2)))))


def _local_steps(rows: int, batch_size: int) -> int:
    """Few enough that sites stay close to each other, and enough to converge in the rounds."""
    epoch = rows // batch_size
    return min(256, max(16, min(64, epoch // 3), epoch // 8))
