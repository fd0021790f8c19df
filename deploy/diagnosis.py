"""`fedtab site check`: each thing that can keep a site out, told apart and with its fix."""

import socket
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import httpx

from deploy import resources, site
from deploy.address import Address, parse_address
from deploy.bundle import installed_app
from deploy.kit import Kit
from fedtab import __version__
from fedtab.bundle import code_digest
from fedtab.errors import FedtabError, quote

_SECONDS = 10
_MOST_AHEAD, _MOST_BEHIND = 5, 305  # What Flower allows a site's clock, in seconds.
_NOT_YET_VALID, _EXPIRED, _WRONG_NAME, _WRONG_IP = 9, 10, 62, 64  # OpenSSL's X509_V_ERR codes.
_SET_CLOCK = "Set the clock that is wrong, for example with `timedatectl set-ntp true`."


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    problem: str = ""
    """A fixed name for what is wrong, such as "wrong CA"."""
    fix: str = ""


@dataclass(frozen=True)
class _Gateway:
    fedtab: str
    flwr: str
    code: str
    lead: tuple[float, float]
    """The least and the most by which this machine's clock can be ahead of the gateway's."""


def diagnose(kit: Kit, table: Path | None) -> Iterator[Finding]:
    """A check that depends on a failed one is left out."""
    yield from _check_coordinator(kit)
    yield _check_policy(kit)
    if table is None:
        yield Finding("data", "warning", "no table was named", "not checked", "Add --data FILE.")
        return
    # A running site has its memory already. Reading the table takes some, so this comes first.
    if not site.is_running(kit):
        yield (memory := _check_memory(table))
        if memory.status == "failed":
            return
    yield _check_data(kit, table)


def _check_coordinator(kit: Kit) -> Iterator[Finding]:
    address = parse_address(kit.settings().coordinator)
    gateway = _ask_gateway(kit, address)
    if isinstance(gateway, Finding):
        yield gateway
        return
    yield Finding("connection", "ok", f"{address} answers, with a certificate from the kit's CA")
    yield _check_versions(kit, gateway)
    yield (clock := _check_clock(gateway))
    if clock.status == "ok":
        yield _check_key(kit, address)


def _ask_gateway(kit: Kit, address: Address) -> _Gateway | Finding:
    try:
        trusted = ssl.create_default_context(cafile=kit.ca_certificate)
    except OSError:
        return _failed("connection", "wrong CA", "ca.crt is unreadable", "Unpack the kit again.")
    try:
        # httpx, as in the SuperNode, so that both take the same way through any proxy.
        with httpx.Client(verify=trusted, timeout=_SECONDS) as client:
            asked = time.time()
            about = client.get(f"https://{address}/version").json()
        then = float(about["time"])
        lead = (asked - then, time.time() - then)
        return _Gateway(str(about["fedtab"]), str(about["flwr"]), str(about["code"]), lead)
    except httpx.HTTPError as error:
        return _failed("connection", *_explain(error, address))
    except (ValueError, KeyError, TypeError):
        detail = f"what answers at {address} is not a fedtab gateway"
        return _failed("connection", "not a gateway", detail, "Compare the port with the lab's.")


def _explain(error: httpx.HTTPError, address: Address) -> tuple[str, str, str]:
    """The problem, its detail and its fix, from the error that came first."""
    cause: BaseException = error
    while not isinstance(cause, OSError) and (earlier := cause.__cause__ or cause.__context__):
        cause = earlier
    compare = "Compare `coordinator` in site.toml with the lab's address."
    if isinstance(cause, socket.gaierror):
        fix = f"{compare} If it is right, ask for a DNS entry or add one to /etc/hosts."
        return "name not resolved", f"this machine can't look up {address.host}", fix
    if isinstance(cause, ssl.SSLCertVerificationError):
        return _explain_certificate(cause, address)
    if isinstance(error, httpx.ProxyError):
        fix = f"Have the proxy allow CONNECT to {address}, or add the host to no_proxy."
        return "proxy refused", f"the proxy in https_proxy answered {quote(error)}", fix
    if isinstance(cause, ssl.SSLError | ConnectionResetError) or "handshake" in str(cause):
        fix = f"Another program has that port, or a firewall interferes. {compare}"
        return "not TLS", f"{address} takes connections, but doesn't speak TLS 1.3", fix
    reason = getattr(cause, "strerror", None) or f"no answer in {_SECONDS} s"
    fix = (
        "Ask the coordinator whether `fedtab lab up` is running, "
        f"and have the firewalls at both ends allow TCP to port {address.port}."
    )
    return "port closed", f"can't connect to {address} ({reason})", fix


def _explain_certificate(
    error: ssl.SSLCertVerificationError, address: Address
) -> tuple[str, str, str]:
    now = time.strftime("%F %R UTC", time.gmtime())
    if error.verify_code in (_WRONG_NAME, _WRONG_IP):
        fix = f"Ask the coordinator to run `fedtab lab renew LAB --alias {address.host}`."
        return "wrong host name", f"the lab's certificate is not for {address.host}", fix
    if error.verify_code == _NOT_YET_VALID:
        return "clock skew", f"it is {now} here, before the certificate was made", _SET_CLOCK
    if error.verify_code == _EXPIRED:
        fix = "If that time is right, ask the coordinator to run `fedtab lab renew LAB`."
        return "certificate expired", f"it is {now} here, past the certificate's end", fix
    fix = (
        "If the lab was made anew, ask for a new kit. "
        "If a firewall inspects TLS, have this address exempted."
    )
    return "wrong CA", f"the certificate at {address} is not from this kit's lab", fix


def _check_versions(kit: Kit, gateway: _Gateway) -> Finding:
    """Releases that differ only in the last number work together."""
    ours = {"fedtab": __version__, "flwr": version("flwr")}
    for package, theirs in (("fedtab", gateway.fedtab), ("flwr", gateway.flwr)):
        if ours[package].split(".")[:2] != theirs.split(".")[:2]:
            detail = f"{package} is {ours[package]} here, but {quote(theirs)} at the coordinator"
            return _failed(
                "version", "version mismatch", detail, "Install the coordinator's fedtab."
            )
    policy = kit.policy()
    if policy.code != "any" and gateway.code not in (
        code_digest(installed_app()),
        *policy.approved,
    ):
        detail = "the coordinator has installed other app code, so this site will refuse its runs"
        fix = "Install the same fedtab, or use `fedtab site approve` after the first refusal."
        return Finding("version", "warning", detail, "other code", fix)
    return Finding("version", "ok", f"fedtab {ours['fedtab']} on Flower {ours['flwr']}")


def _check_clock(gateway: _Gateway) -> Finding:
    least, most = gateway.lead
    if least > _MOST_AHEAD:
        detail = (
            f"this clock is {least:,.0f} s ahead of the coordinator's; {_MOST_AHEAD} s is the limit"
        )
    elif -most > _MOST_BEHIND:
        detail = (
            f"this clock is {-most:,.0f} s behind the coordinator's; {_MOST_BEHIND} s is the limit"
        )
    else:
        return Finding("clock", "ok", f"within {max(-least, most):.1f} s of the coordinator's")
    return _failed("clock", "clock skew", detail, _SET_CLOCK)


def _check_key(kit: Kit, address: Address) -> Finding:
    from cryptography.exceptions import UnsupportedAlgorithm

    from deploy.flower.probe import Standing, standing

    running = site.is_running(kit)
    try:
        found = standing(kit, _SECONDS, may_take=not running)
    except httpx.HTTPStatusError as error:
        detail = (
            f"the gateway answers, but its SuperLink doesn't (HTTP {error.response.status_code})"
        )
        return _failed("key", "SuperLink down", detail, "Try again, or tell the coordinator.")
    except httpx.HTTPError as error:
        return _failed("key", *_explain(error, address))
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        detail = "site.key is missing, or not an ECDSA key without a passphrase"
        fix = "Unpack the kit again. If this site made its own key, copy that into the kit."
        return _failed("key", "unreadable key", detail, fix)
    if found is Standing.BAD_TIMESTAMP:
        return _failed("key", "clock skew", "the SuperLink refuses this clock's time", _SET_CLOCK)
    if found is Standing.UNKNOWN:
        fix = "Ask the coordinator for a new kit, which `fedtab lab add-site` makes."
        return _failed("key", "key unknown or revoked", "the lab doesn't admit this key", fix)
    if found is Standing.ONLINE:
        fix = (
            "Stop the other copy of this kit; one that was killed frees the key within 20 s. "
            "If you know of none, ask the coordinator to revoke the key."
        )
        return _failed("key", "key already online", "another SuperNode is using this key", fix)
    return Finding("key", "ok", "admitted, and this site is running" if running else "admitted")


def _check_policy(kit: Kit) -> Finding:
    policy = kit.policy()
    detail = f'code = "{policy.code}", min-count = {policy.min_count}, min-rows = {policy.min_rows}'
    if policy.code == "any":
        fix = 'Set code = "approved" in policy.toml, unless the coordinator may read your table.'
        return Finding("policy", "warning", detail, "runs any code", fix)
    others = set(policy.approved) - {code_digest(installed_app())}
    return Finding("policy", "ok", f"{detail}, digests besides the installed code's: {len(others)}")


def _check_memory(table: Path) -> Finding:
    needed = resources.site_memory([table] if table.is_file() else []) // resources.MB
    available = resources.available_memory() // resources.MB
    detail = f"about {needed:,} MB is needed, and {available:,} MB is available"
    if needed > available:
        fix = "Free some, raise this machine's limit, or drop columns or rows from the table."
        return _failed("memory", "too little memory", detail, fix)
    return Finding("memory", "ok", detail)


def _check_data(kit: Kit, table: Path) -> Finding:
    from fedtab.tables.reading import read

    try:
        content = read(table)
    except FedtabError as error:
        fix = "Mend the file or its permissions, or name another with --data."
        return _failed("data", "unreadable data", f"{quote(table)}: {error}".rstrip("."), fix)
    detail = f"{len(content.lines):,} rows and {len(content.columns):,} columns"
    if len(content.lines) < (least := kit.policy().min_rows):
        fix = f"Add rows, or lower min-rows = {least} in policy.toml."
        return _failed("data", "too few rows", detail, fix)
    return Finding("data", "ok", detail)


def _failed(check: str, problem: str, detail: str, fix: str) -> Finding:
    return Finding(check, "failed", detail, problem, fix)
