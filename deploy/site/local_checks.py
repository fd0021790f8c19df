"""The part of `fedtab site check` that needs no coordinator: policy, budget, table and memory."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from deploy.config.bundle import installed_app
from deploy.config.kit import Kit
from deploy.services import capacity
from deploy.services.processes import is_running
from deploy.site import budget, roster
from deploy.site.finding import Finding, failed
from fedtab.base.resources import MB, available_memory
from fedtab.base.settings import written
from fedtab.data.study import Study
from fedtab.errors import DatabaseError, FedtabError, MappingError, UsageError, quote, quote_some
from fedtab.privacy.handshake import fingerprint
from fedtab.protocol.bundle import code_digest
from fedtab.protocol.policy import Policy
from fedtab.strategies import STRATEGIES
from fedtab.tables.mapping import read_mapping
from fedtab.tables.rules import Rules


def check_here(kit: Kit, table: Path | None) -> Iterator[Finding]:
    yield _check_policy(kit)
    yield from _check_masking(kit)
    if kit.policy().has_budget:
        yield _check_budget(kit)
    if table is None:
        yield Finding("data", "warning", "no table was named", "not checked", "Add --data FILE.")
        return
    yield from _check_table(kit, table)


def _check_policy(kit: Kit) -> Finding:
    policy = kit.policy()
    rules, usual = written(policy), written(Policy())
    shown = [k for k in usual if k in ("min-count", "min-rows") or rules[k] != usual[k]]
    detail = ", ".join(f"{k} = {json.dumps(rules[k])}" for k in ("code", *shown) if k != "roster")
    if unknown := {name for name in policy.strategies if ":" not in name} - STRATEGIES.keys():
        fix = f"Correct that in policy.toml. There are {quote_some(STRATEGIES, 20)}."
        detail = f"strategies lists {quote_some(sorted(unknown))}, which fedtab doesn't have"
        return Finding("policy", "warning", detail, "unknown strategy", fix)
    if policy.study and kit.study.exists() and _pinned(kit) is None:
        fix = "To allow the study in that file, run `fedtab site pin`."
        return Finding(
            "policy", "warning", "study.toml is not the pinned study", "other study", fix
        )
    if policy.code == "any":
        fix = 'Set code = "approved" in policy.toml, unless the coordinator may read your table.'
        return Finding("policy", "warning", detail, "runs any code", fix)
    others = set(policy.approved) - {code_digest(installed_app())}
    return Finding("policy", "ok", f"{detail}, digests besides the installed code's: {len(others)}")


def _check_masking(kit: Kit) -> Iterator[Finding]:
    """Only warnings, since a site must be running to be sent a roster."""
    policy = kit.policy()
    try:
        if not (policy.secure_aggregation or policy.roster or roster.proposed(kit)):
            return
        step = roster.next_step(kit)
    except FedtabError as error:
        detail, _, fix = str(error).partition(". ")
        step = roster.Step("unreadable roster", detail, fix)
    if step:
        yield Finding("masks", "warning", step.detail, step.problem, step.fix)
        return
    sums = f"sums of at least {policy.least_cohort(0)} of {len(policy.roster)} sites"
    need = "required" if policy.secure_aggregation else "not required"
    yield Finding("masks", "ok", f"{need}; {sums}; roster {fingerprint(policy.roster)}")


def _check_budget(kit: Kit) -> Finding:
    try:
        found = budget.account(kit)
    except FedtabError as error:
        detail, _, fix = str(error).partition(". ")
        return failed("budget", "no ledger", detail, fix)
    spent = f"epsilon {found['epsilon_spent']:.3g} of {found['epsilon_budget']:g} is spent"
    if not found["epsilon_left"]:
        fix = "Every run is refused, unless epsilon-budget is raised in policy.toml."
        return Finding("budget", "warning", spent, "nothing left", fix)
    return Finding("budget", "ok", f"{spent}; a run may have up to {found['epsilon_left']:g}")


def _check_private_reading(kit: Kit, table: Path) -> Iterator[Finding]:
    from clientapp.data.rehearsal import rehearse
    from fedtab.training.config import RunConfig
    from fedtab.training.design import load_study, with_study

    if not kit.study.exists():
        detail = "a private run drops what it can't read, and there is no study to try that with"
        yield Finding("epsilon", "warning", detail, "not tried", "Run `fedtab site pin KIT STUDY`.")
        return
    try:
        study = load_study(kit.study)
        config = with_study(RunConfig(), study, ()).table_under(study)
        private, warnings = rehearse(table, read_mapping(kit.mapping(table)), config)
    except FedtabError as error:
        detail, _, fix = str(error).partition(". ")
        yield failed("epsilon", "unfit for a private run", detail, fix)
        return
    for detail, _, fix in (warning.partition(". ") for warning in warnings):
        yield Finding("epsilon", "warning", detail.rstrip("."), "read otherwise", fix)
    if not warnings:
        rows = f"{len(private.train):,} training and {len(private.test):,} test rows"
        yield Finding("epsilon", "ok", f"a private run reads {rows}")


def _pinned(kit: Kit) -> Study | None:
    from fedtab.training.design import load_study

    with suppress(UsageError):
        study = load_study(kit.study)
        return study if study.digest == kit.policy().study else None
    return None


def _check_table(kit: Kit, table: Path) -> Iterator[Finding]:
    from clientapp.data.table import SiteTable
    from fedtab.networks import footprint
    from fedtab.tables.reading import read
    from fedtab.training.config import RunConfig
    from fedtab.training.design import with_study

    # A running site has its memory already. Reading takes some, so the file's size is tried first.
    available = None if is_running(kit.state) else available_memory()
    needed = capacity.site_memory([table] if table.exists() else [])
    if available is not None and needed > available:
        yield _check_memory(needed, available)
        return
    try:
        mapping, study = kit.mapping(table), _pinned(kit)
        if study:
            config = with_study(RunConfig(), study, ()).table_under(study)
            SiteTable(table, kit.policy(), mapping).profile(config)
        rules = Rules(read_mapping(mapping), study.formats() if study else {})
        content = read(table, rules, label=study.label if study else "")
    except DatabaseError as error:
        fix = "Correct [database] in the mapping, or ask the database's administrator."
        yield failed("data", "unreadable database", str(error).rstrip("."), fix)
        return
    except MappingError as error:
        fix = "Correct the mapping."
        yield failed("data", "faulty mapping", str(error).rstrip("."), fix)
        return
    except FedtabError as error:
        fix = "Mend the file or its permissions, or name another with --data."
        yield failed("data", "unreadable data", f"{quote(table)}: {error}".rstrip("."), fix)
        return
    rows, columns = len(content), len(content.columns)
    if available is not None:
        yield _check_memory(footprint.WORKER_BYTES + footprint.of_table(rows, columns), available)
    detail = f"{rows:,} rows and {columns:,} columns"
    wanted = (n for n, c in study.columns.items() if c.kind != "ignore") if study else ()
    if lacking := [name for name in wanted if not content.get(name)]:
        fix = "Rename them in mapping.toml, or add them; their cells may be empty."
        yield failed("data", "missing columns", f"the study needs {quote_some(lacking)}", fix)
    elif rows < (limit := kit.policy().least_rows)[0]:
        fix = f"Add rows, or lower {limit[1]} = {limit[0]} in policy.toml."
        yield failed("data", "too few rows", detail, fix)
    else:
        yield Finding("data", "ok", detail)
        if kit.policy().has_budget:
            yield from _check_private_reading(kit, table)


def _check_memory(needed: int, available: int) -> Finding:
    detail = f"about {needed // MB:,} MB is needed, and {available // MB:,} MB is available"
    if needed > available:
        fix = "Free some, raise this machine's limit, or drop columns or rows from the table."
        return failed("memory", "too little memory", detail, fix)
    return Finding("memory", "ok", detail)
