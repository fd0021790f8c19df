"""The Task seam: all that depends on what is predicted.

`y` is the targets [rows], and `predicted` is the model's outputs [rows, outputs] after the link.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

import numpy as np
from numpy.random import Generator

from fedtab.base.arrays import Array
from fedtab.data.inputs import Rows, heads, row_weights
from fedtab.data.schema import Schema
from fedtab.scoring.comparison import Comparison
from fedtab.scoring.dense import DenseScores
from fedtab.scoring.intervals import Estimate, Mean
from fedtab.scoring.scores import Scores

if TYPE_CHECKING:
    from fedtab.tables.table import Column


@dataclass(frozen=True)
class Metric:
    name: str
    gloss: str
    scale: Literal["share", "score", "error"] = "score"
    """An error should be low, and the others high."""
    baseline: str = ""
    """For a headline: the trivial model, as in "Always guessing the average"."""
    power: int = 0
    """For a headline: this power of the sites' values averages by rows. 0 if none does."""

    def gain(self, new: float, old: float) -> float:
        return old - new if self.scale == "error" else new - old


@dataclass(frozen=True)
class Scoring:
    threshold: float | None = None
    min_count: int = 1
    sharp: bool = True
    """Whether AUROC and AUPRC must be exact to 0.001. What a site sends in every round is not:
    sharp scores under many models would add up to a fingerprint of each row."""
    people: Array | None = None
    """Each row's person, whom `min_count` then counts."""
    intervals: bool = True


EXACT = Scoring()
LOSS = Metric(
    "Loss",
    "the finer measure of error by which a round is chosen",
    "error",
    "A model that ignores the columns",
)


class Task(Protocol):
    schema: Schema
    reports: ClassVar[dict[str, Metric]]
    basic_metric: ClassVar[str]
    """One that any rows define, and that says nothing of a small group among them."""
    logged: ClassVar[tuple[str, ...]] = ("loss",)
    disclosure: ClassVar[str] = "the total loss."
    """What its scores tell the coordinator."""
    disclosure_in_the_clear: ClassVar[str] = ""
    """What more they tell without masks."""
    loss_name: ClassVar[str] = "loss"
    """The loss is a proper score, which the true model is expected to win."""
    least_loss: ClassVar[float] = 0.0
    has_event: ClassVar[bool] = False
    """Whether the label is a time, at which a second column says if an event happened."""
    has_classes: ClassVar[bool] = False
    """Otherwise the label is a number."""
    has_positive_class: ClassVar[bool] = False

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @property
    def outputs(self) -> int:
        return 1

    @property
    def headline(self) -> str:
        """The one metric that the report leads with, and that sites compare models by."""
        return self.basic_metric

    @property
    def offsets(self) -> tuple[float, ...]:
        """If there are any, the network gives one number, and each logit is that plus a trained
        offset, which starts here."""
        return ()

    @property
    def leaf_width(self) -> int:
        """How many values a tree's leaf has: one, or one for each output. 0 for a task without
        trees, which needs neither `linked` nor `derivatives`."""
        return 0

    @property
    def first_logits(self) -> Array:
        """Of a model that has learnt nothing from the columns."""
        return np.array(self.offsets) if self.offsets else np.zeros(self.outputs)

    def headline_among(self, metrics: Collection[str]) -> str:
        """Rows may be too few to define the headline."""
        return self.headline if self.headline in metrics else self.basic_metric

    def targets(self, label: "Column") -> Array:
        """NaN for a row whose label is missing or unknown."""

    @staticmethod
    def link() -> Any:
        """The stock Keras layer that turns the network's logits into `predicted`, or None."""
        return None

    @staticmethod
    def training_losses(logits: Any, y: Any) -> Any:
        """`row_losses`, in TensorFlow and before the link."""

    def linked(self, logits: Array) -> Array:
        """`link`, in NumPy."""
        return logits

    def derivatives(self, y: Array, logits: Array) -> tuple[Array, Array]:
        """Of each row's negative log-likelihood by each logit: the first, and the second."""
        raise NotImplementedError

    def log_likelihood_unit(self, mean_loss: float) -> float:
        """The loss that amounts to one unit of log-likelihood."""
        return 1.0

    def total_loss(self, y: Array, predicted: Array) -> float:
        """As training sees it, and so with the classes' weights."""
        losses = self.row_losses(y, predicted)
        return float((losses * row_weights(y, self.schema.class_weights)).sum())

    def row_losses(self, y: Array, predicted: Array) -> Array: ...

    def predictions(self, predicted: Array, threshold: float | None) -> Array:
        """Each row's class index, or its value in the label's units."""

    def responses(self, predicted: Array) -> dict[str, Array]:
        """By name, what a column's effect is drawn on [rows]."""
        return {"prediction": self.predictions(predicted, None)}

    def contrasts(self, predicted: Array) -> Array:
        """The scale on which columns' contributions add up: [rows, 1], or one for each class."""
        return self.predictions(predicted, None)[:, None]

    def score(self, y: Array, predicted: Array, how: Scoring = EXACT) -> Scores | None:
        """Sum up the rows, unless that would describe too few of them."""
        if (len(y) if how.people is None else heads(how.people)) < how.min_count:
            return None
        losses = self.row_losses(y, predicted)
        spread = Mean.of(losses, how.people) if how.intervals else None
        return Scores(len(y), float(losses.sum()), spread=spread)

    def dense(self, sharp: bool) -> DenseScores:
        """The form in which its scores are masked."""
        return DenseScores(len(self.schema.classes), self.schema.target_std, sharp)

    def validate_scores(self, scores: Scores) -> bool:
        """Whether a site's statistics have the shapes and counts that `score` could have given."""
        return scores == Scores(scores.rows, scores.loss, spread=scores.spread)

    def metrics(self, scores: Scores, min_count: int = 0) -> dict[str, float]:
        """Those that the scores define, as scikit-learn computes them on the same rows."""

    def estimates(self, scores: Scores, min_count: int = 0) -> dict[str, Estimate]:
        """The figures that a paper gives, with their 95% intervals."""
        spread = scores.spread
        return {"loss": Estimate.around(scores.mean_loss, spread.margin)} if spread else {}

    def outcomes(self, scores: Scores) -> Array:
        """The counts of rows that its metrics give away, such as each class's."""
        return np.array([scores.rows])

    def baseline(self, scores: Scores, metric: str) -> float:
        """The headline metric of a model that ignores the columns."""

    def compare(
        self, y: Array, together: Array, alone: Array, rng: Generator, people: Array | None = None
    ) -> Comparison:
        """Two models' outputs, by the headline metric."""

    def can_compare(self, rows: Rows, min_count: int) -> bool:
        return True

    def error_columns(self, y: Array, predicted: Array) -> dict[str, Array]:
        """By field of `Assessment`: columns [rows, n] whose means are sent for groups of rows."""
        return {}
