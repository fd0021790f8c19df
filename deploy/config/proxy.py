"""Which proxy leads to an address. The environment is read here alone, and never by httpx."""

import ipaddress
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote
from urllib.request import getproxies

from deploy.config.address import Address
from fedtab.errors import UsageError

if TYPE_CHECKING:
    import httpx

VARIABLES = ("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY")
_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
# The login reaches to the last @, so a password may hold any character as it is.
_URL = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?"
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?(?:/[^@]*)?"
)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\s!-~]+?-----END CERTIFICATE-----")
_SOCKS_SECONDS = 10


@dataclass(frozen=True)
class Proxy:
    """All that it takes to use a proxy. Without a `host` there is none."""

    scheme: str = ""
    host: str = ""
    port: int = 0
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    certificates: str = field(default="", repr=False)
    """For a proxy that speaks TLS itself, the CAs that the machine trusts, as PEM."""

    def __bool__(self) -> bool:
        return bool(self.host)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}"

    @property
    def address(self) -> Address:
        return Address(self.host, self.port)

    def tls(self) -> ssl.SSLContext | None:
        """For the connection to the proxy. The one that goes through it has its own."""
        import httpx

        if self.scheme != "https":
            return None
        context = httpx.create_ssl_context(trust_env=False)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # On from 3.13; many firms' CAs fail it.
        if self.certificates:
            context.load_verify_locations(cadata=self.certificates)
        return context

    def client(self, **options: Any) -> "httpx.Client":
        import httpx

        if self:
            login = (self.user, self.password) if self.user or self.password else None
            options["proxy"] = httpx.Proxy(str(self), ssl_context=self.tls(), auth=login)
        if self.scheme.startswith("socks"):
            options["event_hooks"] = {
                "request": [lambda r: r.extensions.update(trace=_guard_socks)]
            }
        return httpx.Client(trust_env=False, **options)


def proxy_for(address: Address, scheme: str = "https") -> Proxy:
    """The proxy that the environment gives for the address. Loopback never has one."""
    settings = getproxies()
    kind = scheme if scheme in settings else "all"
    exempt = re.split(r"[,\s]+", settings.get("no", "").lower())
    if kind not in settings or address.is_loopback or any(_covers(e, address) for e in exempt):
        return Proxy()
    url = settings[kind].strip()
    parts = _URL.fullmatch(url) if url.isprintable() else None
    protocol = (parts["scheme"] or "http").lower() if parts else ""
    if not parts or protocol not in _PORTS or not 0 < int(parts["port"] or 1) < 65536:
        # Any part of the value could be a password, so none is shown.
        raise UsageError(
            f"{kind}_proxy, or {kind.upper()}_PROXY, is not a proxy's address. Write it as "
            f"[SCHEME://][USER:PASSWORD@]HOST[:PORT], with one of {', '.join(_PORTS)}."
        )
    return Proxy(
        protocol,
        parts["ipv6"] or parts["host"].lower(),
        int(parts["port"] or _PORTS[protocol]),
        unquote(parts["user"] or ""),
        unquote(parts["password"] or ""),
        _trusted_certificates() if protocol == "https" else "",
    )


def _covers(entry: str, address: Address) -> bool:
    """Whether an entry of no_proxy, port or not, is the host, its domain or its range."""
    entry, host = entry.rpartition("://")[2].rstrip("/"), address.host.lower()
    for name in (entry, entry.removesuffix(f":{address.port}")):
        name = re.sub(r"^\[(.*)\](/\d+)?$", r"\1\2", name)
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False):
                return True
        if name == "*" or f".{host}".endswith(f".{name.strip('*.')}"):
            return True
    return False


def _trusted_certificates() -> str:
    """Those in SSL_CERT_FILE and SSL_CERT_DIR, or else the system's."""
    places, found = ssl.get_default_verify_paths(), set()
    in_folder = Path(places.capath).glob("*.[0-9]") if places.capath else ()
    for path in filter(None, [places.cafile, *in_folder]):
        with suppress(OSError):
            found.update(_CERTIFICATE.findall(Path(path).read_text("ascii", "replace")))
    return "\n".join(sorted(found))


def _guard_socks(event: str, details: dict[str, Any]) -> None:
    """httpx gives the SOCKS handshake no deadline, and lets its library's errors through."""
    import httpx
    import socksio

    if event == "socks.setup_socks5_connection.started":
        details["stream"].read = partial(details["stream"].read, timeout=_SOCKS_SECONDS)
    elif isinstance(details.get("exception"), socksio.ProtocolError):
        raise httpx.ProxyError("not in SOCKS5")
