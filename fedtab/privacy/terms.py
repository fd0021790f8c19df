"""A site's update or assessment as whole numbers modulo 2^64, and what their sum means.

Every term stays below 2^62 divided by the cohort's size, or is weighted by shares that total at
most 1, so no honest sum wraps round.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import astuple, replace
from functools import reduce

import numpy as np

from fedtab.base.arrays import Array, Floats
from fedtab.errors import FedtabError
from fedtab.privacy.masks import WORD
from fedtab.protocol.masking import Exchange, Masked
from fedtab.protocol.messages import Finish, Train
from fedtab.protocol.population import Characteristics
from fedtab.protocol.rounds import Assessment, Update
from fedtab.protocol.sums import Sum, Vector
from fedtab.protocol.trees import Added
from fedtab.scoring.dense import DenseScores
from fedtab.scoring.intervals import MEAN_SIZE, Mean
from fedtab.scoring.joining import Gains
from fedtab.scoring.scores import Scores
from fedtab.tasks import task_of

_ROOM = 2.0**62
_CHANGE_SCALE, _MOMENT_SCALE, _FRACTION_SCALE = 2.0**40, 2.0**56, 2.0**32
Parts = dict[str, Array]


class Terms:
    """The layout of one exchange's words, which follows from the request alone."""

    def __init__(self, request: Train | Finish, exchange: Exchange) -> None:
        self.request, self.exchange = request, exchange
        schema, is_final = request.job.schema, isinstance(request, Finish)
        self._dense = task_of(schema).dense(sharp=is_final)
        self._wide = task_of(schema).dense(sharp=False)
        self._sizes: dict[str, int] = {}
        if isinstance(request, Train) and (sent := request.instruction).train:
            moments = 0 if sent.second_moment is None else sent.second_moment.size
            self._sizes |= {"rows": 1, "train_loss": 2, "change": sent.weights.size}
            self._sizes |= {"second_moment": moments}
        self._tree_sums = request.tree_sums(exchange.scores) if isinstance(request, Train) else {}
        self._sizes |= {name: 2 * math.prod(shape) for name, shape in self._tree_sums.items()}
        if exchange.scores:
            self._sizes |= {"counts": self._dense.size, "sums": 2 * DenseScores.SUMS}
        if exchange.scores and isinstance(request, Finish):
            asked = request.breakdown
            self._shapes = counts, sums = asked.shapes(asked.outcomes + 1)
            self._sizes |= {
                "measured": len(schema.groups),
                "rises": 2 * len(schema.groups),
                "gains": 4 * MEAN_SIZE,
                "subgroup_counts": asked.subgroup_count * self._wide.size,
                "subgroup_sums": asked.subgroup_count * 2 * DenseScores.SUMS,
                "part_counts": math.prod(counts),
                "part_sums": 2 * math.prod(sums),
            }
            if request.earlier:
                self._sizes |= {f"earlier_{name}": self._sizes[name] for name in ("counts", "sums")}
        self._sizes["zero"] = 1
        self.size = sum(self._sizes.values())

    def encoded(self, value: Update | Assessment) -> Array:
        parts = self._trained(value) if isinstance(value, Update) else self._importance(value)
        for name, shape in self._tree_sums.items():
            sums = getattr(value.trees, name) if isinstance(value, Update) else None
            parts[name] = self._split(np.ravel(np.zeros(shape) if sums is None else sums))
        if self.exchange.scores:
            scores = value.validation if isinstance(value, Update) else value.test
            parts["counts"], sums = self._dense.flattened(scores)
            parts["sums"] = self._split(sums)
            parts |= self._breakdown(value) if isinstance(value, Assessment) else {}
        parts["zero"] = np.zeros(1)
        ordered = [parts[name].astype(np.int64) for name, size in self._sizes.items() if size]
        return np.concatenate(ordered).view(WORD)

    def added(self, replies: Iterable[Masked]) -> Parts:
        total = reduce(np.add, (np.asarray(reply.words) for reply in replies)).view(np.int64)
        parts = np.split(total, np.cumsum(list(self._sizes.values()))[:-1])
        if total[-1]:
            raise FedtabError(
                "the sites' masks didn't cancel, so they weren't all given the same request, keys "
                "and code. Check that all run the same version of the app."
            )
        return dict(zip(self._sizes, parts, strict=True))

    def scores(self, total: Parts) -> Scores | None:
        if not self.exchange.scores:
            return None
        return self._dense.restored(total["counts"], _joined(total["sums"]))

    def tree_sums(self, total: Parts) -> dict[Added, Array]:
        return {name: _joined(total[name]).reshape(s) for name, s in self._tree_sums.items()}

    def assessment(self, total: Parts) -> Assessment:
        found = Assessment(0, self.scores(total))
        if not self.exchange.scores:
            return found
        counts, sums = total["part_counts"], _joined(total["part_sums"])
        own, weighted = map(Mean.restored, _joined(total["gains"]).reshape(2, -1))
        by_level = zip(
            total["subgroup_counts"].reshape(-1, self._wide.size),
            _joined(total["subgroup_sums"]).reshape(-1, DenseScores.SUMS),
            strict=True,
        )
        found = replace(
            found,
            gains=Gains(own, weighted) if own and weighted else None,
            subgroups=tuple(self._wide.restored(*level) for level in by_level),
            parts=Characteristics(counts.reshape(self._shapes[0]), sums.reshape(self._shapes[1])),
        )
        if "earlier_counts" in total:
            earlier = self._dense.restored(total["earlier_counts"], _joined(total["earlier_sums"]))
            found = replace(found, earlier=earlier)
        columns = self.request.job.schema.groups
        rises = zip(columns, _joined(total["rises"]), total["measured"], strict=True)
        return replace(found, importance={c: float(s / rows) for c, s, rows in rises if rows > 0})

    def _trained(self, update: Update) -> Parts:
        assert isinstance(self.request, Train)
        if not self.request.instruction.train:
            return {}
        if update.rows > self.exchange.rows:
            raise FedtabError("the request gives the cohort fewer rows than this site has alone.")
        share = update.rows / self.exchange.rows
        sent = self.request.instruction.weights
        change = (sent if update.weights is None else update.weights).astype(np.float64) - sent
        parts = {
            "rows": np.array([update.rows]),
            "train_loss": self._split(np.array([update.train_loss * update.rows])),
            "change": np.rint(_in_range(change * _CHANGE_SCALE, _ROOM) * share),
        }
        if update.second_moment is not None:
            moments = _in_range(update.second_moment.astype(np.float64), np.inf) * _MOMENT_SCALE
            # Rounded up, since Adam divides by them.
            parts["second_moment"] = np.ceil(moments.clip(0, _ROOM) * share)
        return parts

    def _importance(self, found: Assessment) -> Parts:
        columns, rows = self.request.job.schema.groups, found.test.rows if found.test else 0
        rises = np.array([found.importance.get(column, 0.0) * rows for column in columns])
        measured = np.array([rows if column in found.importance else 0 for column in columns])
        return {"measured": measured, "rises": self._split(rises)}

    def _breakdown(self, found: Assessment) -> Parts:
        assert isinstance(self.request, Finish)
        scores = found.subgroups or (None,) * self.request.breakdown.subgroup_count
        levels = [self._wide.flattened(one) for one in scores]
        parts = found.parts or Characteristics(*map(np.zeros, self._shapes))
        gains = np.ravel(astuple(found.gains)) if found.gains else np.zeros(2 * MEAN_SIZE)
        earlier_counts, earlier_sums = self._dense.flattened(found.earlier)
        return {
            "earlier_counts": earlier_counts,
            "earlier_sums": self._split(earlier_sums),
            "gains": self._split(gains),
            "subgroup_counts": np.ravel([counts for counts, _ in levels]),
            "subgroup_sums": self._split(np.ravel([sums for _, sums in levels])),
            "part_counts": parts.counts.ravel(),
            "part_sums": self._split(parts.sums.ravel()),
        }

    def _split(self, values: Array) -> Array:
        """Whole parts, then fractions. One word can't hold an outlier's loss and a small one."""
        whole, fraction = np.divmod(_in_range(values, _ROOM / len(self.exchange.cohort)), 1)
        return np.concatenate([whole, np.rint(fraction * _FRACTION_SCALE)])


class MaskedSum(Sum):
    """Of updates that the coordinator never sees one by one."""

    def __init__(self, terms: Terms, replies: Collection[Masked]) -> None:
        assert isinstance(terms.request, Train)
        self._sent, self._total = terms.request.instruction.weights, terms.added(replies)
        self.sites, self.by_site = terms.exchange.cohort, {}
        self.proposed = [reply.proposed for reply in replies if reply.proposed]
        self._tree_sums = terms.tree_sums(self._total)
        self.validation, self.train_loss = terms.scores(self._total), 0.0
        if terms.request.instruction.train:
            rows = int(self._total["rows"][0])
            if not 0 < rows <= terms.exchange.rows or (self._total["second_moment"] < 0).any():
                raise FedtabError(IMPOSSIBLE)
            self.train_loss = float(_joined(self._total["train_loss"])[0]) / rows
            self._shares = rows / terms.exchange.rows

    def mean(self, vector: Vector) -> Floats:
        if vector == "weights":
            mean = self._sent + self._total["change"] / (_CHANGE_SCALE * self._shares)
        else:
            mean = self._total["second_moment"] / (_MOMENT_SCALE * self._shares)
        return np.asarray(mean, np.float32)

    def added(self, part: Added) -> Array | None:
        return self._tree_sums.get(part)


IMPOSSIBLE = (
    "the sum of the sites' masked replies is impossible, and masks hide whose is wrong. "
    "Check that all run the same version of the app, or leave sites out with `sites`."
)


def _in_range(values: Array, limit: float) -> Array:
    if not (np.abs(values) < limit).all():
        raise FedtabError(
            "its weights or losses hold NaN, or numbers too large to mask: training diverged "
            "there. Set a lower learning-rate."
        )
    return values


def _joined(words: Array) -> Array:
    whole, fraction = np.split(words, 2)
    return np.asarray(whole + fraction / _FRACTION_SCALE)
