"""Will these tables train together? The answer as plain data, for `fedtab check`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fedtab.data.new_rows import RowReader
from fedtab.data.profile import ColumnProfile, Habits, Profile
from fedtab.data.study import Study
from fedtab.errors import FedtabError, named_sites, quote
from fedtab.networks.footprint import site_memory
from fedtab.tables.layout import validation_file
from fedtab.tasks.labelled import labelled_rows
from fedtab.training.config import RunConfig
from fedtab.training.planning import make_plan
from serverapp.events import Checked, Warned
from serverapp.schema.agreement import Agreement, conclude, negotiate
from serverapp.schema.breakdown import breakdown
from serverapp.schema.class_weights import weighted
from serverapp.schema.coding import with_zeros_restored
from serverapp.schema.draft import draft

FORMAT_VERSION = 1


def check(
    profiles: dict[str, Profile],
    errors: dict[str, str],
    config: RunConfig,
    study: Study,
    server_data: Path | None = None,
) -> Checked:
    """`errors` has the reason for each site that gave no profile.

    Equal data gives equal findings, however the files were saved, so columns are sorted by name.
    """
    profiles, table = with_zeros_restored(dict(sorted(profiles.items()))), config.table_under(study)
    agreement = negotiate(profiles, table) if profiles else Agreement()
    problems = [f"site {quote(site)}: {error}" for site, error in sorted(errors.items())]
    problems = [study.located(problem) for problem in problems + agreement.problems]
    if not profiles and not errors:
        problems.append("no site answered. See `fedtab status`.")
    memory: dict[str, int] = {}
    if not problems:
        schema, _ = conclude(agreement, profiles, None)
        rows = {site: profile.train_rows for site, profile in profiles.items()}
        # The strategy makes no difference to the estimate, and is for a run to accept or refuse.
        plain = replace(config, strategy=None, strategy_options="")
        try:
            plan = make_plan(plain, weighted(schema, config.class_weights), rows)
            memory = site_memory(profiles, schema, plan)
            breakdown(profiles, schema, table)
        except FedtabError as error:
            problems.append(str(error))
    if config.holdout_sites:
        held_out = named_sites(config.holdout_sites)
        agreement.notes.append(f"{held_out}: held out, and tried only when a run starts.")
    if server_data and not problems:
        try:
            agreement.warnings += _try_server_data(agreement, profiles, study, server_data)
        except FedtabError as error:
            problems.append(f"server_data: {error}")
    target = agreement.target
    names = dict(zip(target.class_keys, target.classes, strict=True)) if target else {}
    columns = sorted({*agreement.found, *agreement.left_out}, key=str.casefold)
    findings = {
        "format_version": FORMAT_VERSION,
        "ok": not problems,
        "problems": problems,
        "warnings": [study.located(warning) for warning in agreement.warnings],
        "notes": agreement.notes,
        "label": config.label,
        "task": target.task if target else None,
        "classes": list(names.values()),
        "sites": {
            site: _site(p, names) | {"memory": memory.get(site)} for site, p in profiles.items()
        },
        "columns": {name: _column(name, agreement) for name in columns},
    }
    return Checked(findings, "" if problems else draft(agreement, profiles, table))


def _try_server_data(
    agreement: Agreement, profiles: dict[str, Profile], study: Study, folder: Path
) -> list[str]:
    """Use the coordinator's own files as a run does, and give the warnings that they add."""
    if not folder.is_dir():
        return []
    schema, log = conclude(agreement, profiles, folder)
    warnings = [n.text for n in log if isinstance(n, Warned) and n.text not in agreement.warnings]
    reader = RowReader(schema, study, Habits.of(profiles.values()))
    if (path := validation_file(folder)) and (unused := labelled_rows(path, reader).left_out):
        warnings.append(f"{path.name}: rows left out for a missing or unknown label: {unused:,}.")
    return warnings


def _site(profile: Profile, classes: dict[str, str]) -> dict[str, Any]:
    counts = profile.label.counts
    return {
        "rows": profile.rows,
        "train_rows": profile.train_rows,
        "validation_rows": profile.validation_rows,
        "test_rows": profile.test_rows,
        "left_out": profile.left_out,
        "person": profile.person,
        "train_people": profile.train_people or None,
        "labels": {name: counts[key] for key, name in classes.items() if key in counts},
        "unnamed_labels": profile.unnamed_labels if classes else 0,
    }


def _column(name: str, agreement: Agreement) -> dict[str, Any]:
    used = agreement.used.get(name)
    found = agreement.found.get(name, {})
    is_text = not used or used.feature.kind == "category"
    return {
        "kind": used.feature.kind if used else None,
        "left_out": agreement.left_out.get(name),
        "categories": list(used.feature.categories) if used else [],
        "sites": {site: _column_at_site(column, is_text) for site, column in found.items()},
    }


def _column_at_site(column: ColumnProfile, is_text: bool) -> dict[str, Any]:
    numbers = None if is_text else column.numbers or column.parts.get("days")
    return {
        "kind": column.kind,
        "missing": column.missing,
        "mean": float(f"{numbers.mean:.12g}") if numbers else None,
        "std": float(f"{numbers.std:.12g}") if numbers else None,
    }
