"""The steps of a run under epsilon: a count, histograms, noisy gradients and noisy scores."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from fedtab.base.arrays import Floats
from fedtab.data.new_rows import RowReader
from fedtab.data.profile import Habits
from fedtab.data.schema import Schema
from fedtab.errors import FedtabError, counted, quote_some
from fedtab.networks.blend import Blend
from fedtab.networks.learner import learner_for
from fedtab.privacy import calibration
from fedtab.privacy.declared import declared_schema
from fedtab.privacy.scores import NOISY_SCORES
from fedtab.privacy.statistics import gradient_sensitivity, tally_sensitivity
from fedtab.protocol.messages import Job
from fedtab.protocol.plan import describe
from fedtab.protocol.private import Deliver, Gradient, Ruler, Scorecard, Spending
from fedtab.protocol.rounds import Chosen
from fedtab.tables.layout import validation_file
from fedtab.tasks.labelled import labelled_rows
from fedtab.training import learning
from fedtab.training.planning import threshold_rule
from fedtab.training.private import CLIP, stepped
from serverapp.events import Note, RoundScored
from serverapp.model import require_same_code
from serverapp.private.purchases import BudgetSpent, Order, Purchases, Total
from serverapp.private.schema import noisy_schema, unreadable
from serverapp.record import Round
from serverapp.run import Run
from serverapp.sites.quorum import drops_out

_TRAINING_TO_TEST = 9


class PrivateRun(Run):
    def start(self) -> None:
        """It goes on from whatever the record has paid for."""
        record, config = self.record, self.record.config
        purchases = self._purchases
        record.habits = Habits()
        if record.job:
            require_same_code(record)
        else:
            self._rehearse()
        present = self._roll_call(record.members or record.expected)
        record.expected = record.expected or tuple(present)
        whole, need = purchases.budget.whole, config.min_sites or len(present)
        purchases.shake_hands(present, need, Spending(whole, whole))
        self._require_possible_quorum()
        unit = "person" if config.group_column else "row"
        self.emit(
            Note(f"Privacy: epsilon {config.epsilon:g}, delta {config.delta:g}, for each {unit}")
        )
        self.emit(Note(f"Study: {record.study.digest[:12]}"))
        if record.study.drawn_from_rows:
            purchases.warn(
                "the study was drafted from rows, and epsilon doesn't cover it. Once its bounds "
                "and categories rest on public knowledge, remove drawn-from-rows from it."
            )
        purchases.count(self._needed)
        budget = purchases.budget
        rows = f"about {budget.rows:,.0f} training {'people' if config.group_column else 'rows'}"
        self.emit(Note(f"Sites: {quote_some(record.members, 8)}, with {rows}"))
        if record.job:
            self.emit(Note(f"Resuming after round {self._learning.round}"))
            return
        total = purchases.profile(self._needed)
        found = self._declared, budget.grid(), total.values, total.noise
        for warning in unreadable(*found):
            purchases.warn(warning)
        self._take_on(Job(purchases.table, noisy_schema(*found, budget.bins), budget.plan()))

    rejoin = start

    def train(self) -> None:
        plan = self.job.plan
        self.emit(Note(f"Training: {describe(plan)}"))
        try:
            while self._learning.round < plan.rounds and not self._purchases.privacy.chosen:
                self._round()
        except BudgetSpent:
            if not self._learning.round:
                raise
            lost = counted(plan.rounds - self._learning.round, "round")
            self._purchases.warn(f"retries took the budget of the last {lost}, so it ends here.")

    def finish(self, model: Path) -> None:
        record, privacy = self.record, self._purchases.privacy
        chosen = privacy.chosen or self._choose()
        if not privacy.estimates:
            self.emit(Note("Testing the model at the sites"))
            with suppress(BudgetSpent):
                total = self._scorecard("test", chosen.weights, privacy.ruler)
                scores = NOISY_SCORES[self.job.schema.task](
                    self.job.schema, privacy.ruler, chosen.threshold
                )
                privacy.estimates = scores.estimates(total.values, total.noise)
        self._checkpoint()
        delivery = Deliver(self._finish_with(chosen))
        self._quorum.collect(dict.fromkeys(record.members, delivery), 0, chosen.round)
        self._export(chosen, model)

    def close(self) -> None:
        """A lost test can be asked for again, and for free, as long as the secrets last."""
        if not (self.record.privacy and self.record.privacy.is_test_lost):
            super().close()

    def _rehearse(self) -> None:
        """Fail on the model or on the coordinator's own rows while nothing is spent."""
        budget = self._purchases.budget
        plan = budget.plan()
        threshold_rule(self.record.config, self._declared)
        self._gradient_order(np.zeros(1, np.float32), 1, plan.rounds).sigma  # noqa: B018
        if ":" in plan.model:
            learner_for(plan, self._declared).per_row  # noqa: B018
        if self.server_data and (path := validation_file(self.server_data)):
            labelled_rows(path, RowReader(self._declared, self.record.study, Habits()))
        if self.server_data and (self.server_data / "mean.npy").exists():
            self.emit(Note("Under epsilon, mean.npy and std.npy are not used"))

    def _round(self) -> None:
        record, config, before = self.record, self.record.config, self._learning
        began, number, weights = time.monotonic(), before.round + 1, before.state.weights
        order = self._gradient_order(weights, before.state.trainable_size, self.job.plan.rounds)
        dropped = [
            s for s in record.members if drops_out(config.site_dropout, config.seed, s, number)
        ]
        total = self._purchases.buy(order, self._needed, number, dropped)
        gradient = (total.values * CLIP / max(1.0, self._purchases.budget.rows)).astype(np.float32)
        if ":" in config.model:
            gradient += Blend(self.job).learner.per_row.penalty_gradient(weights)
        with np.errstate(all="ignore"):
            now = stepped(before, self.job.plan, gradient)
        if not np.isfinite(now.state.weights).all():
            raise FedtabError(f"training diverged in round {number}. Set a lower learning-rate.")
        own = self._server_scores(learning.scored(now))
        figures = self._task.metrics(own) if own else {}
        done = Round(number, time.monotonic() - began, total.sites, None, server_metrics=figures)
        record.advance(now, [*record.rounds, done])
        counts = number, self.job.plan.rounds, len(total.sites), len(record.members)
        self.emit(RoundScored(*counts, done.seconds, {}, figures, self._task.logged))

    def _gradient_order(self, weights: Floats, size: int, rounds: int) -> Order:
        budget = self._purchases.budget
        return Order(
            "training",
            lambda noise: Gradient(self.job, weights, CLIP, noise),
            size,
            gradient_sensitivity(size),
            budget.training // rounds,
            kept_back=budget.calibration,
        )

    def _choose(self) -> Chosen:
        """The delivered weights, their threshold, and how finely the test can score them."""
        budget, last = self._purchases.budget, self._learning
        weights, threshold = learning.scored_weights(last), None
        # Noise in the squared error goes with the cap's square, so the cap may grow only slowly.
        ruler = Ruler(cap=float(np.clip(0.6 * (budget.signal / _TRAINING_TO_TEST) ** 0.25, 2, 8)))
        if budget.calibration:
            threshold, ruler = 0.5, Ruler((0.1, 0.25, 0.5, 0.75, 0.9))
            with suppress(BudgetSpent):
                total = self._scorecard("calibration", weights, calibration.BANDS)
                may_rescale = self.job.plan.calibrate
                test_noise = _TRAINING_TO_TEST * max(1.0, budget.rows) / budget.signal
                found = calibration.calibrated(total.values, total.noise, may_rescale, test_noise)
                threshold, ruler = found.threshold, found.ruler
                if may_rescale:
                    weights = Blend(self.job).learner.rescaled(weights, found.slope, found.shift)
        if fixed := self.record.config.threshold:
            threshold, ruler = fixed, replace(ruler, edges=tuple(sorted({*ruler.edges, fixed})))
        chosen = Chosen(last.round, weights, threshold)
        vars(self._purchases.privacy).update(chosen=chosen, ruler=ruler)
        return chosen

    def _scorecard(self, purpose: str, weights: Floats, ruler: Ruler) -> Total:
        budget, is_test = self._purchases.budget, purpose == "test"
        sizes = NOISY_SCORES[self.job.schema.task](self.job.schema, ruler).sizes
        query = partial(Scorecard, self.job, weights, ruler, is_test)
        cost = budget.whole if is_test else budget.calibration
        order = Order(purpose, query, sum(sizes), tally_sensitivity(len(sizes)), cost)
        return self._purchases.buy(order, self._needed, self._learning.round)

    @cached_property
    def _declared(self) -> Schema:
        return declared_schema(self.record.config.table_under(self.record.study))

    @cached_property
    def _purchases(self) -> Purchases:
        return Purchases(self._quorum, self._declared, self._checkpoint)
