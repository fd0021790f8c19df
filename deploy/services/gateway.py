"""The nginx gateway, by which other hosts reach the SuperLink's Fleet routes and no others."""

import grp
import json
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from deploy.config.address import GATEWAY_PORT, Address, parse_listen
from deploy.config.bundle import installed_app
from deploy.config.lab_folder import Lab
from deploy.flower.programs import end_with_supervisor
from fedtab import __version__
from fedtab.base import files
from fedtab.errors import FedtabError, quote
from fedtab.protocol.bundle import code_digest

_OLDEST_NGINX = (1, 15, 3)  # The first with `keepalive_timeout` in an upstream.

# Paths are relative to LAB/state/gateway, so nothing that a user named is ever in this text.
_CONFIG = """\
daemon off;
{user}
pid nginx.pid;
error_log stderr;
worker_rlimit_nofile 8192;
worker_shutdown_timeout 10m;
events {{ worker_connections 4096; }}

http {{
    # A node's signature covers only a timestamp, so whoever reads its headers can act as it.
    access_log off;
    server_tokens off;
    default_type text/plain;

    ssl_protocols TLSv1.3;
    ssl_certificate ../../tls/gateway.pem;
    ssl_certificate_key ../../tls/gateway.pem;

    # Bodies stream through in both directions, so no weights touch the disk.
    proxy_request_buffering off;
    proxy_buffering off;
    proxy_buffer_size 256k;
    proxy_buffers 4 256k;
    client_body_buffer_size 256k;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;

    keepalive_requests 1000000;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_ssl_protocols TLSv1.3;
    proxy_ssl_verify on;
    proxy_ssl_name localhost;
    proxy_ssl_trusted_certificate ../../ca.crt;

    upstream superlink {{
        server 127.0.0.1:{port};
        keepalive 64;
        keepalive_requests 1000000;
        keepalive_timeout 3s;  # The SuperLink hangs up after 5 s.
    }}

    server {{
        {listen}

        location / {{
            client_max_body_size 100m;  # So that a run with its app gets this answer too.
            return 404 "This gateway forwards Flower's Fleet routes only.\\n";
        }}
        location = /version {{
            default_type application/json;
            return 200 '{about}';
        }}
        # With $uri, the SuperLink gets the very path that was matched, not the client's spelling.
        location ~ ^/v1/fleet/[a-z-]+\\z {{
            client_max_body_size 4m;
            proxy_pass https://superlink$uri;
        }}
        location = /v1/fleet/push-object {{
            client_max_body_size 2047m;  # All weights are one object; protobuf allows no more.
            proxy_pass https://superlink$uri;
        }}
    }}
{control}}}
"""

_CONTROL = """
    # Every route, for the host of this container alone.
    server {{
        listen {own_address}:{port} ssl;
        allow {allowed};
        deny all;
        client_max_body_size 0;
        proxy_read_timeout 7d;
        error_page 502 = @down;

        location / {{ proxy_pass https://superlink; }}
        location @down {{ return 444; }}
    }}
"""


@dataclass(frozen=True)
class HostDoor:
    """Where a container's published control port arrives, and from where it may be used."""

    own_address: str
    allowed: str


def nginx() -> str:
    # Debian keeps /usr/sbin off the PATH of ordinary users.
    if found := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin:/usr/local/sbin"):
        return found
    raise FedtabError(
        "the gateway needs nginx, which isn't installed. Install it (on Debian: "
        "`apt-get install nginx-light`), or add --compose to run it in a container."
    )


def require_nginx() -> None:
    """Name an nginx that can't be the gateway, which would otherwise only be restarted for ever."""
    path = nginx()
    try:
        about = subprocess.run([path, "-V"], capture_output=True, text=True, timeout=30).stderr
    except subprocess.TimeoutExpired:
        about = ""
    found = re.search(r"/(\d+)\.(\d+)\.(\d+)", about)
    if found and tuple(map(int, found.groups())) < _OLDEST_NGINX:
        fault = f"is version {found[0][1:]}"
    elif "--with-http_ssl_module" not in about or re.search(r"OpenSSL (0\.|1\.0|1\.1\.0)", about):
        fault = "lacks TLS 1.3"
    else:
        return
    raise FedtabError(
        f"the gateway needs nginx {'.'.join(map(str, _OLDEST_NGINX))} or later with TLS 1.3, but "
        f"{quote(path)} {fault}. Put a newer one on the PATH, or add --compose."
    )


def require_free(listen: Address) -> None:
    try:
        family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
        socket.create_server((listen.host, listen.port), family=family).close()
    except OSError as error:
        raise FedtabError(
            f"the gateway can't listen at {listen}: {os.strerror(error.errno or 0)}. "
            "Free that port, or change `listen` in lab.toml and forward the sites' port to it."
        ) from error


def configuration(superlink_port: int, listen: Address, door: HostDoor | None = None) -> str:
    everywhere = ["0.0.0.0", "::"] if _has_ipv6() else ["0.0.0.0"]
    hosts = [listen.host] if listen.host else everywhere
    about = {
        "format_version": 1,
        "fedtab": __version__,
        "flwr": version("flwr"),
        "code": code_digest(installed_app()),
        "time": "$msec",
    }
    return _CONFIG.format(
        user=_user_directive(),
        port=superlink_port,
        listen=" ".join(f"listen {Address(host, listen.port)} ssl;" for host in hosts),
        about=json.dumps(about),
        control=_CONTROL.format(port=superlink_port, **vars(door)) if door else "",
    )


def run(lab: Lab) -> None:
    """Run nginx. Reload it after a renewal, and end it if the supervisor is killed."""
    end_with_supervisor()
    launch = lab.launch()
    if launch.compose:
        config = configuration(launch.port, Address("", GATEWAY_PORT), _host_door())
    else:
        config = configuration(launch.port, parse_listen(launch.gateway))
    folder = lab.state / "gateway"
    folder.mkdir(exist_ok=True)
    files.write(folder / "nginx.conf", config)
    identity = lab.gateway_identity.read_bytes()
    server = subprocess.Popen([nginx(), "-p", "./", "-c", "nginx.conf"], cwd=folder)
    while server.poll() is None:
        time.sleep(0.5)
        with suppress(OSError):
            if (current := lab.gateway_identity.read_bytes()) != identity:
                identity = current
                server.send_signal(signal.SIGHUP)


def _host_door() -> HostDoor:
    """The host's connections come from the default router, on the interface that leads to it.

    Publishing on 127.0.0.1 is not enough: before Docker 28, a neighbour on the host's network can
    reach such a port too. Its packets keep their own source address, by which they are refused.
    """
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    routers = [int(route[2], 16) for route in routes if route[1] == "00000000"]
    if not routers:
        raise FedtabError("the coordinator's container has no network that leads to its host")
    router = socket.inet_ntoa(routers[0].to_bytes(4, sys.byteorder))
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((router, 1))  # Sends nothing, but picks the interface.
        own_address = probe.getsockname()[0]
    return HostDoor(own_address, "all" if os.environ.get("FEDTAB_IN_VM") else router)


def _user_directive() -> str:
    """Root's workers run as nobody. Left to itself, nginx may name a group that doesn't exist."""
    if os.geteuid():
        return ""
    return f"user nobody {grp.getgrgid(pwd.getpwnam('nobody').pw_gid).gr_name};"


def _has_ipv6() -> bool:
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False
