"""What goes to a site and back: in a round, and about the chosen model at the end.

A network's weights are one flat float32 vector, with the trainable ones first. The other vectors
here have one entry for each trainable weight.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from fedtab.base.arrays import Array, Floats
from fedtab.protocol.population import Characteristics
from fedtab.protocol.trees import Boosting, TreeUpdate
from fedtab.scoring.comparison import Comparison
from fedtab.scoring.intervals import Estimate
from fedtab.scoring.joining import Gains
from fedtab.scoring.scores import Scores
from fedtab.trees.forest import Forest


@dataclass(frozen=True)
class Prototypes:
    """Each class's mean embedding. A class that is absent or withheld has a count of 0."""

    means: Floats
    """[classes, embedding width]"""
    counts: Array
    """[classes]"""


@dataclass(frozen=True)
class Chosen:
    """A round's model, such as the one that a run delivers."""

    round: int
    weights: Floats
    """Empty if there is no network."""
    threshold: float | None = None
    """For a rare positive class, the probability from which a row is called positive."""
    forest: Forest | None = None
    tree_share: float = 0.0
    """Of the logits. It is 0 just if there is no `forest`."""

    @staticmethod
    def of(round_: int, weights: Floats, boosting: Boosting | None) -> "Chosen":
        if boosting is None or not boosting.tree_share:
            return Chosen(round_, weights)
        return Chosen(round_, weights, None, boosting.scored, boosting.tree_share)

    @property
    def size(self) -> int:
        """About the products that it takes to predict a row."""
        return self.weights.size + (10 * self.forest.trees.parents.size if self.forest else 0)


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
    """See `fedtab.training.learning.hidden_penalty`."""
    control_variate: Floats | None = None
    """Add this to every gradient, and report the mean gradient."""
    prototypes: Prototypes | None = None
    """Draw embeddings toward these, and report the site's own."""
    boosting: Boosting | None = None

    @property
    def scored(self) -> Chosen:
        weights = self.weights if self.averaged is None else self.averaged
        return Chosen.of(self.round, weights, self.boosting)


@dataclass(frozen=True)
class Update:
    validation: Scores | None
    """Of the model that was sent, not of the one that comes back."""
    weights: Floats | None = None
    """Absent if the site was only to score, or if there is no network."""
    rows: int = 0
    """The site's training rows, which are its weight in the average."""
    train_loss: float = 0.0
    second_moment: Floats | None = field(default=None, metadata={"alias": "moments"})
    gradient: Floats | None = None
    prototypes: Prototypes | None = None
    trees: TreeUpdate = field(default_factory=TreeUpdate)


@dataclass(frozen=True)
class Group:
    """Means over at least `min-count` test rows of a regression, in standardised units."""

    rows: int
    means: tuple[float, ...]


@dataclass(frozen=True)
class Assessment:
    min_count: int
    """The site's policy, which the report obeys too."""
    test: Scores | None = None
    validation: Scores | None = None
    comparison: Comparison | None = None
    not_compared: Literal["", "off", "few rows", "few positives", "failed"] = ""
    """Why there is no comparison."""
    unknown_labels: int = 0
    """Rows that were not used, because the schema lacks their label."""
    importance: dict[str, float] = field(default_factory=dict)
    """By column: how much the mean test loss rises when the column is shuffled."""
    by_prediction: tuple[Group, ...] = ()
    """Rows with neighbouring predictions: their mean prediction and mean target."""
    by_error: tuple[Group, ...] = ()
    """Rows with neighbouring sizes of error: their mean absolute error."""
    gains: Gains | None = None
    subgroups: tuple[Scores | None, ...] = ()
    """Of the test rows, for each of the breakdown's levels."""
    characteristics: Characteristics | None = None
    """Of the training rows. It says nothing that the profile doesn't."""
    parts: Characteristics | None = None
    """Of the training rows by outcome, and of the test rows."""
    earlier: Scores | None = None
    """Like `test`, of the model that the run started from."""


class Scorer(Protocol):
    """A task, as far as a result needs it."""

    def metrics(self, scores: Scores, min_count: int) -> dict[str, float]: ...

    def estimates(self, scores: Scores, min_count: int) -> dict[str, Estimate]: ...

    def headline_among(self, metrics: Collection[str]) -> str: ...


@dataclass(frozen=True)
class SiteResult:
    """How the chosen model did at one site, in final figures that don't add up."""

    test_rows: int
    metrics: dict[str, float]
    comparison: Comparison | None
    not_compared: Literal["", "off", "few rows", "few positives", "failed", "withheld"]
    unknown_labels: int
    estimates: dict[str, Estimate] = field(default_factory=dict)
    gains: Gains | None = None
    characteristics: Characteristics | None = None

    @staticmethod
    def of(found: Assessment, task: Scorer) -> "SiteResult":
        test, least = found.test, found.min_count
        return SiteResult(
            test.rows if test else 0,
            task.metrics(test, least) if test else {},
            found.comparison,
            found.not_compared,
            found.unknown_labels,
            task.estimates(test, least) if test else {},
            found.gains,
            found.characteristics,
        )

    def beside_masks(self, task: Scorer, share_headline: bool) -> "SiteResult":
        """What of it leaves in the clear, where all else is masked."""
        if not share_headline:
            kept = replace(self, metrics={}, comparison=None, estimates={}, gains=None)
            return replace(kept, not_compared="withheld")
        name = task.headline_among(self.metrics)
        metrics = {name: self.metrics[name]} if name in self.metrics else {}
        estimates = {name: self.estimates[name]} if name in self.estimates else {}
        return replace(self, metrics=metrics, estimates=estimates)


@dataclass(frozen=True)
class Validated:
    """From a site that only tests. It may keep its `assessment` at home."""

    result: SiteResult | None = None
    assessment: Assessment | None = None
    warnings: tuple[str, ...] = ()
