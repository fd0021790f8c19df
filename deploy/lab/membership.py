"""Making a lab of several hosts, and changing who belongs to it. All of this is done in files."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from deploy.config import pki
from deploy.config.address import checked_host, parse_address, parse_listen
from deploy.config.kit import SitePolicy, SiteSettings
from deploy.config.lab_folder import Lab, LabSettings
from deploy.config.toml_files import store, write_settings
from deploy.flower.connections import LOCAL
from deploy.site import kit_zip
from fedtab.errors import UsageError, failing_to, quote, quote_some
from fedtab.privacy.declared import declared_schema
from fedtab.strategies import STRATEGIES
from fedtab.tables.layout import checked_site_name
from fedtab.training.config import RunConfig
from fedtab.training.design import load_study, with_study

_MIN_BATCH = 16
"""Half of the smallest batch that a plan chooses, so that a site of two dozen rows can join."""
_SETTINGS_HELP = """\
address: where sites find the coordinator. New kits get it; run `fedtab lab renew` after a change.
listen: where the gateway listens from its next start, as IP:PORT, or :PORT for every IP.
aliases: other names and IP addresses for the certificate.
secure-aggregation: whether new kits require masks, and runs have them from the next start on.
epsilon-budget: what new kits get as that key of their policy."""


def init(
    folder: Path,
    address: str,
    sites: Sequence[str],
    aliases: Sequence[str],
    listen: str,
    study_file: Path | None = None,
    secure_aggregation: bool = False,
    epsilon_budget: float | None = None,
) -> Lab:
    """Check everything first, and leave nothing behind on failure."""
    lab = Lab(folder.resolve())
    public = parse_address(address)
    own_host = (
        "127.0.0.1" if public.host == "localhost" else public.host if public.is_loopback else ""
    )
    settings = LabSettings(
        str(public),
        str(parse_listen(listen) if listen else replace(public, host=own_host)),
        tuple(map(checked_host, aliases)),
        secure_aggregation,
        "none" if epsilon_budget is None else epsilon_budget,
    )
    connection_name(lab)
    study = load_study(study_file)
    if epsilon_budget is not None and study_file:
        declared_schema(with_study(RunConfig(), study, ()).table_under(study))
    for index, site in enumerate(sites):
        _require_new(checked_site_name(site), sites[:index])
    with failing_to(f"make {quote(folder)}", UsageError):
        if lab.folder.exists() and (not lab.folder.is_dir() or any(lab.folder.iterdir())):
            raise UsageError(
                f"{quote(folder)} exists and isn't empty. Name a new folder; "
                "`fedtab lab add-site` adds to a lab."
            )
        lab.folder.mkdir(0o700, parents=True, exist_ok=True)
    try:
        lab.create([public.host, *settings.aliases])
        store(lab.folder / ".gitignore", "*\n")
        write_settings(lab.settings_file, settings, _SETTINGS_HELP)
        if study_file:
            store(lab.study, study.text)
        for site in sites:
            add_site(lab, site)
    except BaseException:
        shutil.rmtree(lab.folder, ignore_errors=True)
        raise
    return lab


def open_lab(folder: Path) -> Lab:
    lab = Lab(folder.resolve())
    if not lab.settings_file.is_file():
        raise UsageError(f"{quote(folder)} is not a lab's folder. `fedtab lab init` makes one.")
    lab.settings()
    return lab


def connection_name(lab: Lab) -> str:
    name = lab.folder.name
    if name in (LOCAL, "default", "") or name.startswith("-") or not name.isprintable():
        raise UsageError(
            f"a lab's connection is named after its folder, and {quote(name)} can't be used for "
            "that. Choose another name for the folder."
        )
    return name


def add_site(lab: Lab, site: str, public_key_file: Path | None = None) -> Path:
    """Admit a site and return its kit. With its own public key, the kit holds no secret."""
    _require_new(checked_site_name(site), lab.sites())
    if public_key_file is None:
        key = pki.make_site_key()
        private, public = key.private, key.public
    else:
        private, public = None, _unused_public_key(lab, public_key_file)
    settings = SiteSettings(site, str(parse_address(lab.settings().address)))
    path = lab.kit_zip(site)
    path.parent.mkdir(0o700, exist_ok=True)
    study = load_study(lab.study if lab.study.exists() else None)
    policy = masked_policy() if lab.settings().secure_aggregation else SitePolicy()
    policy = replace(policy, epsilon_budget=lab.settings().epsilon_budget)
    packed = kit_zip.pack(settings, policy, lab.ca_certificate.read_bytes(), private, study)
    store(path, packed, 0o600)
    lab.admit(site, public)
    return path


def masked_policy() -> SitePolicy:
    strategies = tuple(name for name, one in STRATEGIES.items() if one.sum_is_enough)
    return SitePolicy(secure_aggregation=True, min_batch=_MIN_BATCH, strategies=strategies)


def revoke(lab: Lab, site: str) -> None:
    if site not in lab.sites():
        others = f" It has {quote_some(lab.sites(), 20)}." if lab.sites() else ""
        raise UsageError(f"the lab has no site {quote(site)}.{others}")
    key = lab.roster / f"{site}.pub"
    with failing_to(f"revoke {quote(site)}"):
        lab.revoked.mkdir(0o700, exist_ok=True)
        key.replace(lab.revoked / f"{site}.{pki.fingerprint(key.read_bytes())}.pub")
        lab.kit_zip(site).unlink(missing_ok=True)


def renew(lab: Lab, aliases: Sequence[str], days: int) -> list[str]:
    """Make a new server certificate, also for these further names, and return all of its names."""
    settings = lab.settings()
    names = tuple(dict.fromkeys(map(checked_host, [*settings.aliases, *aliases])))
    hosts = [parse_address(settings.address).host, *names]
    lab.certify(hosts, days)
    if names != settings.aliases:
        write_settings(lab.settings_file, replace(settings, aliases=names), _SETTINGS_HELP)
    return hosts


def _require_new(site: str, others: Sequence[str]) -> None:
    """Names that differ only in case would share a file on some systems."""
    for other in others:
        if other.casefold() == site.casefold():
            raise UsageError(
                f"there is a site {quote(other)} already. Choose another name, "
                "or revoke that site first to give it a new key."
            )


def _unused_public_key(lab: Lab, path: Path) -> bytes:
    with failing_to(f"read {quote(path)}", UsageError):
        stored = path.read_bytes()
    if b"PRIVATE KEY" in stored:
        raise UsageError(
            f"{quote(path)} is a private key, which should never leave its site. "
            "Ask the site to make a new one, and to send only site.pub."
        )
    if (key := pki.plain_public_key(stored)) is None:
        raise UsageError(
            f"{quote(path)} is not an ECDSA public key in OpenSSH's format. "
            "`fedtab site keygen` makes one."
        )
    for site in lab.sites():
        if (lab.roster / f"{site}.pub").read_bytes() == key:
            raise UsageError(f"site {quote(site)} has this key already. Each site needs its own.")
    if any(revoked.read_bytes() == key for revoked in lab.revoked.glob("*.pub")):
        raise UsageError("this key was revoked. Ask the site for a new one.")
    return key
