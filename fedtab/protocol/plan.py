"""Every hyperparameter of a run."""

from dataclasses import dataclass, field

from fedtab.errors import counted
from fedtab.protocol.trees import TreePlan
from fedtab.scoring.thresholds import ThresholdRule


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
    shared_second_moment: bool = field(default=False, metadata={"alias": "shared_moments"})
    """Whether sites go on from a common Adam state, or start Adam afresh in each round."""
    averaging: float = 0.0
    """The delivered model is a moving average over about this share of the rounds so far."""
    calibrate: bool = False
    """Whether the last trainable weight is the last class's bias, for the coordinator to move."""
    classes: int = 0
    seed: int = 0
    is_private: bool = False
    """If so, a round is one step of the coordinator's Adam, on the noisy gradient of all rows."""
    trees: TreePlan | None = None
    strategy_options: str = ""
    threshold: ThresholdRule = field(default_factory=ThresholdRule)

    @property
    def network(self) -> str:
        return network_of(self.model)


def network_of(model: str) -> str:
    """The network in a model, or "" if it has none."""
    return {"network": "auto", "trees": ""}.get(model, model)


def describe(plan: Plan) -> str:
    """One line for the log."""
    layers = f" ({'-'.join(map(str, plan.hidden_layers))})" if plan.hidden_layers else ""
    if plan.is_private:
        steps = f"{counted(plan.rounds, 'round')} of one noisy gradient"
        return f"model {plan.model}{layers}, {steps}, learning rate {plan.learning_rate:.3g}"
    work = counted(plan.local_steps, "step")
    if plan.local_epochs:
        work = counted(plan.local_epochs, "epoch")
    rounds = f"{'up to ' if plan.patience else ''}{counted(plan.rounds, 'round')}"
    patience = f", patience {plan.patience}" if plan.patience else ""
    steps = f"{work}, batch size {plan.batch_size}, learning rate {plan.learning_rate:g}"
    parts = [steps] if plan.network else []
    if plan.trees:
        parts.append(f"{plan.trees.per_round} trees of up to {plan.trees.leaves} leaves")
    strategy = plan.strategy + (f" ({plan.strategy_options})" if plan.strategy_options else "")
    return f"model {plan.model}{layers}, {strategy}, {rounds} of {', and '.join(parts)}{patience}"
