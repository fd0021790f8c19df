"""`fedtab site ...`: a site's side of a federation across several hosts."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from deploy.cli.options import (
    Compose,
    Foreground,
    Json,
    Systemd,
    become_service,
    epsilon_option,
    require_one_way,
)
from deploy.cli.progress import tell
from deploy.config.kit import Kit, SiteLaunch
from deploy.containers import compose
from deploy.services.processes import LOG, is_running, show_log
from deploy.services.systemd import unit
from deploy.site import approval, audit_log, diagnosis, kit_zip, lifecycle
from deploy.site import budget as budgets
from deploy.site import roster as rosters
from deploy.site.finding import Finding
from fedtab.errors import FedtabError, UsageError, quote
from fedtab.privacy.handshake import fingerprint, identities, member
from fedtab.tables.layout import parts

app = typer.Typer(no_args_is_help=True)

KitPath = Annotated[Path, typer.Argument(metavar="KIT", help="The kit's zip, or its folder.")]
Data = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The site's table; by default, as last time.")
]


@app.command()
def check(path: KitPath, data: Data = None, as_json: Json = False) -> None:
    """Test the connection, the clock, the key, the memory and the table."""
    kit = kit_zip.open_kit(path)
    findings = []
    for finding in diagnosis.diagnose(kit, lifecycle.table_of(kit, data)):
        findings.append(finding)
        if not as_json:
            print(_line(finding), flush=True)
    ok = not _problems(findings)
    if as_json:
        print(json.dumps({"ok": ok, "checks": [asdict(one) for one in findings]}, indent=2))
    if not ok:
        raise typer.Exit(1)


@app.command()
def start(
    path: KitPath,
    data: Data = None,
    in_compose: Compose = False,
    foreground: Foreground = False,
    systemd: Systemd = False,
    keep_proxy: Annotated[
        bool, typer.Option("--keep-proxy", help="Use the last start's proxy, not this shell's.")
    ] = False,
) -> None:
    """Join the lab, after the same tests as `check`. The site only makes outbound connections."""
    from deploy.flower.fleet import sign_off

    require_one_way(in_compose, foreground, systemd)
    kit = kit_zip.open_kit(path)
    if (table := lifecycle.table_of(kit, data)) is None:
        raise UsageError("name this site's table with --data FILE.")
    if not (any(part.is_file() for part in parts(table)) or foreground):
        raise UsageError(
            f"--data takes a file or a folder of Parquet, but {quote(table)} is not one."
        )
    launch, settings = SiteLaunch(str(table), in_compose), kit.settings()
    proxy = kit.proxy() if keep_proxy else kit.proxy_from_environment()
    if systemd:
        kit.record_proxy(proxy)  # Anyone can read a unit, so it must hold no password.
        options = ["--foreground", "--keep-proxy", "--data", table]
        print(unit("site", "site", "start", kit.folder, *options), end="")
        return
    if not foreground and is_running(kit.state) and launch == kit.launch():
        if not kit.node_id.exists():
            raise FedtabError(
                "the site is running, but isn't online. `fedtab site check` says why."
            )
        tell(f"Site {quote(settings.name)} is running already.")
        return
    lifecycle.prepare(kit, launch, proxy)
    if foreground:  # No checks, since at boot the network or the coordinator may still be to come.
        become_service("site", kit.folder, "--data", table)
    sign_off(kit)  # After a power cut, the SuperLink may still count the site as online.
    findings = list(diagnosis.diagnose(kit, table, proxy))
    tell("\n".join(map(_line, findings)))
    if problems := _problems(findings):
        raise FedtabError(f"the site wasn't started: {', '.join(problems)}.")
    lifecycle.start(kit, launch)
    tell(f"Site {quote(settings.name)} is online at {settings.coordinator}.")
    tell(f"Its audit log and its models go to {kit.state}.")


@app.command()
def stop(path: KitPath) -> None:
    """Leave the lab until the next start."""
    kit = kit_zip.open_kit(path)
    lifecycle.stop(kit)
    tell(f"Site {quote(kit.settings().name)} is stopped.")


@app.command()
def logs(
    path: KitPath,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="Show so many.")] = 200,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep showing.")] = False,
) -> None:
    """Show the end of the site's log. It may quote cells, so read it before you pass it on."""
    kit = kit_zip.open_kit(path)
    if (launch := kit.launch()) and launch.compose:
        compose.logs(kit, None, lines, follow)
    elif (kit.state / LOG).exists():
        show_log(kit.state, lines, follow)
    else:
        raise FedtabError("this site has no log file. Under systemd, use `journalctl`.")


@app.command()
def approve(
    path: KitPath,
    digest: Annotated[
        str | None, typer.Argument(help="By default, that of the code in state/refused.")
    ] = None,
    diff: Annotated[
        bool, typer.Option("--diff", help="Approve nothing, but show what is new in that code.")
    ] = False,
) -> None:
    """Let other app code run here, from the next message on. It can read and send all your rows."""
    kit = kit_zip.open_kit(path)
    digest = approval.last_refused(kit) if digest is None else approval.checked_digest(digest)
    if not diff:
        is_new = approval.approve(kit, digest)
        tell(f"Code {digest} {'is now' if is_new else 'was already'} approved.")
    elif digest in kit.policy().approved:
        tell(f"Code {digest} was already approved.")
    else:
        approved, lines = approval.changes(kit, digest)
        print(*lines, sep="\n", flush=True)
        tell(f"That is what changed since the approved code {approved}. Nothing was approved.")
        tell(f"To approve it: fedtab site approve {shlex.quote(str(path))} {digest}")


@app.command()
def audit(
    path: KitPath,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Tell only of this run.")] = None,
    as_json: Json = False,
) -> None:
    """Tell, for each run, who asked what, under which code, and what left the site."""
    found = audit_log.read(kit_zip.open_kit(path), run)
    print(json.dumps(found, indent=2) if as_json else audit_log.in_words(found))
    if damaged := found["damaged_lines"]:
        lines = ", ".join(map(str, damaged[:10])) + (" and more" if damaged[10:] else "")
        raise FedtabError(
            f"this account is incomplete: lines of state/audit.jsonl can't be read ({lines}). "
            "Compare the file with a backup."
        )


@app.command()
def budget(
    path: KitPath,
    as_json: Json = False,
    new_ledger: Annotated[
        float | None, epsilon_option("Replace a lost ledger: this much was spent.")
    ] = None,
) -> None:
    """Show what private runs have spent of this site's epsilon-budget, and what is left."""
    kit = kit_zip.open_kit(path)
    if new_ledger is not None:
        budgets.replace_ledger(kit, new_ledger)
    found = budgets.account(kit)
    print(json.dumps(found, indent=2) if as_json else budgets.in_words(found))


@app.command()
def report(
    path: KitPath,
    run: Annotated[str | None, typer.Option(metavar="ID", help="By default, the last.")] = None,
    data: Data = None,
) -> None:
    """Test a private run's model on this site's rows, exactly. Nothing is sent or spent."""
    from deploy.site.own_report import write_report

    kit = kit_zip.open_kit(path)
    if (table := lifecycle.table_of(kit, data)) is None:
        raise UsageError("name this site's table with --data FILE.")
    print(write_report(kit, table, run))


@app.command()
def roster(
    path: KitPath,
    agreed: Annotated[
        str | None, typer.Argument(metavar="[FINGERPRINT]", help="Pin the roster that has it.")
    ] = None,
) -> None:
    """Show or pin the list of the sites that this one shares its masks with."""
    kit = kit_zip.open_kit(path)
    if agreed is not None:
        rosters.pin(kit, approval.checked_digest(agreed, "fingerprint"))
    pinned, proposed = kit.policy().roster, rosters.proposed(kit)
    for title, lines in (("Pinned", pinned), ("Proposed", proposed)):
        if lines:
            print(f"{title} roster, with the fingerprint {fingerprint(lines)}")
            for name, identity in identities(lines).items():
                is_new = pinned and member(name, identity) not in pinned
                print(f"  {identity[:16]}  {quote(name)}{'  NEW' if is_new else ''}", flush=True)
    if proposed:
        command = f"fedtab site roster {shlex.quote(str(path))} FINGERPRINT"
        tell(f"{rosters.COMPARE}\nIf all have the same, pin it: {command}")
    elif step := rosters.next_step(kit):
        if not pinned:
            raise FedtabError(f"{step.detail}. {step.fix}")
        tell(f"warning: {step.detail}. {step.fix}")


@app.command()
def pin(
    path: KitPath,
    study: Annotated[
        Path | None, typer.Argument(help="A study file. By default, the kit's study.toml.")
    ] = None,
) -> None:
    """Allow only this study from the next message on: its label, its columns and its rows."""
    from fedtab.training.design import load_study

    kit = kit_zip.open_kit(path)
    kit.policy()
    kit.pin(pinned := load_study(study or kit.study))
    tell(f"Study {pinned.digest} is pinned.")


@app.command()
def keygen(
    folder: Annotated[Path, typer.Argument(help="The future kit's folder, named after the site.")],
) -> None:
    """Make this site's key here, so that the coordinator gets only the public half."""
    kit = Kit(kit_zip.folder_for(folder))
    fingerprint = lifecycle.make_key(kit)
    print(kit.public_key)
    tell(f"Send that file to the coordinator. Its fingerprint is {fingerprint}.")
    tell(f"Save the kit that you get back as {quote(f'{kit.folder}.zip')}.")


def _line(finding: Finding) -> str:
    if finding.status == "ok":
        return f"ok       {finding.check:10}  {finding.detail}"
    label = "FAILED" if finding.status == "failed" else finding.status
    return (
        f"{label:8} {finding.check:10}  {finding.problem}: {finding.detail}.\n{'':21}{finding.fix}"
    )


def _problems(findings: Iterable[Finding]) -> list[str]:
    return [finding.problem for finding in findings if finding.status == "failed"]
