"""What goes to a site and back in a round.

A model's weights are one flat float32 vector, with the trainable ones first. The other vectors
here have one entry for each trainable weight.
"""

from dataclasses import dataclass, field

from fedtab.base.arrays import Array, Floats
from fedtab.scoring.scores import Scores


@dataclass(frozen=True)
class Prototypes:
    """Each class's mean embedding. A class that is absent or withheld has a count of 0."""

    means: Floats
    """[classes, embedding width]"""
    counts: Array
    """[classes]"""


@dataclass(frozen=True)
class Instruction:
    round: int
    """The rounds that went into `weights`: 0 for the untrained model."""
    weights: Floats
    train: bool = True
    """If false, the site only scores."""
    averaged: Floats | None = None
    """The weights averaged over recent rounds. If given, the site scores these instead."""
    second_moment: Floats | None = None
    """Adam's, for all sites to start from. If absent, Adam starts afresh."""
    hidden_penalty: float = 1.0
    """See `fedtab.training.schedules.hidden_penalty`."""
    control_variate: Floats | None = None
    """Add this to every gradient, and report the mean gradient."""
    prototypes: Prototypes | None = None
    """Draw embeddings toward these, and report the site's own."""


@dataclass(frozen=True)
class Update:
    validation: Scores | None
    """Of the model that was sent, not of the one that comes back."""
    weights: Floats | None = None
    """Absent if the site was only to score."""
    rows: int = 0
    """The site's training rows, which are its weight in the average."""
    train_loss: float = 0.0
    second_moment: Floats | None = field(default=None, metadata={"alias": "moments"})
    gradient: Floats | None = None
    prototypes: Prototypes | None = None


@dataclass(frozen=True)
class Chosen:
    """The model that a run delivers."""

    round: int
    weights: Floats
    threshold: float | None = None
    """For a rare positive class, the probability from which a row is called positive."""
