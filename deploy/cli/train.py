"""`fedtab run`, `demo` and `report`."""

import enum
import json
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

from deploy.cli.options import Config, StudyFile, overrides, study_file
from deploy.cli.progress import display, is_for_python, say, tell
from deploy.config.bundle import app_to_submit
from deploy.config.lab_folder import Lab
from deploy.flower.connections import Connection, read_connection
from deploy.runs import local
from deploy.runs.submit import submit, usual_study
from deploy.services import capacity
from fedtab.base.extras import require_extra
from fedtab.errors import FedtabError, UsageError
from fedtab.tables.layout import mapping_beside, site_files, strays
from fedtab.tables.mapping import read_mapping
from serverapp.events import Events, Note

Out = Annotated[Path | None, typer.Option(help="The run's folder. By default runs/<run-id>.")]


class Demo(enum.StrEnum):
    digits = "digits"
    fraud = "fraud"


def run(
    data: Annotated[Path | None, typer.Argument(help="A folder with client_data/.")] = None,
    on: Annotated[str | None, typer.Option(help="Train on this running deployment.")] = None,
    out: Out = None,
    config: Config = None,
    resume: Annotated[Path | None, typer.Option(help="Go on with the run in this folder.")] = None,
    simulate: Annotated[bool, typer.Option("--simulate", help="Simulate the sites.")] = False,
    study: StudyFile = None,
    init_from: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Start from this run's model and settings.")
    ] = None,
) -> None:
    from deploy.runs.destination import Destination
    from fedtab.training.design import load_study

    if (data is None) == (on is None) or (simulate and data is None):
        raise UsageError("give either a data folder, or --on and the name of a connection.")
    values = overrides(config)
    destination = Destination.of(values, out, resume, init_from)
    tables = list(site_files(data).values()) if data else []
    if data:
        inspect_folder(data, try_queries=not destination.has_trained)
    usual = data / "study.toml" if data else usual_study(str(on))
    path = study_file(study, values, None if destination.has_trained else usual)
    declared = load_study(path)
    if path:
        destination.require_study(declared)
    settings = destination.config(values, declared)
    if settings.evaluate:
        raise UsageError("to score a finished model, use `fedtab evaluate RUN --on CONNECTION`.")
    if data:
        from serverapp.sites.outside import without_holdout
        from serverapp.tracking import require_trackers

        without_holdout(site_files(data), settings)
        require_trackers(settings.track)
    # A resumed run may have its own study, and a lab on another host has one.
    if settings.is_private and (path or (data and not destination.resumed)):
        from deploy.runs.rehearsal import rehearse_here

        say("warning", rehearse_here(site_files(data) if data else {}, settings, declared)[1])
    app = app_to_submit(settings.own_code, declared.text)
    simulated = (len(tables), capacity.simulation_workers(tables)) if simulate else None
    again = ["fedtab", "run", *([str(data)] if data else ["--on", str(on)])]
    try:
        with (
            display() as show,
            _started(data, simulate, show)
            if data
            else nullcontext(read_connection(str(on))) as link,
            destination.through(link, show) as (where, show_and_note),
        ):
            submit(link, app, values | where, show_and_note, simulated)
    except (FedtabError, KeyboardInterrupt) as error:
        if destination.can_resume():
            again += [*(["--simulate"] if simulate else []), "--resume", str(destination.folder)]
            how = (
                f"add resume={str(destination.folder)!r}" if is_for_python() else shlex.join(again)
            )
            error.add_note(f"To go on from the last finished round: {how}")
        raise
    if folder := destination.folder:  # An older checkout's app names it only in its text.
        tell(f"Report: {folder}/report.html")
        tell(f"Tables and figures for a paper: {folder}/paper")
        tell(f"To predict: fedtab predict {shlex.quote(str(folder))} FILE")


def demo(
    name: Annotated[Demo, typer.Argument()] = Demo.digits, out: Out = None, config: Config = None
) -> None:
    run(demo_folder(name), out=out, config=config)


def demo_folder(name: Demo = Demo.digits) -> Path:
    """An existing folder is used as it is."""
    from deploy.runs import demo_data

    folder = Path("data", name)
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            write = demo_data.write_fraud if name == Demo.fraud else demo_data.write_digits
            write(Path(scratch, name))
            Path(scratch, name).rename(folder)
    tell(f"Demo data: {folder}")
    return folder


def inspect_folder(data: Path, try_queries: bool = True) -> None:
    """Find a faulty mapping before anything is started, and tell of files that won't be used."""
    for table in site_files(data).values():
        if (mapping := read_mapping(mapping_beside(table))).database and try_queries:
            from fedtab.tables.database import fetch

            fetch(mapping, table, is_trial=True)
    say("warning", strays(data))


def report(run: Annotated[Path, typer.Argument(help="A run's folder.")]) -> None:
    from serverapp.storage.folder import RunFolder
    from serverapp.summary import summarise

    folder = RunFolder(run)
    if not folder.checkpoints.exist() and (run / "summary.json").exists():
        try:
            print(folder.write_report(json.loads((run / "summary.json").read_bytes())))
        except (ValueError, KeyError, TypeError) as error:
            raise FedtabError(f"{run} has no checkpoint, and no whole summary.json.") from error
        return
    record = folder.checkpoints.load()
    if folder.is_in_use():
        print(folder.write_report(summarise(record)))
    else:
        folder.write_results(record)
        print(run / "report.html")


@contextmanager
def _started(data: Path, simulate: bool, show: Events) -> Iterator[Connection]:
    """A deployment for one run. Its logs are kept if the run fails."""
    if simulate:
        require_extra("simulation", "--simulate", "ray")
    with tempfile.TemporaryDirectory(prefix="fedtab-", ignore_cleanup_errors=True) as scratch:
        lab = Lab(Path(scratch))
        what = "a simulation" if simulate else "a SuperLink and the sites, with TLS"
        show(Note(f"Starting {what}"))
        connection = local.start(lab, local.launch_for(data, simulation=simulate), temporary=True)
        try:
            yield connection
            with suppress(OSError):
                if kept := local.keep_reports(lab):
                    show(Note(f"The sites' own reports are in {kept}"))
        except FedtabError as error:
            with suppress(OSError, FedtabError):
                error.add_note(
                    f"The logs of the coordinator and the sites are in {local.keep_logs(lab)}"
                )
            raise
        finally:
            local.stop(lab)
