"""`fedtab lab ...`: the coordinator's side of a federation across several hosts."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from deploy.cli.options import (
    Compose,
    Foreground,
    PinnedStudy,
    Systemd,
    become_service,
    epsilon_option,
    require_one_way,
)
from deploy.cli.progress import tell
from deploy.config import pki
from deploy.config.bundle import app_to_submit
from deploy.config.lab_folder import certificate_warning
from deploy.flower.connections import Connection, save_connection
from deploy.lab import coordinator, membership
from deploy.runs import local
from deploy.services.processes import is_running
from deploy.services.systemd import unit
from fedtab.errors import FedtabError, printable, quote

app = typer.Typer(no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="LAB", help="The lab's folder.")]
Site = Annotated[str, typer.Argument(help="The site's name.")]
Aliases = Annotated[
    list[str] | None,
    typer.Option("--alias", metavar="HOST", help="A further name or IP for the certificate."),
]


@app.command()
def init(
    folder: Folder,
    address: Annotated[
        str, typer.Option(metavar="HOST[:PORT]", help="Where sites find this host (port 9092).")
    ],
    sites: Annotated[str, typer.Option(metavar="A,B,C", help="The sites to make kits for.")] = "",
    aliases: Aliases = None,
    listen: Annotated[
        str, typer.Option(metavar="[IP]:PORT", help="Where to listen, if not at that port.")
    ] = "",
    study: PinnedStudy = None,
    secure_aggregation: Annotated[
        bool, typer.Option("--secure-aggregation", help="Make kits whose policy requires masks.")
    ] = False,
    epsilon_budget: Annotated[
        float | None, epsilon_option("Make kits that answer only private runs, up to this in all.")
    ] = None,
) -> None:
    """Make the lab's CA and certificate, and a kit for each site."""
    names = [name.strip() for name in sites.split(",") if name.strip()]
    protection = study, secure_aggregation, epsilon_budget
    lab = membership.init(folder, address, names, aliases or [], listen, *protection)
    for name in names:
        print(folder / lab.kit_zip(name).relative_to(lab.folder))
    tell(f"Sites will connect to {lab.settings().address}.")
    if names:
        tell("Each kit holds its site's key, so send it privately, and to that site alone.")
    if secure_aggregation and 0 < len(names) < 3:
        tell(
            "warning: masks need 3 sites. Add some, or have two operators set min-cohort = 2 in "
            "policy.toml, knowing that each site can then work out the other's updates."
        )
    tell(f"Next: fedtab lab up {shlex.quote(str(folder))}")


@app.command()
def up(
    folder: Folder,
    runs: Annotated[
        Path | None, typer.Option(help="Where run folders go: as last time, or else ./runs.")
    ] = None,
    server_data: Annotated[
        Path | None, typer.Option(help="A folder with val.csv, or mean.npy and std.npy.")
    ] = None,
    compose: Compose = False,
    foreground: Foreground = False,
    systemd: Systemd = False,
) -> None:
    """Start the SuperLink behind its gateway, as a connection named after LAB."""
    require_one_way(compose, foreground, systemd)
    lab = membership.open_lab(folder)
    launch = coordinator.launch_for(lab, runs, server_data, compose)
    if warning := certificate_warning(lab):
        tell(f"warning: {warning}")
    if systemd:
        data = ["--server-data", launch.server_data] if launch.server_data else []
        command = ["lab", "up", lab.folder, "--foreground", "--runs", launch.runs, *data]
        print(unit("coordinator", *command), end="")
    elif foreground:
        _save(coordinator.prepare(lab, launch))
        become_service("coordinator", lab.folder)
    else:
        name = _save(coordinator.up(lab, launch))
        tell(f"The lab is up for sites at {lab.settings().address}. Runs go to {launch.runs}.")
        tell(f"To see who has joined: fedtab status --on {name}")
        if launch.secure_aggregation:
            tell(f"When all have, and before the first run: {_roster_command(folder)}")
        tell(f"To train: fedtab run --on {name}")


@app.command()
def down(folder: Folder) -> None:
    """Stop the coordinator. Sites keep trying, and rejoin when it is back."""
    local.stop(membership.open_lab(folder))
    tell("The lab is down.")


@app.command()
def add_site(
    folder: Folder,
    site: Site,
    public_key: Annotated[
        Path | None, typer.Option(help="The site.pub of a site that made its own key.")
    ] = None,
) -> None:
    """Admit one more site and write its kit. The lab may be running."""
    lab = membership.open_lab(folder)
    print(folder / membership.add_site(lab, site, public_key).relative_to(lab.folder))
    if public_key:
        fingerprint = pki.fingerprint((lab.roster / f"{site}.pub").read_bytes())
        tell(f"Check with the site that its key's fingerprint is {fingerprint}.")
    else:
        tell("The kit holds the site's key, so send it privately, and to that site alone.")
    coordinator.wait_for_roster(lab, site)
    if lab.settings().secure_aggregation:
        tell(f"Once it has joined, all sites need a new roster: {_roster_command(folder)}")


@app.command()
def roster(folder: Folder) -> None:
    """Collect the sites' identities, and send each site the list for its operator to pin."""
    from deploy.runs.submit import submit

    lab = membership.open_lab(folder)
    if not is_running(lab.state):
        raise FedtabError(
            f"the lab isn't up. First run `fedtab lab up {shlex.quote(str(folder))}`."
        )
    app = app_to_submit({}, propose_roster=True)
    submit(coordinator.connection(lab), app, {}, lambda event: tell(printable(str(event))))


@app.command()
def revoke(folder: Folder, site: Site) -> None:
    """Shut a site out at once and for good. `add-site` can give its name a new key."""
    lab = membership.open_lab(folder)
    membership.revoke(lab, site)
    coordinator.wait_for_roster(lab, site)
    tell(f"The key of {quote(site)} is revoked.")
    if lab.settings().secure_aggregation:
        tell(f"To take it off the other sites' roster too: {_roster_command(folder)}")


@app.command()
def renew(
    folder: Folder,
    aliases: Aliases = None,
    days: Annotated[
        int, typer.Option(min=1, max=pki.SERVER_DAYS, help="How long it is valid.")
    ] = pki.SERVER_DAYS,
) -> None:
    """Renew the server certificate. Kits stay valid, and a run in progress goes on."""
    lab = membership.open_lab(folder)
    hosts = membership.renew(lab, aliases or [], days)
    end = pki.expiry(lab.gateway_identity.read_bytes())
    tell(f"The certificate for {', '.join(hosts)} is now valid until {end:%F}.")


def _roster_command(folder: Path) -> str:
    return f"fedtab lab roster {shlex.quote(str(folder))}"


def _save(connection: Connection) -> str:
    """Add the connection to the Flower config, and return its name as a shell takes it."""
    if kept_as := save_connection(connection):
        tell(f"Your earlier connection {quote(connection.name)} is now named {quote(kept_as)}.")
    return shlex.quote(connection.name)
