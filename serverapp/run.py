"""One run, from the roll call to the exported model."""

import hashlib
import inspect
import sys
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from fedtab.base import files
from fedtab.base.resources import MB
from fedtab.data.encoding import Rows, labelled_rows
from fedtab.data.schema import write_schema
from fedtab.errors import FedtabError, quote, quote_some
from fedtab.networks.learner import Learner, learner_for
from fedtab.protocol.assessment import Assessment, sound
from fedtab.protocol.messages import Describe, Finish, Job, Train
from fedtab.protocol.plan import describe, make_plan
from fedtab.protocol.rounds import Chosen, Floats, Update
from fedtab.scoring.scores import Scores, merge, metrics, plausible, score
from fedtab.tables.layout import validation_file
from fedtab.training import learning
from serverapp.events import round_line, say
from serverapp.record import Record, Round
from serverapp.schema.agreement import agree
from serverapp.schema.memory import site_memory
from serverapp.sites.quorum import Quorum, drops_out
from serverapp.sites.validation import fault as fault_in
from serverapp.storage.folder import RunFolder

_UNSOUND = "its scores hold NaN, or have impossible counts or shapes"


@dataclass
class Run:
    """Each step leaves what it learns in `record`, which is the checkpoint."""

    sites: Quorum
    record: Record
    folder: RunFolder
    server_data: Path | None
    _began: float = field(default_factory=time.monotonic)

    def start(self) -> None:
        """Roll call, profiles and schema, then the untrained model."""
        record, config = self.record, self.record.config
        present = self._roll_call(record.expected)
        record.expected = record.expected or tuple(present)
        request = Describe(config.table)
        need = config.min_sites or len(present)
        record.profiles = self.sites.gather(dict.fromkeys(present, request), need, 0)
        self._require_possible_quorum()

        schema, notes = agree(record.profiles, config.table, self.server_data)
        rows = {site: profile.train_rows for site, profile in record.profiles.items()}
        plan = make_plan(config, schema, rows)
        say(f"Sites: {quote_some(rows, 8)}, with {sum(rows.values()):,} training rows")
        for note in notes:
            say(note[0].upper() + note[1:])
        most = max(site_memory(record.profiles, schema, plan).values())
        say(f"Memory: about {most // MB:,} MB at the largest site")
        record.job = Job(config.table, schema, plan)
        weights = self._learner.initial_weights(config.seed)
        record.learning = learning.start(plan, weights, self._learner.trainable_size)
        record.model_digest = self._model_digest()

    def rejoin(self) -> None:
        """In place of `start`: make sure that the sites and the model are those of the record."""
        record, config, job = self.record, self.record.config, self._job
        rows = {site: profile.train_rows for site, profile in record.profiles.items()}
        wanted = make_plan(config, job.schema, rows)
        record.job = replace(
            job, plan=replace(job.plan, rounds=wanted.rounds, patience=wanted.patience)
        )
        size = self._learner.initial_weights(config.seed).size
        changed = self._model_digest() != record.model_digest
        if changed or size != learning.scored_weights(self._learning).size:
            raise FedtabError("the model's code has changed since the run began. Start a new run.")
        self._require_possible_quorum()
        present = self._roll_call(tuple(record.profiles))
        self.sites.gather(dict.fromkeys(present, Describe(job.table)), len(present), 0)
        record.assessments, record.server_scores = {}, None
        say(f"Resuming after round {self._learning.round}")

    def train(self) -> None:
        """Each exchange scores the latest round's model, and trains the next."""
        plan = self._job.plan
        if self._server_rows:
            say(f"The coordinator scores each round on its own {len(self._server_rows.y):,} rows")
        say(f"Training: {describe(plan)}")
        write_schema(self._job.schema, self.folder.path / "schema.json")
        while True:
            began = time.monotonic()
            self.folder.save_progress(self.stamped())
            updates = self._exchange()
            self._observe({site: update.validation for site, update in updates.items()})
            if learning.finished(self._learning, plan):
                return
            learned = learning.aggregate(self._learning, plan, updates)
            rows = sum(update.rows for update in updates.values())
            loss = sum(update.train_loss * update.rows for update in updates.values()) / rows
            done = Round(learned.round, time.monotonic() - began, tuple(updates), loss)
            self.record.advance(learned, [*self.record.rounds, done])

    def finish(self) -> None:
        """Score the best round once on the sites' test rows, and export it."""
        record, last = self.record, self._learning.round
        chosen = learning.chosen(self._learning, self._job.plan)
        alone = ", and against a model of each site's own" * record.config.compare_local
        say(f"Testing the model of round {chosen.round} at the sites{alone}")
        request = Finish(self._job, chosen, record.config.compare_local)

        def fault(site: str, assessment: Assessment) -> str | None:
            return None if sound(assessment, self._job.schema, self._rows_at(site)) else _UNSOUND

        requests = dict.fromkeys(record.profiles, request)
        record.assessments = self.sites.gather(requests, self._quorum, last, fault)
        record.server_scores = self._server_scores(chosen.weights, chosen)
        with files.replacing(self.folder.path / "model.keras") as partial:
            self._learner.save(chosen.weights, partial)

    def stamped(self) -> Record:
        """The record, with the time brought up to date."""
        now = time.monotonic()
        self.record.seconds += now - self._began
        self._began = now
        return self.record

    def _roll_call(self, expected: tuple[str, ...]) -> list[str]:
        config = self.record.config
        if expected and (config.min_sites or 0) > len(expected):
            raise FedtabError(f"min-sites is {config.min_sites}, but there are {len(expected)}.")
        try:
            present = self.sites.federation.roll_call(
                expected, config.min_sites, config.wait_timeout
            )
        finally:
            for site in sorted(set(expected) - set(self.sites.federation.available())):
                self.sites.note_failure(site, 0, "it didn't come online for the roll call")
        return present

    def _exchange(self) -> dict[str, Update]:
        config, job, number = self.record.config, self._job, self._learning.round + 1
        orders = learning.instructions(self._learning, job.plan, self.record.profiles)
        distinct = {id(order): Train(job, order) for order in orders.values()}
        requests = {site: distinct[id(order)] for site, order in orders.items()}
        dropped = [s for s in orders if drops_out(config.site_dropout, config.seed, s, number)]

        def fault(site: str, update: Update) -> str | None:
            rows, scores = self.record.profiles[site].train_rows, update.validation
            believable = scores is None or plausible(scores, job.schema, self._rows_at(site))
            return fault_in(update, orders[site], rows) or (None if believable else _UNSOUND)

        shown = min(number, max(job.plan.rounds, number - 1))
        return self.sites.gather(requests, self._quorum, shown, fault, dropped)

    def _observe(self, by_site: dict[str, Scores | None]) -> None:
        record, merged = self.record, merge(by_site.values())
        if not record.rounds or self._learning.observed >= self._learning.round:
            return
        own = self._server_scores(learning.scored_weights(self._learning))
        scored = replace(
            record.rounds[-1],
            metrics=metrics(merged) if merged else {},
            site_metrics={site: metrics(scores) for site, scores in by_site.items() if scores},
            server_metrics=metrics(own) if own else {},
        )
        observed = learning.observe(self._learning, self._job.plan, merged, by_site)
        record.advance(observed, [*record.rounds[:-1], scored])
        say(round_line(scored, self._job.plan.rounds, len(record.profiles)))

    def _rows_at(self, site: str) -> int:
        profile = self.record.profiles[site]
        return profile.train_rows + profile.validation_rows + profile.test_rows

    def _server_scores(self, weights: Floats, final: Chosen | None = None) -> Scores | None:
        if (rows := self._server_rows) is None:
            return None
        predicted = self._learner.predict(weights, rows.x)
        return score(self._job.schema, rows.y, predicted, None, final.threshold if final else None)

    def _require_possible_quorum(self) -> None:
        if self._quorum > (sites := len(self.record.profiles)):
            raise FedtabError(f"quorum is {self._quorum}, but only {sites} sites take part.")

    def _model_digest(self) -> str:
        name, colon, _ = self._job.plan.model.partition(":")
        source = inspect.getsource(sys.modules[name]) if colon else ""
        return hashlib.sha256(source.encode()).hexdigest()

    @cached_property
    def _server_rows(self) -> Rows | None:
        path = validation_file(self.server_data) if self.server_data else None
        if path is None:
            return None
        rows = labelled_rows(path, self._job.schema)
        if rows.left_out:
            say(f"warning: {rows.left_out:,} rows of {quote(path.name)} have no known label")
        return rows

    @cached_property
    def _learner(self) -> Learner:
        return learner_for(self._job.plan, self._job.schema)

    @property
    def _quorum(self) -> int:
        return self.record.config.quorum or len(self.record.profiles) // 2 + 1

    @property
    def _job(self) -> Job:
        assert self.record.job is not None
        return self.record.job

    @property
    def _learning(self) -> learning.Learning:
        assert self.record.learning is not None
        return self.record.learning
