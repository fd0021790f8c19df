"""The Strategy seam: an algorithm's site half and its coordinator half."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.random import Generator

from fedtab.base.arrays import Array, Floats
from fedtab.base.settings import setting
from fedtab.data.inputs import Matrix, Rows
from fedtab.protocol.plan import Plan
from fedtab.protocol.rounds import Instruction, Prototypes, Update
from fedtab.protocol.sums import Sum, Vector
from fedtab.protocol.trees import Added


@dataclass(frozen=True)
class Control:
    """SCAFFOLD's control variate for one site: its mean gradient when it last trained."""

    gradient: Floats
    rows: int


@dataclass(frozen=True)
class ServerState:
    """All that strategies carry between rounds. It is checkpointed, so each resumes exactly."""

    weights: Floats
    trainable_size: int
    site_second_moment: Floats | None = field(default=None, metadata={"alias": "site_moments"})
    """From which the sites' Adam goes on."""
    momentum: Floats | None = None
    second_moment: Floats | None = field(default=None, metadata={"alias": "squares"})
    """This and `momentum` are the server optimiser's."""
    controls: dict[str, Control] = field(default_factory=dict)
    prototypes: Prototypes | None = None


@dataclass(frozen=True)
class Trained:
    """What a site has at hand after its local steps."""

    rows: Rows
    mean_gradient: Floats
    embed: Callable[[Matrix], Floats]
    most_rows: int
    """To embed at one time."""
    min_count: int
    rng: Generator


def constant(default: float, low: float, high: float) -> Any:
    return setting(default, f"a number from {low:g} to {high:g}", ge=low, le=high)


@dataclass(frozen=True)
class Strategy:
    """FedAvg (McMahan et al., 2017). Other strategies override what they do differently.

    The fields of a subclass are its constants, which `strategy-options` sets.
    """

    sum_is_enough = True
    """Whether the coordinator's half works without `Sum.by_site`."""
    is_robust = False
    """Whether every site counts the same, however many rows it claims."""
    proximal_mu = 0.0
    """Each local gradient gains this times the weights' change since the round began."""
    tracks_gradient = False
    embeds = False
    prototype_weight = 0.0
    """Of the distance from a row's embedding to its class's prototype, in the loss."""
    disclosure = ""
    """What `report` adds to an update, for the list of what left the sites."""

    def validate_plan(self, plan: Plan) -> None:
        """Refuse, before any site trains, what the strategy can't work with."""

    def instruct(
        self, shared: Instruction, state: ServerState, plan: Plan, sites: Iterable[str]
    ) -> dict[str, Instruction]:
        """At the coordinator. Sites that get the same should get one object, to be encoded once."""
        return dict.fromkeys(sites, shared)

    def report(self, update: Update, instruction: Instruction, trained: Trained) -> Update:
        """At a site, after training."""
        return update

    def aggregate(self, state: ServerState, total: Sum) -> ServerState:
        """At the coordinator: the state after a round."""
        shares = state.site_second_moment is not None
        second_moment = self.centre(total, "second_moment") if shares else None
        weights = self.centre(total, "weights")
        return replace(state, weights=weights, site_second_moment=second_moment)

    def centre(self, total: Sum, vector: Vector) -> Floats:
        return total.mean(vector)

    def added(self, total: Sum, part: Added) -> Array | None:
        return total.added(part)
