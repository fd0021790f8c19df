"""`fedtab site check` against a real gateway, with one thing wrong at a time."""

import json
import shutil
import sys

import pytest

from deploy.config import pki
from tests.deployments.labs import GATEWAY, TABLE
from tests.e2e.harness import wait_for


@pytest.fixture(scope="module")
def spare(lab):
    """The zip of a site that is admitted, but not running."""
    lab.command("add-site", "spare")
    yield lab.folder / "kits" / "spare.zip"
    lab.command("revoke", "spare")


@pytest.fixture
def kit(spare, tmp_path):
    shutil.unpack_archive(spare, tmp_path)
    return tmp_path / "spare"


@pytest.fixture
def problems(lab):
    """Checks a kit on the first site's host, and returns what failed."""
    host = lab.sites[0].host

    def check(kit, *options, prefix=()):
        process = host.start(*prefix, "fedtab", "site", "check", kit, "--json", *options)
        out, err = process.communicate(timeout=120)
        assert err == ""
        found = json.loads(out)
        failed = [check for check in found["checks"] if check["status"] == "failed"]
        assert (found["ok"], process.returncode) == ((False, 1) if failed else (True, 0))
        assert all(check["fix"] for check in failed)
        return [check["problem"] for check in failed]

    return check


def point(kit, address):
    settings = kit / "site.toml"
    settings.write_text(settings.read_text().replace(GATEWAY, address))


def test_a_sound_kit_passes_and_stays_free_to_start(lab, kit, problems):
    assert problems(kit, "--data", TABLE) == []
    assert "spare" not in lab.online()


@pytest.mark.parametrize(
    ("address", "problem"),
    [
        ("nobody.test:9092", "name not resolved"),
        ("coordinator.test:9000", "port closed"),
        ("other.test:9092", "wrong host name"),
        ("10.77.0.1:9092", "wrong host name"),
    ],
)
def test_a_wrong_address(kit, problems, address, problem):
    point(kit, address)
    assert problems(kit) == [problem]


def test_the_advice_for_a_wrong_host_name_works(lab, kit, problems):
    point(kit, "10.77.0.1:9092")
    lab.command("renew", "--alias", "10.77.0.1")
    wait_for(lambda: problems(kit) == [])


def test_a_port_that_doesn_t_speak_tls(lab, kit, problems):
    point(kit, "coordinator.test:8000")
    server = lab.host.start(sys.executable, "-u", "-m", "http.server", "-d", kit / "none", "8000")
    try:
        server.stdout.readline()
        assert problems(kit) == ["not TLS"]
    finally:
        server.kill()
        server.communicate()


def test_the_ca_of_another_lab(kit, problems):
    (kit / "ca.crt").write_bytes(pki.make_ca().public)
    assert problems(kit) == ["wrong CA"]


@pytest.mark.parametrize(
    ("offset", "expected"),
    [
        ("+30s", ["clock skew"]),
        ("-200s", []),
        ("-400s", ["clock skew"]),
        ("-3d", ["clock skew"]),
        ("+900d", ["certificate expired"]),
    ],
)
def test_a_wrong_clock_is_not_taken_for_a_bad_key(kit, problems, offset, expected):
    assert problems(kit, prefix=["faketime", "--exclude-monotonic", "-f", offset]) == expected


def test_an_unknown_key_and_a_damaged_one(kit, problems):
    (kit / "site.key").write_bytes(pki.make_site_key().private)
    assert problems(kit) == ["key unknown or revoked"]
    (kit / "site.key").write_text("lost in the post")
    assert problems(kit) == ["unreadable key"]


def test_a_key_that_is_online_is_told_and_left_alone(lab, kit, problems):
    running = lab.sites[0]
    node = [process.pid for process in running.host.processes()]
    shutil.copy(running.kit / "site.key", kit)

    assert problems(kit) == ["key already online"]
    assert problems(running.kit) == []
    assert running.name in lab.online()
    assert [process.pid for process in running.host.processes()] == node


def test_another_release_of_flower(kit, problems, tmp_path):
    (tmp_path / "flwr-1.7.0.dist-info").mkdir()
    (tmp_path / "flwr-1.7.0.dist-info" / "METADATA").write_text("Name: flwr\nVersion: 1.7.0\n")
    first_on_path = ["sh", "-c", 'PYTHONPATH="$0:$PYTHONPATH" exec "$@"', tmp_path]
    assert problems(kit, prefix=first_on_path) == ["version mismatch"]


def test_a_table_that_is_missing_or_is_no_table(kit, problems):
    assert problems(kit, "--data", kit / "absent.csv") == ["unreadable data"]
    (kit / "broken.parquet").write_bytes(b"PAR1 and no more")
    assert problems(kit, "--data", kit / "broken.parquet") == ["unreadable data"]


def test_a_table_too_large_for_the_memory(kit, problems):
    table = kit / "sparse.csv"
    with table.open("wb") as file:
        file.truncate(2**41)
    assert problems(kit, "--data", table) == ["too little memory"]
    table.unlink()
