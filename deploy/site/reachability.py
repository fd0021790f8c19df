"""Why a site's request didn't reach the gateway, as a problem's name, its detail and its fix."""

import socket
import ssl
import time
from contextlib import suppress

import httpx
from cryptography import x509

from deploy.config import pki
from deploy.config.address import Address
from deploy.config.proxy import Proxy
from fedtab.errors import quote

SECONDS = 10
SET_CLOCK = "Set the clock that is wrong, for example with `timedatectl set-ntp true`."
_NOT_YET_VALID, _EXPIRED, _WRONG_NAME, _WRONG_IP = 9, 10, 62, 64  # OpenSSL's X509_V_ERR codes.
Explanation = tuple[str, str, str]


def explain(error: httpx.HTTPError, address: Address, proxy: Proxy) -> Explanation:
    """Goes by the error that came first."""
    if proxy and (found := _try_proxy(proxy)):
        return found
    cause: BaseException = error
    while not isinstance(cause, OSError) and (earlier := cause.__cause__ or cause.__context__):
        cause = earlier
    compare = "Compare `coordinator` in site.toml with the lab's address."
    if isinstance(cause, socket.gaierror):
        fix = f"{compare} If it is right, ask for a DNS entry or add one to /etc/hosts."
        return "name not resolved", f"this machine can't look up {address.host}", fix
    if isinstance(cause, ssl.SSLCertVerificationError):
        return _explain_certificate(cause, address, proxy)
    if isinstance(error, httpx.ProxyError):
        fix = (
            f"Check the proxy's user and password, and that the lab is up. Have the proxy allow "
            f"connections to {address}, or add the host to no_proxy."
        )
        return "proxy refused", f"the proxy {proxy} answered {quote(error)}", fix
    if isinstance(cause, ssl.SSLError | ConnectionResetError) or "handshake" in str(cause):
        fix = f"Another program has that port, or a firewall interferes. {compare}"
        return "not TLS", f"{address} takes connections, but doesn't speak TLS 1.3", fix
    fix = (
        "Ask the coordinator whether `fedtab lab up` is running, "
        f"and have the firewalls at both ends allow TCP to port {address.port}."
    )
    way = f" through the proxy {proxy}" if proxy else ""
    return "port closed", f"can't connect to {address}{way} ({_reason(cause)})", fix


def _try_proxy(proxy: Proxy) -> Explanation | None:
    """httpx raises the same errors for the proxy as for what lies behind it."""
    try:
        with socket.create_connection((proxy.host, proxy.port), SECONDS) as connection:
            if tls := proxy.tls():
                tls.wrap_socket(connection, server_hostname=proxy.host).close()
    except ssl.SSLCertVerificationError as error:
        detail = f"the certificate of the proxy {proxy} isn't trusted ({error.verify_message})"
        fix = "Ask the proxy's keepers for its CA, and set SSL_CERT_FILE to that file."
        return "proxy certificate", detail, fix
    except ssl.SSLError:
        detail = f"the proxy {proxy} doesn't speak TLS"
        return "proxy unreachable", detail, "Most proxies are written with http://, so try that."
    except (OSError, UnicodeError) as error:
        fix = "Correct https_proxy or all_proxy, or add the coordinator's host to no_proxy."
        return "proxy unreachable", f"can't connect to the proxy {proxy} ({_reason(error)})", fix
    return None


def _explain_certificate(
    error: ssl.SSLCertVerificationError, address: Address, proxy: Proxy
) -> Explanation:
    now = time.strftime("%F %R UTC", time.gmtime())
    if error.verify_code in (_WRONG_NAME, _WRONG_IP):
        fix = f"Ask the coordinator to run `fedtab lab renew LAB --alias {address.host}`."
        return "wrong host name", f"the lab's certificate is not for {address.host}", fix
    if error.verify_code == _NOT_YET_VALID:
        return "clock skew", f"it is {now} here, before the certificate was made", SET_CLOCK
    if error.verify_code == _EXPIRED:
        fix = "If that time is right, ask the coordinator to run `fedtab lab renew LAB`."
        return "certificate expired", f"it is {now} here, past the certificate's end", fix
    issuer = _issuer(address, proxy)
    if issuer and not issuer.startswith(f"CN={pki.CA_NAME}"):
        detail = f"the certificate at {address} is from {quote(issuer)}, which is no lab's CA"
        fix = (
            "A proxy or firewall inspects TLS, so have this address exempted. "
            "If there is none, another server has that port."
        )
        return "TLS intercepted", detail, fix
    fix = (
        "If the lab was made anew, ask for a new kit. "
        "If a firewall inspects TLS, have this address exempted."
    )
    return "wrong CA", f"the certificate at {address} is not from this kit's lab", fix


def _issuer(address: Address, proxy: Proxy) -> str:
    """Who signed the certificate that was refused. The request for it carries nothing of ours."""
    with (
        suppress(httpx.HTTPError, ValueError),
        proxy.client(verify=False, timeout=SECONDS) as client,
        client.stream("HEAD", f"https://{address}/version") as response,
    ):
        tls = response.extensions["network_stream"].get_extra_info("ssl_object")
        return x509.load_der_x509_certificate(tls.getpeercert(True)).issuer.rfc4514_string()
    return ""


def _reason(error: BaseException) -> str:
    return getattr(error, "strerror", None) or f"no answer in {SECONDS} s"
