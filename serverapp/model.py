"""The run's model at the coordinator: its scores on the coordinator's own rows, and its code."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from fedtab.base.own_code import source_of
from fedtab.data.new_rows import RowReader
from fedtab.errors import FedtabError, quote
from fedtab.networks.blend import Blend
from fedtab.protocol.messages import Job
from fedtab.protocol.rounds import Chosen
from fedtab.scoring.scores import Scores
from fedtab.strategies import strategy_of
from fedtab.tables.layout import validation_file
from fedtab.tasks import task_of
from fedtab.tasks.labelled import labelled_rows
from fedtab.tasks.task import Scoring
from serverapp.events import Events, Note, Warned
from serverapp.record import Record

Scorer = Callable[[Chosen], Scores | None]


def own_scorer(job: Job, folder: Path | None, reader: RowReader, emit: Events) -> Scorer:
    """It gives None if the coordinator has no rows."""
    path = validation_file(folder) if folder else None
    if path is None:
        return lambda model: None
    rows, task = labelled_rows(path, reader), task_of(job.schema)
    if rows.left_out:
        emit(Warned(f"{rows.left_out:,} rows of {quote(path.name)} have no known label"))
    emit(Note(f"The coordinator scores each round on its own {len(rows):,} rows"))
    predict = Blend(job).on(rows.x)
    return lambda model: task.score(rows.y, predict(model), Scoring(model.threshold))


def source_digest(name: str) -> str:
    return hashlib.sha256(source_of(name).encode()).hexdigest()


def strategy_digest(job: Job) -> str:
    """Empty unless the strategy is a user's own."""
    strategy_of(job.plan)
    return source_digest(job.plan.strategy) if ":" in job.plan.strategy else ""


def require_same_code(record: Record) -> None:
    assert record.job is not None and record.learning is not None
    job, (weights, _) = record.job, Blend(record.job).initial_weights()
    is_same = source_digest(job.plan.model) == record.model_digest
    if not is_same or weights.size != record.learning.state.weights.size:
        raise FedtabError("the model's code has changed since the run began. Start a new run.")
    if strategy_digest(job) != record.strategy_digest:
        raise FedtabError("the strategy's code has changed since the run began. Start a new run.")
