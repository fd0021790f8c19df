"""All that strategies carry from round to round. It is checkpointed, so each resumes exactly."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fedtab.protocol.rounds import Floats, Prototypes, Update


@dataclass(frozen=True)
class Control:
    """SCAFFOLD's control variate for one site: its mean gradient when it last trained."""

    gradient: Floats
    rows: int


@dataclass(frozen=True)
class ServerState:
    weights: Floats
    trainable_size: int
    site_moments: Floats | None = None
    """The mean squared gradient from which the sites' Adam goes on."""
    momentum: Floats | None = None
    """The server optimiser's first moment."""
    squares: Floats | None = None
    """The server optimiser's second moment."""
    controls: dict[str, Control] = field(default_factory=dict)
    prototypes: Prototypes | None = None


Strategy = Callable[[ServerState, dict[str, Update]], ServerState]
"""Takes sound updates, sorted by site name."""
