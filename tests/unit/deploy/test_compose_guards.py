"""What is decided before Docker is called."""

import socket

import pytest
import yaml

from deploy.config.address import Address
from deploy.config.kit import SiteLaunch
from deploy.config.lab_folder import Launch
from deploy.config.proxy import Proxy
from deploy.containers import compose, docker
from deploy.lab import coordinator, membership
from deploy.services import gateway
from deploy.site import kit_zip, lifecycle
from fedtab.errors import FedtabError, UsageError


@pytest.fixture
def lab(tmp_path):
    return membership.init(tmp_path / "lab", "localhost", ["a"], [], "")


@pytest.fixture
def calls(monkeypatch):
    """Stands in for Docker."""
    made = []
    monkeypatch.setattr(docker, "call", lambda command, _: made.append(command) or "")
    monkeypatch.setattr(docker, "engine", lambda: "Debian")
    monkeypatch.setattr(docker, "compose", lambda: ("docker", "compose"))
    monkeypatch.setattr(docker, "image", lambda role: role)
    return made


def test_containers_run_as_the_user_and_replace_the_kit_s_compose_file(lab, calls, monkeypatch):
    kit = kit_zip.open_kit(lab.kit_zip("a"))
    (kit.folder / "compose.yaml").write_text("services: {site: {privileged: true}}")
    monkeypatch.setattr(compose.os, "geteuid", lambda: 1234)
    monkeypatch.setattr(compose.os, "getegid", lambda: 56)

    compose.start_site(kit, lab.folder / "table.csv")

    service = yaml.safe_load((kit.folder / "compose.yaml").read_text())["services"]["site"]
    assert service["user"] == "1234:56"
    assert not {"privileged", "ports"} & service.keys()
    assert len(calls) == 1


def test_a_site_s_container_gets_the_coordinator_s_line_of_etc_hosts(calls, monkeypatch, tmp_path):
    lab = membership.init(tmp_path / "lab", "fl.example.org", ["a"], [], "")
    kit = kit_zip.open_kit(lab.kit_zip("a"))
    hosts = tmp_path / "hosts"
    hosts.write_text("#192.0.2.1 fl.example.org\n\n192.0.2.2 other\n192.0.2.3 fl FL.example.org\n")
    monkeypatch.setattr(compose, "_HOSTS", hosts)

    compose.start_site(kit, tmp_path / "table.csv")

    service = yaml.safe_load((kit.folder / "compose.yaml").read_text())["services"]["site"]
    assert service["extra_hosts"] == ["fl.example.org:192.0.2.3"]


def test_root_is_told_of_a_table_that_its_containers_can_t_read(lab, calls, monkeypatch, tmp_path):
    kit = kit_zip.open_kit(lab.kit_zip("a"))
    (tmp_path / "table.csv").touch(0o600)
    monkeypatch.setattr(compose.os, "geteuid", lambda: 0)
    with pytest.raises(UsageError, match="chgrp 10001"):
        compose.start_site(kit, tmp_path / "table.csv")
    assert calls == []


def test_a_folder_that_holds_the_ca_s_key_is_never_mounted(lab, calls, tmp_path):
    with pytest.raises(UsageError, match=r"ca\.key"):
        compose.start_coordinator(lab, Launch(1, str(tmp_path), compose=True), {})
    assert calls == []


def test_a_container_can_t_join_a_lab_on_loopback(lab, calls):
    with pytest.raises(UsageError, match="loopback"):
        lifecycle.prepare(
            kit_zip.open_kit(lab.kit_zip("a")), SiteLaunch("table.csv", compose=True), Proxy()
        )
    assert lab.settings().listen == "127.0.0.1:9092"


def test_a_container_can_t_use_a_proxy_on_loopback(calls, tmp_path):
    lab = membership.init(tmp_path / "lab", "fl.example.org", ["a"], [], "")
    kit, launch = kit_zip.open_kit(lab.kit_zip("a")), SiteLaunch("table.csv", compose=True)
    with pytest.raises(UsageError, match="can't reach the proxy http://localhost:3128"):
        lifecycle.prepare(kit, launch, Proxy("http", "localhost", 3128))


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a program on the PATH that only prints a text."""

    def stand_in(name, text, stream):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{text}' >&{stream}\n")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    return stand_in


@pytest.mark.parametrize(("option", "name"), [("rootless", "rootless"), ("userns", "userns-remap")])
def test_a_docker_that_maps_users_is_refused_by_name(stand_in, option, name):
    stand_in("docker", f"Debian\t[name=seccomp,profile=builtin name={option} name=cgroupns]", 1)
    with pytest.raises(FedtabError, match=f"doesn't work with {name}"):
        docker.engine.__wrapped__()


@pytest.mark.parametrize(
    ("about", "fault"),
    [
        ("nginx version: nginx/1.14.2 --with-http_ssl_module", "is version 1.14.2"),
        ("nginx/1.20.1 built with OpenSSL 1.0.2k --with-http_ssl_module", "lacks TLS 1.3"),
        ("nginx version: nginx/1.28.0", "lacks TLS 1.3"),
    ],
)
def test_an_nginx_that_won_t_do_is_named(stand_in, lab, about, fault):
    stand_in("nginx", about, 2)
    with pytest.raises(FedtabError, match=f"needs nginx 1.15.3 or later.*{fault}"):
        coordinator.prepare(lab, coordinator.launch_for(lab, None, None, in_compose=False))


def test_a_busy_gateway_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = Address(*busy.getsockname())
        with pytest.raises(FedtabError, match=f"{address}: Address already in use"):
            gateway.require_free(address)
