"""`fedtab site check`: each thing that can keep a site out, told apart and with its fix."""

import ssl
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import httpx

from deploy.config.address import Address, parse_address
from deploy.config.bundle import installed_app
from deploy.config.kit import Kit
from deploy.config.proxy import Proxy
from deploy.services.processes import is_running
from deploy.site.finding import Finding, failed
from deploy.site.local_checks import check_here
from deploy.site.reachability import SECONDS, SET_CLOCK, explain
from fedtab import __version__
from fedtab.errors import UsageError, quote
from fedtab.protocol.bundle import code_digest

_MOST_AHEAD, _MOST_BEHIND = 5, 305  # What Flower allows a site's clock, in seconds.


@dataclass(frozen=True)
class _Gateway:
    fedtab: str
    flwr: str
    code: str
    lead: tuple[float, float]
    """The least and the most by which this machine's clock can be ahead of the gateway's."""


def diagnose(kit: Kit, table: Path | None, proxy: Proxy | None = None) -> Iterator[Finding]:
    """A check that depends on a failed one is left out.

    Unless a `proxy` is given, that of the running service is tested, or the one a start would get.
    """
    if proxy is None:
        proxy = yield from _choose_proxy(kit)
    if proxy is not None:
        yield from _check_coordinator(kit, proxy)
    yield from check_here(kit, table)


def _choose_proxy(kit: Kit) -> Generator[Finding, None, Proxy | None]:
    try:
        wanted = kit.proxy_from_environment()
    except UsageError as error:
        detail, _, fix = str(error).partition(". ")
        yield failed("proxy", "proxy misspelt", detail, fix)
        return None
    if is_running(kit.state) and (in_use := kit.proxy()) != wanted:
        detail = f"the running site uses {in_use or 'no proxy'}, so that is what is tested"
        fix = "This shell's settings differ. To take them up, stop the site and start it again."
        yield Finding("proxy", "warning", detail, "other proxy", fix)
        return in_use
    return wanted


def _check_coordinator(kit: Kit, proxy: Proxy) -> Iterator[Finding]:
    address = parse_address(kit.settings().coordinator)
    gateway = _ask_gateway(kit, address, proxy)
    if isinstance(gateway, Finding):
        yield gateway
        return
    way = f" through the proxy {proxy}" if proxy else ""
    detail = f"{address} answers{way}, with a certificate from the kit's CA"
    yield Finding("connection", "ok", detail)
    yield _check_versions(kit, gateway)
    yield (clock := _check_clock(gateway))
    if clock.status == "ok":
        yield _check_key(kit, address, proxy)


def _ask_gateway(kit: Kit, address: Address, proxy: Proxy) -> _Gateway | Finding:
    try:
        trusted = ssl.create_default_context(cafile=kit.ca_certificate)
    except OSError:
        return failed("connection", "wrong CA", "ca.crt is unreadable", "Unpack the kit again.")
    try:
        with proxy.client(verify=trusted, timeout=SECONDS) as client:
            asked = time.time()
            about = client.get(f"https://{address}/version").json()
        then = float(about["time"])
        lead = (asked - then, time.time() - then)
        return _Gateway(str(about["fedtab"]), str(about["flwr"]), str(about["code"]), lead)
    except httpx.HTTPError as error:
        return failed("connection", *explain(error, address, proxy))
    except (ValueError, KeyError, TypeError):
        detail = f"what answers at {address} is not a fedtab gateway"
        return failed("connection", "not a gateway", detail, "Compare the port with the lab's.")


def _check_versions(kit: Kit, gateway: _Gateway) -> Finding:
    """Releases that differ only in the last number work together."""
    ours = {"fedtab": __version__, "flwr": version("flwr")}
    for package, theirs in (("fedtab", gateway.fedtab), ("flwr", gateway.flwr)):
        if ours[package].split(".")[:2] != theirs.split(".")[:2]:
            detail = f"{package} is {ours[package]} here, but {quote(theirs)} at the coordinator"
            return failed(
                "version", "version mismatch", detail, "Install the coordinator's fedtab."
            )
    if not kit.policy().admits(gateway.code) and gateway.code != code_digest(installed_app()):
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
    return failed("clock", "clock skew", detail, SET_CLOCK)


def _check_key(kit: Kit, address: Address, proxy: Proxy) -> Finding:
    from cryptography.exceptions import UnsupportedAlgorithm

    from deploy.flower.fleet import standing

    running = is_running(kit.state)
    try:
        found = standing(kit, proxy, SECONDS, may_take=not running)
    except httpx.HTTPStatusError as error:
        detail = (
            f"the gateway answers, but its SuperLink doesn't (HTTP {error.response.status_code})"
        )
        return failed("key", "SuperLink down", detail, "Try again, or tell the coordinator.")
    except httpx.HTTPError as error:
        return failed("key", *explain(error, address, proxy))
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        detail = "site.key is missing, or not an ECDSA key without a passphrase"
        fix = "Unpack the kit again. If this site made its own key, copy that into the kit."
        return failed("key", "unreadable key", detail, fix)
    if found == "bad timestamp":
        return failed("key", "clock skew", "the SuperLink refuses this clock's time", SET_CLOCK)
    if found == "unknown":
        fix = "Ask the coordinator for a new kit, which `fedtab lab add-site` makes."
        return failed("key", "key unknown or revoked", "the lab doesn't admit this key", fix)
    if found == "online":
        fix = (
            "Stop the other copy of this kit; one that was killed frees the key within 20 s. "
            "If you know of none, ask the coordinator to revoke the key."
        )
        return failed("key", "key already online", "another SuperNode is using this key", fix)
    return Finding("key", "ok", "admitted, and this site is running" if running else "admitted")
