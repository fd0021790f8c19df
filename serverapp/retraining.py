"""A run with `init-from`: how its start and its test differ from those of a new model."""

from collections.abc import Iterator
from dataclasses import replace

from fedtab.data.profile import Profile
from fedtab.data.schema import Schema
from fedtab.errors import UsageError, counted, named_sites, quote
from fedtab.networks.warm_start import carried_forest, carried_weights
from fedtab.privacy.masks import scores_digest
from fedtab.protocol.messages import Earlier, Finish, Job, TableConfig
from fedtab.protocol.plan import Plan
from fedtab.protocol.rounds import Chosen
from fedtab.report import retraining as wording
from fedtab.training import boosting, learning
from serverapp.events import Note, Warned
from serverapp.record import Record, Retraining
from serverapp.run import Run
from serverapp.schema.drift import drifted
from serverapp.schema.growth import grown, require_columns
from serverapp.summary import retraining as summary
from serverapp.summary.splits import split_id


class Retrain(Run):
    earlier: Record
    """Only `start` needs it. The run's own record keeps what a resume does."""

    def start(self) -> None:
        earlier, config = self.earlier, self.record.config
        assert earlier.job is not None and earlier.learning is not None
        lineage = dict(earlier.retraining.lineage if earlier.retraining else {})
        lineage[earlier.run_id] = earlier.members
        if seen := {site for sites in lineage.values() for site in sites} & {*config.holdout_sites}:
            raise UsageError(
                f"holdout-sites names {named_sites(sorted(seen))}, whose rows trained the earlier "
                "model. Hold out another site, or train a new model without init-from."
            )
        plan = replace(earlier.job.plan, strategy="fedavg", strategy_options="")
        model = Earlier(earlier.job.schema, plan, learning.chosen(earlier.learning))
        self.record.retraining = Retraining(earlier.run_id, model, lineage)
        super().start()

    def _table(self) -> TableConfig:
        return replace(super()._table(), earlier_runs=tuple(self._retraining.lineage))

    def _agree(self, table: TableConfig) -> tuple[Schema, list[Note]]:
        """The task is not guessed anew, though a binary one may gain classes."""
        record, found = self.record, self._retraining
        old = found.model.schema
        require_columns(old, record.profiles)
        if table.task not in (None, old.task, "multiclass" if old.classes else None):
            raise UsageError(f"the earlier model's task is {old.task}. Leave task out.")
        task = table.task or ("multiclass" if old.classes else old.task)
        fresh, notes = super()._agree(replace(table, task=task))
        schema, found.novelties = grown(old, fresh, "model" not in record.config.own_code)
        found.drift = drifted(old, self.earlier.profiles, record.profiles)
        found.warnings = list(self._audit_rows())
        kept = tuple(f"Column {quote(name)} is left out" for name in schema.groups)
        notes = [note for note in notes if not note.text.startswith(kept)]
        told = wording.changes(summary.summarise(record) or {})
        return schema, [*notes, *map(Note, told), *map(Warned, found.warnings)]

    def _plan(self, schema: Schema) -> Plan:
        old = self._retraining.model.plan
        return replace(super()._plan(schema), hidden_layers=old.hidden_layers, bins=old.bins)

    def _take_on(self, job: Job) -> None:
        super()._take_on(job)
        if self.record.model_digest != self.earlier.model_digest:
            raise UsageError(
                "the model's code has changed since the earlier run. Put it back, or train a new "
                "model without init-from."
            )
        now, model = self._learning, self._retraining.model
        now = replace(now, state=replace(now.state, weights=carried_weights(model, job)))
        if now.boosting and (forest := carried_forest(model, job.schema)):
            now = replace(
                now, boosting=boosting.warm(now.boosting, forest, model.chosen.tree_share)
            )
        self.record.learning = now

    def _test_request(self, chosen: Chosen) -> Finish:
        """Under masks, a second cohort's scores of the same model would give a site's away."""
        request = replace(super()._test_request(chosen), earlier=self._retraining.model)
        before = (
            self.record.masking.scored.get(Finish.message_type) if self.record.masking else None
        )
        is_first = before is None or before[0] == scores_digest(request)
        return request if is_first else replace(request, earlier=None)

    def _audit_rows(self) -> Iterator[str]:
        """Warn wherever a row that trained an earlier model could be a test row now."""
        record, earlier, found = self.record, self.earlier, self._retraining
        unsure = []
        for site, profile in record.profiles.items():
            recall, before = profile.recall, split_id(earlier, site)
            assert recall is not None
            is_unchanged = not recall.seen and split_id(record, site, fresh=True) == before
            is_unchanged = is_unchanged and _same_statistics(profile, earlier.profiles[site])
            if before and (recall.same_test or is_unchanged):
                found.test_rows[site] = before
            if is_unchanged:  # This run's hashes can stand for those that the earlier one lacks.
                found.lineage[earlier.run_id] = tuple(
                    other for other in found.lineage[earlier.run_id] if other != site
                )
            if any(site in found.lineage.get(run, ()) for run in recall.forgotten):
                unsure.append(site)
            elif recall.lost and recall.new:
                yield (
                    f"site {quote(site)} no longer has {counted(recall.lost, 'row')} that the "
                    "earlier model has seen. If they were edited, and not removed, some are test "
                    "rows now, and flatter both models."
                )
        if unsure:
            yield (
                f"{named_sites(unsure)}: there is no record of which rows trained the earlier "
                "model, so some may be test rows now, and flatter both models. To be sure, mark "
                "new rows for the test with a Split column, or use test-from."
            )
        gone = [site for site in earlier.members if site not in record.profiles]
        if gone and (joined := [site for site in record.profiles if site not in earlier.members]):
            yield (
                f"the rows of {named_sites(joined)} are taken as new. If any have come from "
                f"{named_sites(gone)}, they may be test rows now, and flatter both models."
            )

    @property
    def _retraining(self) -> Retraining:
        assert self.record.retraining is not None
        return self.record.retraining


def _same_statistics(now: Profile, then: Profile) -> bool:
    """Another version of fedtab may have split the same file in another way."""
    old, new = (
        {c.name: (c.counts, c.numbers and c.numbers.mean) for c in one.columns}
        for one in (then, now)
    )
    return all(old[name] == new[name] for name in old.keys() & new.keys())
