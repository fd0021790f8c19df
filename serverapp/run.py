"""One run, from the roll call to the exported model."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from fedtab.base.resources import MB
from fedtab.data.new_rows import RowReader
from fedtab.data.profile import Habits
from fedtab.data.schema import Schema
from fedtab.errors import FedtabError, named_sites, quote_some
from fedtab.networks.blend import Blend
from fedtab.networks.footprint import site_memory
from fedtab.privacy.terms import MaskedSum, Terms
from fedtab.protocol.messages import Describe, Finish, Job, TableConfig, Train
from fedtab.protocol.plan import Plan, describe
from fedtab.protocol.rounds import Chosen, Instruction
from fedtab.protocol.sums import ClearSum, Sum
from fedtab.scoring.thresholds import at_threshold
from fedtab.tasks import task_of
from fedtab.tasks.explanations import effects
from fedtab.tasks.task import Task
from fedtab.training import learning
from fedtab.training.config import require_fit_strategy
from fedtab.training.planning import make_plan
from serverapp.events import Events, Note, RoundScored, Warned
from serverapp.model import Scorer, own_scorer, require_same_code, source_digest, strategy_digest
from serverapp.record import Masking, Record, Round
from serverapp.schema.agreement import agree
from serverapp.schema.breakdown import breakdown
from serverapp.schema.class_weights import weighted
from serverapp.schema.coding import with_zeros_restored
from serverapp.sites import Sites, handshake, outside
from serverapp.sites.cohorts import Cohorts, MaskedStep
from serverapp.sites.quorum import Quorum, drops_out, roll_call
from serverapp.sites.validation import validate_total

_NO_TREES = (
    "no tree did better than none, or the sites have too few people for leaves of min-count. The "
    'model gives every row the same answer. Try model="auto".'
)


class Run:
    """Each step leaves what it learns in `record`, which is the checkpoint."""

    def __init__(
        self,
        sites: Sites,
        record: Record,
        emit: Events,
        server_data: Path | None,
        checkpoint: Callable[[Record], None] = lambda record: None,
    ):
        """`checkpoint` is called before each round's exchange, and before each masked one."""
        self._checkpoint: Callable[[], None] = lambda: checkpoint(self.stamped())
        self.sites, self.record, self.emit, self.server_data = sites, record, emit, server_data
        self._quorum, self._began = Quorum(sites, record, emit), time.monotonic()

    def start(self) -> None:
        """Roll call, profiles and schema, then the untrained model."""
        record, config = self.record, self.record.config
        require_fit_strategy(config)
        if record.expected:  # A wrong name is refused before any wait.
            outside.without_holdout(record.expected, config)
        came = self._roll_call(record.expected)
        record.expected = record.expected or tuple(came)
        present = [s for s in outside.without_holdout(record.expected, config) if s in came]
        held_out = [site for site in came if site not in present]
        table = self._table()
        need = max(1, (config.min_sites or len(came)) - len(held_out))
        try:
            if config.secure_aggregation:
                record.masking = Masking(())
                present = self._shake_hands(record.masking, present, need)
            request = Describe(table, config.intent)
            profiles = self._quorum.gather(dict.fromkeys(present, request), need, 0)
            record.profiles = with_zeros_restored(profiles)
            if masking := record.masking:
                masking.handshake = tuple(one for one in masking.handshake if one.name in profiles)
                handshake.introduce(masking.handshake, self.emit)
            self._require_possible_quorum()
            schema, notes = self._agree(table)
            record.breakdown = breakdown(record.profiles, schema, table)
            schema = weighted(schema, config.class_weights)
        except FedtabError as error:
            lines = map(record.study.located, str(error).split("\n"))
            raise FedtabError("\n".join(lines)) from error
        record.habits = Habits.of(record.profiles.values())
        rows = {site: profile.train_rows for site, profile in record.profiles.items()}
        plan = self._plan(schema)
        self.emit(Note(f"Sites: {quote_some(rows, 8)}, with {sum(rows.values()):,} training rows"))
        if record.study.text:
            drawn = ", drafted from the sites' rows" if record.study.drawn_from_rows else ""
            self.emit(Note(f"Study: {record.study.digest[:12]}{drawn}"))
        for note in notes:
            self.emit(note)
        most = max(site_memory(record.profiles, schema, plan).values())
        self.emit(Note(f"Memory: about {most // MB:,} MB at the largest site"))
        self._take_on(Job(table, schema, plan))
        if held_out:
            self.emit(Note(f"Held out, to test on all their rows: {quote_some(held_out, 8)}"))
            need = 0 if config.min_sites else len(held_out)
            outside.probe(self._quorum, self._finish_with(outside.NO_MODEL), held_out, need)

    def rejoin(self) -> None:
        """In place of `start`: make sure that the sites and the model are those of the record."""
        record, job = self.record, self.job
        wanted = self._plan(job.schema)
        plan = replace(job.plan, rounds=wanted.rounds, patience=wanted.patience)
        record.job = replace(job, plan=plan)
        record.breakdown = breakdown(record.profiles, job.schema, job.table)
        require_same_code(record)
        self._require_possible_quorum()
        present = self._roll_call(tuple(record.profiles))
        request = Describe(job.table, job.intent(masked=bool(record.masking)))
        now = self._quorum.gather(dict.fromkeys(present, request), len(present), 0)
        if changed := [site for site in now if now[site].recall != record.profiles[site].recall]:
            raise FedtabError(
                f"{named_sites(changed)}: its record of the earlier model's rows has changed, and "
                "so has its split. Put its folder state/kept back, or start a new run."
            )
        if masking := record.masking:
            self._shake_hands(masking, present, len(present))
            handshake.introduce(masking.handshake, self.emit)
            masking.results = {}
        record.assessments, record.server_scores = {}, None
        self.emit(Note(f"Resuming after round {self._learning.round}"))

    def train(self) -> None:
        record, plan, began = self.record, self.job.plan, 0.0
        self._server_scores  # noqa: B018 (A fault in its rows shows before any site trains.)
        self.emit(Note(f"Training: {describe(plan)}"))

        def exchange(orders: dict[str, Instruction]) -> Sum:
            nonlocal began
            began = time.monotonic()
            return self._exchange(orders)

        for now, total in learning.rounds(self._learning, plan, record.profiles, exchange):
            if now.round > self._learning.round:
                done = Round(now.round, time.monotonic() - began, total.sites, total.train_loss)
                record.advance(now, [*record.rounds, done])
            elif now.observed > self._learning.observed:
                self._note_scores(now, total)

    def finish(self, model: Path) -> None:
        """Score the best round once on the sites' test rows, and export it."""
        record, last = self.record, self._learning.round
        chosen = learning.chosen(self._learning)
        if not (self.job.plan.network or chosen.forest):
            self.emit(Warned(_NO_TREES))
        alone = ", and against a model of each site's own" if record.config.compare_local else ""
        self.emit(Note(f"Testing the model of round {chosen.round} at the sites{alone}"))
        request = self._test_request(chosen)
        if record.masking:
            self._finish_masked(record.masking, request, last)
        else:
            requests = dict.fromkeys(record.profiles, request)
            record.assessments = self._quorum.gather(requests, self._needed, last)
        outside.score(self._quorum, self._finish_with(chosen), record.config.holdout_sites)
        self._export(chosen, model)

    def close(self) -> None:
        """For a run that won't go on from this handshake."""
        if self.record.masking:
            handshake.close(self.sites, self.record.masking.handshake)

    def stamped(self) -> Record:
        """The record, with the time brought up to date."""
        now = time.monotonic()
        self.record.seconds += now - self._began
        self._began = now
        return self.record

    def _table(self) -> TableConfig:
        return self.record.config.table_under(self.record.study)

    def _agree(self, table: TableConfig) -> tuple[Schema, list[Note]]:
        return agree(self.record.profiles, table, self.server_data)

    def _plan(self, schema: Schema) -> Plan:
        profiles = self.record.profiles
        rows = {site: profile.train_rows for site, profile in profiles.items()}
        least = max(profile.min_batch for profile in profiles.values())
        return make_plan(self.record.config, schema, rows, least)

    def _test_request(self, chosen: Chosen) -> Finish:
        return self._finish_with(chosen)

    def _finish_with(self, chosen: Chosen) -> Finish:
        record = self.record
        reading = record.study.text, record.habits
        return Finish(self.job, chosen, record.config.compare_local, *reading, record.breakdown)

    def _export(self, chosen: Chosen, model: Path) -> None:
        record, blend = self.record, Blend(self.job)
        record.server_scores = self._server_scores(chosen)
        predict = partial(blend.predict, chosen)
        record.effects = effects(self._task, predict, record.measured_columns)
        blend.save(chosen, model)

    def _take_on(self, job: Job) -> None:
        self.record.job = job
        self.record.learning = learning.start(job.plan, *Blend(job).initial_weights(), self._task)
        self.record.model_digest = source_digest(job.plan.model)
        self.record.strategy_digest = strategy_digest(job)

    def _roll_call(self, expected: tuple[str, ...]) -> list[str]:
        config = self.record.config
        if expected and (config.min_sites or 0) > len(expected):
            raise FedtabError(f"min-sites is {config.min_sites}, but there are {len(expected)}.")
        try:
            return roll_call(self.sites, self.emit, expected, config.min_sites, config.wait_timeout)
        finally:
            for site in sorted(set(expected) - set(self.sites.available())):
                self._quorum.note_failure(site, 0, "it didn't come online for the roll call")

    def _shake_hands(self, masking: Masking, sites: Collection[str], need: int) -> list[str]:
        masking.handshake = handshake.shake_hands(self._quorum, sites, need, masking.handshake)
        handshake.require_cohort(masking.handshake)
        return [one.name for one in masking.handshake]

    def _finish_masked(self, masking: Masking, request: Finish, last: int) -> None:
        total, masking.results = self._cohorts.test(request, self._needed, last)
        if total or masking.tested_round != request.chosen.round:
            masking.total = total
        masking.tested_round = request.chosen.round

    def _exchange(self, orders: dict[str, Instruction]) -> Sum:
        config, job, number = self.record.config, self.job, self._learning.round + 1
        distinct = {id(order): Train(job, order) for order in orders.values()}
        requests = {site: distinct[id(order)] for site, order in orders.items()}
        dropped = [s for s in orders if drops_out(config.site_dropout, config.seed, s, number)]
        shown = min(number, max(job.plan.rounds, number - 1))
        if not self.record.masking:
            self._checkpoint()
            return ClearSum(self._quorum.gather(requests, self._needed, shown, dropped))
        (request,), unscored = distinct.values(), self._learning.observed < self._learning.round
        step = MaskedStep(request, unscored, self.record)
        exchange, replies = self._cohorts.gather(step, self._needed, shown, dropped)
        total = MaskedSum(Terms(request, exchange), [replies[s] for s in exchange.cohort])
        rows = sum(profile.used_rows for profile in self.record.profiles.values())
        validate_total([total.validation], self._task, rows)
        return total

    def _note_scores(self, now: learning.Learning, total: Sum) -> None:
        record, metrics, updates = self.record, self._task.metrics, total.by_site.items()
        own = self._server_scores(learning.scored(now))
        last = replace(
            record.rounds[-1],
            metrics=metrics(total.validation) if total.validation else {},
            site_metrics={site: metrics(u.validation) for site, u in updates if u.validation},
            server_metrics=metrics(own) if own else {},
        )
        if record.masking and total.validation and now.best and now.best.round == now.round:
            threshold, _ = self.job.plan.threshold.applied(total.validation)
            record.masking.validation = at_threshold(total.validation, threshold)
        record.advance(now, [*record.rounds[:-1], last])
        counts = last.number, self.job.plan.rounds, len(last.sites), len(record.profiles)
        figures = last.seconds, last.metrics, last.server_metrics
        self.emit(RoundScored(*counts, *figures, self._task.logged, last.train_loss))

    def _require_possible_quorum(self) -> None:
        if self._needed > (sites := len(self.record.members)):
            raise FedtabError(f"quorum is {self._needed}, but only {sites} sites take part.")

    @cached_property
    def _server_scores(self) -> Scorer:
        reader = RowReader(self.job.schema, self.record.study, self.record.habits)
        return own_scorer(self.job, self.server_data, reader, self.emit)

    @cached_property
    def _cohorts(self) -> Cohorts:
        assert self.record.masking is not None
        return Cohorts(self._quorum, self.record.masking, self._checkpoint)

    @property
    def _task(self) -> Task:
        return task_of(self.job.schema)

    @property
    def _needed(self) -> int:
        return self.record.config.quorum or len(self.record.members) // 2 + 1

    @property
    def job(self) -> Job:
        assert self.record.job is not None
        return self.record.job

    @property
    def _learning(self) -> learning.Learning:
        assert self.record.learning is not None
        return self.record.learning
