import tomllib
from pathlib import Path

import pytest

from deploy.flower.connections import Connection, read_connection, save_connection
from fedtab.errors import FedtabError

OURS = Connection("local-deployment", "127.0.0.1:5", Path('/a "b" $c/ca.crt'))


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    return tmp_path / "config.toml"


def test_a_new_config_gets_flowers_defaults_too(config):
    save_connection(OURS)
    assert read_connection("local-deployment") == OURS
    assert tomllib.loads(config.read_text())["superlink"]["default"] == "local"


def test_the_users_own_entry_of_that_name_is_kept_once(config):
    config.write_text('# mine\n[superlink.local-deployment]\naddress = "x:1"\ninsecure = true\n')
    assert save_connection(OURS) == "local-deployment-before"
    assert save_connection(OURS) is None
    assert read_connection("local-deployment") == OURS
    assert read_connection("local-deployment-before").insecure
    assert config.read_text().startswith("# mine\n")


def test_a_linked_config_stays_linked(config):
    (target := config.with_name("dotfile")).write_text("[other]\nkey = 1\n")
    config.symlink_to(target)
    save_connection(OURS)
    assert config.is_symlink()
    assert tomllib.loads(target.read_text()).keys() == {"other", "superlink"}


def test_a_broken_config_is_left_alone(config):
    config.write_text("[oops")
    with pytest.raises(FedtabError, match="can't read the Flower config"):
        save_connection(OURS)
    assert config.read_text() == "[oops"


def test_a_user_without_a_home_is_told_what_to_set(monkeypatch):
    for name in ("FLWR_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.getuid", lambda: 54321)
    with pytest.raises(FedtabError, match="Set FLWR_HOME"):
        save_connection(OURS)
