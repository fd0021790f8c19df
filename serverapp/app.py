"""The ServerApp: opens a run folder, takes the run through its steps, and says how it ended."""

import logging
import os
import platform
import tomllib
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

import fedtab
from fedtab.base.files import expanded
from fedtab.base.settings import Value
from fedtab.data.schema import write_schema
from fedtab.data.study import FILE, Study, parse_study
from fedtab.errors import FedtabError
from fedtab.networks import isolate_keras
from fedtab.protocol.bundle import PROJECT_FILE, code_digest, read_folder
from fedtab.protocol.messages import Describe, Origin
from fedtab.report.wording import verdict
from fedtab.tasks import TASKS
from fedtab.training.config import RunConfig, config_values, parse_config
from fedtab.training.continuing import inherited_config, require_same_model, resumed_config
from fedtab.training.design import load_study, require_same_study, with_study, without_study
from serverapp.evaluation import evaluate, require_evaluable
from serverapp.events import Began, Ended, Events, Failed, Note, print_record, print_text
from serverapp.record import Record
from serverapp.schema.check import check
from serverapp.sites import Answer, Miss, Sites
from serverapp.sites.flower import FlowerSites
from serverapp.sites.handshake import propose_roster
from serverapp.sites.outside import without_holdout
from serverapp.sites.quorum import roll_call
from serverapp.storage.checkpoint import finished_run
from serverapp.storage.folder import RunFolder
from serverapp.tracking import Tracking, require_trackers

if TYPE_CHECKING:
    from serverapp.run import Run

isolate_keras(os.environ)  # For a stock SuperLink's process, so Keras is imported later.
app = ServerApp()
_APP_ROOT = Path(__file__).parent.parent


@app.main()
def main(grid: Grid, context: Context) -> None:
    project = tomllib.loads((_APP_ROOT / PROJECT_FILE).read_text("utf-8"))
    given = project["tool"].get("fedtab", {})
    emit = print_record if given.get("event-records") else print_text
    try:
        config = parse_config(context.run_config)
        sent = given.get("study")
        if given.get("propose-roster"):
            sites, expected = FlowerSites(grid, config.wait_timeout), _expected_sites(config)
            propose_roster(sites, roll_call(sites, emit, expected, None, config.wait_timeout), emit)
            return
        if config.evaluate:
            run = RunFolder(_located(config.evaluate)).checkpoints.load(emit)
            require_evaluable(run, list(grid.run.override_config))
            emit(evaluate(_sites(grid, config), run, _new_record(grid, config, run.study), emit))
            return
        if config.resume and not config.check_only:
            _resume(grid, config, sent, emit)
            return
        config, study = _completed(config, sent, grid.run.override_config)
        if config.check_only and config.is_private:
            from serverapp.private.check import check_privately

            emit(check_privately(_sites(grid, config), _new_record(grid, config, study), emit))
        elif config.check_only:
            _check(_sites(grid, config), config, study, emit)
        else:
            _begin(grid, config, study, emit)
    except FedtabError as error:
        emit(Failed(str(error)))
        logging.getLogger("flwr").disabled = True  # Or it would add a traceback.
        raise


def _sites(grid: Grid, config: RunConfig) -> Sites:
    """For a check or an evaluation."""
    return FlowerSites(grid, config.round_timeout, Origin(str(grid.run.run_id)))


def _completed(
    config: RunConfig, sent: str | None, given: Mapping[str, Value]
) -> tuple[RunConfig, Study]:
    """With what the study has, and the run that this one starts from."""
    study = _study(config, sent)
    if not config.init_from:
        return with_study(config, study, given), study
    earlier = finished_run(_located(config.init_from))
    values = {**given, "init-from": config.init_from}
    return inherited_config(earlier.config, earlier.study, study, values)


def _study(config: RunConfig, sent: str | None) -> Study:
    """The one that fedtab's command `sent` along, or the run config's, or the deployment's."""
    if sent is not None:
        return parse_study(sent, FILE, TASKS)
    if config.study:
        return load_study(_located(config.study))
    usual = Path(os.environ.get("FEDTAB_STUDY", ""))
    return load_study(usual if usual.is_file() else None)


def _begin(grid: Grid, config: RunConfig, study: Study, emit: Events) -> None:
    folder = RunFolder(_located(config.out) if config.out else _runs() / str(grid.run.run_id))
    record = _new_record(grid, config, study)
    with folder.claimed(new=True):
        _carry_out(_run(grid, record, emit, folder), folder)


def _resume(grid: Grid, config: RunConfig, sent: str | None, emit: Events) -> None:
    folder = RunFolder(_located(config.resume))
    folder.checkpoints.require()
    with folder.claimed(new=False):
        record = folder.checkpoints.load(emit)
        overrides = grid.run.override_config
        config = resumed_config(record.config, overrides, record.has_begun)
        study = record.study if sent is None and "study" not in overrides else _study(config, sent)
        if record.has_begun:
            require_same_study(record.study, study)
            run = _run(
                grid, replace(record, config=config, status="running", error=""), emit, folder
            )
            if record.rounds:
                run.rejoin()  # If this fails, the folder is as it was.
        else:
            config = with_study(without_study(config, record.study, overrides), study, overrides)
            if config.init_from:
                require_same_model(finished_run(_located(config.init_from)).config, config)
            run = _run(grid, _new_record(grid, config, study), emit, folder)
        _carry_out(run, folder)


def _carry_out(run: "Run", folder: RunFolder) -> None:
    """However the steps end, the folder gets a summary that tells it."""
    record = run.record
    run.emit(Began(str(folder.path)))
    try:
        if not record.rounds:
            folder.checkpoints.save(record)
            run.start()
        write_schema(run.job.schema, folder.path / "schema.json")
        run.train()
        run.finish(folder.path / "model.keras")
        record.status = "completed"
        folder.checkpoints.save(run.stamped())
        summary = folder.write_results(record)
    except BaseException as error:
        record.status, record.error = "failed", _reason(error, run.emit)
        with suppress(FedtabError):  # On a full disk, the first error is the one to tell.
            folder.checkpoints.save(run.stamped())
        with suppress(FedtabError):
            folder.write_results(record)
        run.emit(Ended(is_stopped=not isinstance(error, Exception)))
        if isinstance(error, FedtabError) and not record.has_begun:
            run.close()
        if isinstance(error, Exception):
            raise FedtabError(record.error) from error
        raise
    run.close()
    run.emit(Ended())
    for line in verdict(summary):
        run.emit(Note(line))


def _reason(error: BaseException, emit: Events) -> str:
    if isinstance(error, FedtabError):
        return str(error)
    if not isinstance(error, Exception):
        return "the run was stopped before its end."
    emit(Note("".join(traceback.format_exception(error))))
    return f"the coordinator raised {type(error).__name__}: {error}"


def _check(sites: Sites, config: RunConfig, study: Study, emit: Events) -> None:
    expected = _expected_sites(config)
    with suppress(FedtabError):  # Absent sites are among the findings.
        roll_call(sites, emit, expected, config.min_sites, min(config.wait_timeout, 10))
    request = Describe(config.table_under(study))
    results = sites.ask(
        dict.fromkeys(without_holdout(expected or sites.available(), config), request), 0
    )
    profiles = {site: r.value for site, r in results.items() if isinstance(r, Answer)}
    errors = {site: r.reason for site, r in results.items() if isinstance(r, Miss)}
    emit(check(profiles, errors, config, study, _server_data(config)))


def _run(grid: Grid, record: Record, emit: Events, folder: RunFolder) -> "Run":
    from serverapp.private.run import PrivateRun
    from serverapp.retraining import Retrain
    from serverapp.run import Run

    config = record.config
    kind = PrivateRun if config.is_private else Retrain if config.init_from else Run
    sites = FlowerSites(grid, config.round_timeout, Origin(record.run_id, may_resume=True))
    require_trackers(config.track)
    run = kind(sites, record, Tracking(record, emit), _server_data(config), folder.save_progress)
    if isinstance(run, Retrain) and not record.has_begun:
        run.earlier = finished_run(_located(config.init_from), emit)
    return run


def _server_data(config: RunConfig) -> Path | None:
    given = config.server_data or os.environ.get("FEDTAB_SERVER_DATA")
    if given and not _located(given).is_dir():
        raise FedtabError(f"the coordinator has no folder {_located(given)}. Correct server-data.")
    return _located(given) if given else None


def _runs() -> Path:
    return Path(os.environ.get("FEDTAB_RUNS", "runs")).absolute()


def _located(path: str) -> Path:
    """A relative path starts from the folder in which the deployment was started."""
    return _runs().parent / expanded(path)


def _new_record(grid: Grid, config: RunConfig, study: Study) -> Record:
    if config.secure_aggregation is None and os.environ.get("FEDTAB_SECURE_AGGREGATION"):
        config = parse_config(config_values(config) | {"secure-aggregation": True})
    libraries = ("flwr", "tensorflow", "keras", "numpy", "pandas")
    return Record(
        run_id=str(grid.run.run_id),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        config=config,
        versions={"fedtab": fedtab.__version__, "python": platform.python_version()}
        | {name: import_module(name).__version__ for name in libraries},
        code_digest=code_digest(read_folder(_APP_ROOT)),
        expected=_expected_sites(config),
        study=study,
    )


def _expected_sites(config: RunConfig) -> tuple[str, ...]:
    """Those in the run config, else those that the deployment admits, else whoever comes."""
    roster = os.environ.get("FEDTAB_ROSTER")
    admitted = [path.stem for path in Path(roster).glob("[!.]*.pub")] if roster else []
    return tuple(sorted({*config.sites, *config.holdout_sites} if config.sites else admitted))
