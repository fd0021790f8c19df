import re
import tomllib
from pathlib import Path

import pytest

from deploy.cli.options import overrides
from fedtab.errors import UsageError
from fedtab.training.config import RunConfig, config_values, parse_config
from fedtab.training.continuing import resumed_config

ROOT = Path(__file__).parents[3]


def test_pyproject_the_docs_and_the_code_have_the_same_keys():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    assert declared == config_values(RunConfig())
    assert parse_config(declared) == RunConfig()
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert set(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)) == set(declared)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("num-server-rounds", 0),
        ("num-server-rounds", 2.5),
        ("batch-size", True),
        ("learning-rate", float("nan")),
        ("hidden-layers", "64,,x"),
        ("model", "os.system"),
        ("strategy", "FedAvg"),
        ("seed", "auto"),
        ("site-dropout", 1),
        ("compare-local", "no"),
        ("label", " "),
        ("ignore-columns", ["a"]),
    ],
)
def test_a_wrong_value_is_named_with_what_is_allowed(key, value):
    with pytest.raises(UsageError, match=f"{key} must be .*, but is"):
        parse_config({key: value})


def test_all_mistakes_are_told_at_once_with_a_guess():
    with pytest.raises(UsageError, match=r"(?s)Did you mean local-epochs\?.*quorum must be"):
        parse_config({"local_epochs": 1, "quorum": 0})


def test_options_are_read_as_flwr_run_reads_them(tmp_path):
    line = """label='a b' hidden-layers="8,4" model=mlp learning-rate=1e-2 compare-local=false"""
    assert parse_config(overrides([line, "seed=3"])) == RunConfig(
        "a b", model="mlp", hidden_layers=(8, 4), learning_rate=0.01, compare_local=False, seed=3
    )
    (tmp_path / "c.toml").write_text("seed = 4\n")
    assert overrides([str(tmp_path / "c.toml")]) == {"seed": 4}
    with pytest.raises(UsageError, match='"oops" is not one'):
        overrides(["seed=1 oops"])


def test_a_resumed_run_keeps_its_config():
    before = RunConfig(seed=5, model="mlp", num_server_rounds=3)
    longer = resumed_config(before, {"num-server-rounds": 9, "seed": 5}, trained=True)
    assert longer == RunConfig(seed=5, model="mlp", num_server_rounds=9)
    with pytest.raises(UsageError, match="seed from 5 to 6"):
        resumed_config(before, {"seed": 6}, trained=True)
    assert resumed_config(before, {"seed": 6}, trained=False).seed == 6
