"""Commands on tables: check and split."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from clientapp.data.table import SiteTable
from deploy.cli.findings import print_findings
from deploy.cli.options import (
    Config,
    File,
    Json,
    MappingFile,
    StudyFile,
    about_file,
    overrides,
    study_file,
)
from deploy.cli.progress import is_for_python, say
from deploy.runs.rehearsal import rehearse_here
from deploy.services.capacity import COORDINATOR_BYTES, SHARED_BYTES
from fedtab.base import files
from fedtab.base.resources import available_memory, require_memory
from fedtab.base.settings import Value
from fedtab.data.study import Study
from fedtab.errors import FedtabError, UsageError, quote
from fedtab.protocol.policy import Policy
from fedtab.tables.layout import site_files, strays
from fedtab.tables.reading import read
from fedtab.training.config import parse_config
from fedtab.training.design import load_study, with_study
from serverapp.events import Checked, print_record
from serverapp.schema.check import check as findings
from serverapp.sites.outside import without_holdout


def check(
    data: Annotated[
        Path | None, typer.Argument(help="A data folder, or one table.", show_default=False)
    ] = None,
    on: Annotated[
        str | None, typer.Option(metavar="CONNECTION", help="Ask a running deployment's sites.")
    ] = None,
    config: Config = None,
    as_json: Json = False,
    study: StudyFile = None,
    mapping: MappingFile = None,
    write_study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draft a study from what was found.")
    ] = None,
) -> None:
    values = overrides(config)
    if write_study and os.path.lexists(write_study):
        raise UsageError(f"{quote(write_study)} exists. Name a new file for the draft.")
    if write_study and on and values.get("epsilon", "none") != "none":
        raise UsageError("--write-study needs exact profiles, which epsilon doesn't allow.")
    if mapping and not (data and _is_table(data)):
        raise UsageError(
            "--mapping is for one table. A site's lies in its kit or beside its table."
        )
    if data is not None and on is None:
        declared = load_study(study_file(study, values, data / "study.toml"))
        checked = _check_here(data, values, declared, mapping, bool(write_study))
    elif on is not None and data is None:
        from deploy.runs.submit import check_on, usual_study

        declared = load_study(study_file(study, values, usual_study(on)))
        checked = check_on(on, values, declared.text)
    else:
        raise UsageError("give either a data folder or table, or --on CONNECTION.")
    findings = checked.findings
    if is_for_python():
        print_record(checked)
        return
    if as_json:
        print(json.dumps(findings, indent=2))
        say("warning", findings["warnings"])
        say("error", findings["problems"])
    else:
        print_findings(findings)
    if write_study and checked.draft:
        files.write(write_study, checked.draft)
        print(f"The draft is in {write_study}. Read it, and correct it.", file=sys.stderr)
    elif write_study:
        say(
            "error",
            ["no study was drafted. Mend the errors first; a draft keeps what a study declares."],
        )
    if not findings["ok"]:
        raise typer.Exit(1)


def split(
    file: File,
    out: Annotated[Path, typer.Option(metavar="DATA", help="The data folder to make.")],
    sites: Annotated[
        int | None, typer.Option(min=1, help="How many. With --by COLUMN, one per value if unset.")
    ] = None,
    by: Annotated[str, typer.Option(help="iid, label-skew, or a column's name.")] = "iid",
    config: Config = None,
) -> None:
    from deploy.runs.splitting import assign_sites, write_sites

    settings = parse_config(overrides(config)).table
    with about_file(file):
        table = read(file, expected=[settings.label, by])
        rows = assign_sites(table, sites, by, settings)
    say("warning", table.all_warnings())
    write_sites(table, rows, out)
    for site, chosen in rows.items():
        print(f"{site}: {len(chosen):,} rows", file=sys.stderr)
    options = [word for option in config or [] for word in ("-c", option)]
    print(f"Next: {shlex.join(['fedtab', 'check', str(out), *options])}", file=sys.stderr)


def _is_table(path: Path) -> bool:
    return path.is_file() or (path.suffix.lower() == ".parquet" and path.is_dir())


def _check_here(
    data: Path, values: dict[str, Value], study: Study, mapping: Path | None, is_drafting: bool
) -> Checked:
    """Do what the sites and the coordinator do before round 1, one file at a time."""
    config = with_study(parse_config(values), study, values)
    # One file's name is a path, which the result must not depend on.
    tables = {"table": data} if _is_table(data) else site_files(data)
    tables = {site: tables[site] for site in without_holdout(tables, config)}
    profiles, errors = {}, {}
    for site, path in tables.items():
        try:
            profiles[site] = SiteTable(path, Policy(), mapping).profile(config.table_under(study))
        except FedtabError as error:
            errors[site] = str(error)
        else:
            say("note", (f"site {quote(site)}: {text}" for text in profiles[site].remarks))
    checked = findings(profiles, errors, config, study, data / "server_data")
    found = checked.findings
    found["warnings"] += [] if _is_table(data) else strays(data)
    if config.is_private and not is_drafting:
        budget, warnings = rehearse_here(tables, config, study, mapping)
        found["warnings"] += filter(None, [*warnings, budget.warning()])
    sizes = [site["memory"] for site in found["sites"].values() if site["memory"]]
    try:
        require_memory(
            COORDINATOR_BYTES + sum(size - SHARED_BYTES for size in sizes),
            available_memory(),
            "a run of all sites on this machine",
            "Free some, or choose a smaller model.",
        )
    except FedtabError as shortage:
        say("warning", [str(shortage)])  # Not a finding, since those hold on any machine.
    return checked
