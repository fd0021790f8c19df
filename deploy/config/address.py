"""Host names and ports, checked so strictly that they are safe in any generated config."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass

from fedtab.errors import UsageError, quote

GATEWAY_PORT = 9092
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


@dataclass(frozen=True)
class Address:
    host: str
    """Empty for an address to listen at means all of the machine's addresses."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(self.host).is_loopback
        return self.host == "localhost"


def parse_address(text: str) -> Address:
    """Read HOST[:PORT], where sites find the coordinator."""
    host, port = _split(text)
    return Address(checked_host(host), port)


def parse_listen(text: str) -> Address:
    """Read [IP]:PORT, where the gateway listens."""
    host, port = _split(text)
    if host and not _is_ip_address(host):
        raise UsageError(f"can't listen at {quote(text)}. Give IP:PORT, or :PORT for every IP.")
    return Address(host, port)


def checked_host(host: str) -> str:
    """A DNS name or an IP address, as a certificate holds it."""
    if _is_ip_address(host):
        if not ipaddress.ip_address(host).is_unspecified:
            return str(ipaddress.ip_address(host))
    else:
        with suppress(UnicodeError):
            name = host.encode("idna").decode().lower().removesuffix(".")
            numeric = name.rpartition(".")[2].isdigit()  # A mistyped IP address.
            if re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name) and len(name) < 254 and not numeric:
                return name
    raise UsageError(
        f"{quote(host)} is neither a host's name nor its IP address. "
        "Give one by which sites reach the coordinator, such as fl.example.org or 192.0.2.7."
    )


def _split(text: str) -> tuple[str, int]:
    if _is_ip_address(text):
        return text, GATEWAY_PORT
    found = re.fullmatch(r"(?:\[([^\]]+)\]|([^:]*))(?::([0-9]{1,5}))?", text)
    if not found or not 0 < int(found[3] or GATEWAY_PORT) < 65536:
        raise UsageError(
            f"{quote(text)} is not HOST or HOST:PORT, with a port from 1 to 65535 and no https://."
        )
    return found[1] or found[2], int(found[3] or GATEWAY_PORT)


def _is_ip_address(text: str) -> bool:
    with suppress(ValueError):
        ipaddress.ip_address(text)
        return "%" not in text  # What follows it is free text, and means nothing on another host.
    return False
