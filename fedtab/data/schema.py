"""What the sites agreed on: how a raw row becomes the model's input, and what its output means."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import Literal

import numpy as np

from fedtab.base import codec, files
from fedtab.base.arrays import Doubles
from fedtab.errors import FedtabError, quote
from fedtab.tables import key

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Feature:
    """A column that the model uses."""

    name: str
    kind: Literal["number", "date", "category"] = "number"
    parts: tuple[str, ...] = ("value",)
    """The numbers that it gives: a number's value, or a date's days, month, weekday and hour."""
    categories: tuple[str, ...] = ()
    """Each has a 0/1 input. Any other value is "other", and sets none of them."""
    indicator: bool = False
    """Whether one more 0/1 input says that the cell is missing."""


@dataclass(frozen=True, eq=False)
class Schema:
    """An encoded row holds the features' standardised numbers, then their 0/1 inputs."""

    task: str
    """A key of `fedtab.tasks.TASKS`."""
    label: str
    features: tuple[Feature, ...]
    global_mean: Doubles
    global_std: Doubles
    """Never 0: a constant column has scale 1."""
    classes: tuple[str, ...] = ()
    """As the sites spell them. Of two, the second is the positive one."""
    class_keys: tuple[str, ...] = ()
    """The same, in the form that cells are compared in."""
    class_counts: tuple[int, ...] = ()
    """Training rows. Estimated for a site that has too few rows of a class to name it. Of a
    survival model: the censored rows and the events that the sites disclosed."""
    target_mean: float = 0.0
    target_std: float = 1.0
    left_out: dict[str, str] = field(default_factory=dict)
    edges: Doubles = field(default_factory=lambda: np.zeros(0))
    """All `quantiles` end to end, since one array is quicker to send than many."""
    edge_counts: tuple[int, ...] = ()
    shares: Doubles = field(default_factory=lambda: np.zeros(0))
    """Of a private run: the noisy share of rows at each of the `edges`, then each 0/1 input."""
    typical: tuple[float, ...] = ()
    """The mean of each 0/1 input."""
    event: str = ""
    event_values: tuple[str, ...] = ()
    cuts: tuple[float, ...] = ()
    """Of a survival model: where its intervals end, in the label's unit. One is the `horizon`."""
    horizon: float = 0.0
    event_rate: float = 0.0
    class_weights: tuple[float, ...] = ()
    """Of each class in the loss, if they differ. Their mean over the training rows is 1."""
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        shape = (sum(len(feature.parts) for feature in self.features),)
        if self.global_mean.shape != shape or self.global_std.shape != shape:
            raise ValueError("the statistics don't fit the features")

    @property
    def numeric_width(self) -> int:
        return len(self.global_mean)

    @property
    def weighted_counts(self) -> tuple[float, ...]:
        weights = self.class_weights or (1,) * len(self.class_counts)
        return tuple(rows * weight for rows, weight in zip(self.class_counts, weights, strict=True))

    @cached_property
    def width(self) -> int:
        return self.numeric_width + sum(len(f.categories) + f.indicator for f in self.features)

    @cached_property
    def groups(self) -> dict[str, tuple[int, ...]]:
        """Each column's places in an encoded row: its parts, its categories, its indicator."""
        numbers, flags = count(), count(self.numeric_width)
        return {
            f.name: (
                *islice(numbers, len(f.parts)),
                *islice(flags, len(f.categories) + f.indicator),
            )
            for f in self.features
        }

    @cached_property
    def input_names(self) -> list[tuple[str, ...]]:
        """For each place in an encoded row, a name that holds in any schema."""
        numbers = [(key(f.name), "part", part) for f in self.features for part in f.parts]
        flags = (
            (key(f.name), *flag)
            for f in self.features
            for flag in (*(("is", c) for c in f.categories), *[("missing",)] * f.indicator)
        )
        return [*numbers, *flags]

    @cached_property
    def quantiles(self) -> tuple[Doubles, ...]:
        """For each standardised number, 0 to 64 edges, which increase even as float32."""
        counts = self.edge_counts or (0,) * self.numeric_width
        return tuple(np.split(self.edges, np.cumsum(counts, dtype=int))[:-1])

    @cached_property
    def digest(self) -> str:
        """Equal for equal schemas, in any process."""
        parts = codec.encode(self)
        return hashlib.sha256(b"".join(parts[name] for name in sorted(parts))).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def write_schema(schema: Schema, path: Path) -> None:
    plain = codec.to_plain(schema)
    files.write(path, json.dumps(plain, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_schema(path: Path) -> Schema:
    try:
        plain = json.loads(path.read_bytes())
        if plain["format_version"] <= FORMAT_VERSION:
            return codec.from_plain(Schema, plain)
    except OSError as error:
        raise FedtabError(f"can't read {quote(path)}: {error.strerror}.") from error
    except (FedtabError, ValueError, KeyError, TypeError) as error:
        raise FedtabError(f"{quote(path)} is damaged. Copy the run folder again.") from error
    raise FedtabError(f"{quote(path)} was written by a newer fedtab. Upgrade this one.")
