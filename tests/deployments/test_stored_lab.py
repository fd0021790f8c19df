"""A lab, its kits and its interrupted runs as the first release left them. See tests/stored."""

import json
import shlex
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import yaml

from deploy.config import pki
from deploy.config.lab_folder import Lab
from deploy.services.processes import free_port
from tests.e2e.harness import ROOT, Checkout, summary_of, wait_for
from tests.needs import require

STORED = ROOT / "tests" / "stored" / "format-1"


def restore(folder):
    """Put the stored files in `folder`, on a free port and with new keys."""
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    shutil.copytree((folder / "kit").rename(folder / "north"), folder / "south")
    port = str(free_port())
    for path in [*folder.glob("*/**/*.toml"), folder / "site.service"]:
        text = path.read_text().replace("/srv/study", str(folder)).replace("19092", port)
        if path.parent.name == "south":
            text = text.replace("north", "south").replace("min-count = 6", "min-count = 5")
        path.write_text(text)
    Lab(folder / "lab").create(["localhost"])
    for site in ("north", "south"):
        key = pki.make_site_key()
        (folder / "lab" / "roster" / f"{site}.pub").write_bytes(key.public)
        (folder / site / "site.key").write_bytes(key.private)
        shutil.copy(folder / "lab" / "ca.crt", folder / site)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """North is started by its unit's command, and south by its compose file's."""
    require(shutil.which("nginx", path="/usr/sbin"), "needs nginx; .ci/deployments installs it")
    study = Checkout(tmp_path_factory.mktemp("study"))
    restore(folder := study.folder)
    unit = (folder / "site.service").read_text().partition("ExecStart=")[2].splitlines()[0]
    service = yaml.safe_load((folder / "south" / "compose.yaml").read_text())["services"]["site"]
    health = f"127.0.0.1:{free_port()}"
    outside = {"python": sys.executable, "/opt/kit": "south", "127.0.0.1:9099": health}
    command, probe = (
        ["tables/south.csv" if "/opt/data" in word else outside.get(word, word) for word in words]
        for words in (service["command"], service["healthcheck"]["test"][1:])
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    try:
        study.run("fedtab", "lab", "up", "lab")
        study.start("fedtab", *shlex.split(unit)[1:], **quiet)
        study.start(*command, **quiet)
        wait_for(lambda: len(list(folder.glob("*/state/node-id"))) == 2, 120)
        study.run(*probe)
        told = study.run("fedtab", "run", "--on", "lab", status=1).stderr
        assert 'site "south": it has not approved the app code' in told
        study.run("fedtab", "site", "approve", "south")
        yield study
    finally:
        study.clean_up()


def test_it_trains_under_the_old_policy_and_goes_on_with_the_audit_log(study):
    config = 'label="days" hidden-layers="4" num-server-rounds=2'
    study.run("fedtab", "run", "--on", "lab", "--out", "again", "-c", config)
    again, stored = summary_of(study.folder / "again"), summary_of(STORED / "runs" / "regression")
    assert again["min_count"] == 6
    assert again["metrics"]["test"] == pytest.approx(stored["metrics"]["test"], rel=1e-3)
    assert "# Our data protection" in (study.folder / "north" / "policy.toml").read_text()

    old = (STORED / "kit" / "state" / "audit.jsonl").read_text()
    log = (study.folder / "north" / "state" / "audit.jsonl").read_text()
    assert log.startswith(old)
    new = [e for e in map(json.loads, log.splitlines()) if e["run"] == again["run_id"]]
    for before, after in zip(map(json.loads, old.splitlines()), new, strict=True):
        assert after.keys() >= before.keys()
        assert after["sent"]["structure.json"].keys() >= before["sent"]["structure.json"].keys()


@pytest.mark.parametrize("strategy", ["fedyogi", "scaffold", "fedproto"])
def test_an_interrupted_run_goes_on_as_it_would_have(study, strategy):
    run = study.folder / "interrupted" / strategy
    unbroken = pd.read_csv(run / "unbroken.csv")
    rounds = f"num-server-rounds={len(unbroken)}"
    study.run("fedtab", "run", "--on", "lab", "--resume", run, "-c", rounds)
    losses = ["train_loss", "loss"]
    pd.testing.assert_frame_equal(
        pd.read_csv(run / "history.csv")[losses], unbroken[losses], rtol=1e-4
    )
    assert study.run("fedtab", "predict", run, "tables/north.csv").stdout.count("\n") == 91
