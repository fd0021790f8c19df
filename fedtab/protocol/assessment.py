"""What a site says about the chosen model at the end of a run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from fedtab.data.schema import Schema
from fedtab.scoring.scores import RARE, Scores, plausible

Metric = Literal["accuracy", "auprc", "rmse"]
Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Comparison:
    """The shared model against one trained at the site alone, on the site's test rows."""

    metric: Metric
    together: float
    alone: float
    low: float
    high: float
    """A 95% interval for the gain from joining: a rise in the metric, or a fall in RMSE."""

    @property
    def gain(self) -> float:
        return self.alone - self.together if self.metric == "rmse" else self.together - self.alone

    @property
    def verdict(self) -> Verdict:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "unclear"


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


def headline_metric(schema: Schema) -> Metric:
    """The one metric that the report leads with, and that sites compare models by."""
    if schema.task == "regression":
        return "rmse"
    if schema.task == "binary" and min(schema.class_counts) < RARE * sum(schema.class_counts):
        return "auprc" if schema.class_counts[1] < schema.class_counts[0] else "accuracy"
    return "accuracy"


def sound(assessment: Assessment, schema: Schema, most_rows: int) -> bool:
    """Whether a site's assessment has the shapes and counts that the summary relies on."""
    comparison = assessment.comparison
    return (
        all(plausible(s, schema, most_rows) for s in (assessment.test, assessment.validation) if s)
        and all(len(group.means) == 2 and group.rows > 0 for group in assessment.by_prediction)
        and all(len(group.means) == 1 and group.rows > 0 for group in assessment.by_error)
        and all(math.isfinite(number) for number in _numbers(assessment))
        and assessment.importance.keys() <= schema.groups.keys()
        and (comparison is None or comparison.metric == headline_metric(schema))
        and (comparison is None or assessment.test is not None)
    )


def _numbers(assessment: Assessment) -> Iterator[float]:
    yield from assessment.importance.values()
    for group in assessment.by_prediction + assessment.by_error:
        yield from group.means
    if found := assessment.comparison:
        yield from (found.together, found.alone, found.low, found.high)
