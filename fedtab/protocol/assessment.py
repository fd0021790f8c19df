"""What a site says about the chosen model at the end of a run."""

from dataclasses import dataclass, field
from typing import Literal

from fedtab.scoring.comparison import Comparison
from fedtab.scoring.scores import Scores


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
