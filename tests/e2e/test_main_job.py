"""The main job, by each of the ways in which a user starts it."""

import io
import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import ExitStack

import pandas as pd
import pytest

from deploy.config import pki
from deploy.config.kit import Kit, SitePolicy, SiteSettings
from deploy.config.lab_folder import Lab
from deploy.services.processes import free_port
from tests.e2e.harness import BIN, QUICK, ROOT, history_of, summary_of, wait_for, write_sites

OUTPUTS = {"model.keras", "schema.json", "summary.json", "history.csv", "report.html"}


def test_the_demo_learns_digits_and_predicts(checkout):
    told = checkout.run("fedtab", "demo").stderr
    (run,) = (checkout.folder / "runs").iterdir()
    assert {path.name for path in run.iterdir()} >= OUTPUTS
    assert summary_of(run)["metrics"]["server"]["accuracy"] >= 0.95
    assert "round 1/" in told
    assert "val.csv" in told
    assert "\x1b" not in told
    assert checkout.processes() == []
    assert not (checkout.folder / ".flwr" / "config.toml").exists()

    val = checkout.folder / "data" / "digits" / "server_data" / "val.csv"
    printed = checkout.run("fedtab", "predict", run, val)
    assert not printed.stderr
    predicted = pd.read_csv(io.StringIO(printed.stdout))
    assert (predicted.prediction == pd.read_csv(val).Label).mean() >= 0.95

    page = (run / "report.html").read_text()
    (run / "report.html").unlink()
    checkout.run("fedtab", "report", run)
    assert (run / "report.html").read_text() == page


def test_flwr_run_trains_on_what_up_started_and_edits_take_effect(checkout):
    sites = ["St Mary's $HOME", 'Zürich "West"']
    data = write_sites(checkout.folder / "my data", sites)
    config = checkout.folder / ".flwr" / "config.toml"
    config.parent.mkdir()
    mine = '# my notes\n[superlink]\ndefault = "mine"\n\n[superlink.mine]\naddress = "a:1" # keep\n'
    config.write_text(mine)

    checkout.run("fedtab", "up", data)
    assert config.read_text().startswith(mine)
    listed = checkout.status()["sites"]
    assert [(site["name"], site["online"]) for site in listed] == [(site, True) for site in sites]
    nodes = [p.pid for p in checkout.processes() if "flower-supernode" in p.cmdline()]
    assert sorted(nodes) == sorted(site["pid"] for site in listed)
    listening = [c for p in checkout.processes() for c in p.net_connections() if not c.raddr]
    assert [c.laddr.ip for c in listening] == ["127.0.0.1"]
    assert {stat.S_IMODE(key.stat().st_mode) for key in config.parent.rglob("*.key")} == {0o600}
    checkout.run("fedtab", "up", data)
    assert checkout.status()["sites"] == listed

    assert "round 1/" in checkout.run("flwr", "run", ".", "local-deployment", "--stream").stdout
    (run,) = (checkout.folder / "runs").iterdir()
    assert summary_of(run)["status"] == "completed"
    assert summary_of(run)["run_id"] == run.name
    assert json.loads(checkout.run("fedtab", "check", "--on", "local-deployment", "--json").stdout)

    (checkout.folder / "mine.py").write_text(
        "import keras\n\ndef build(inputs, outputs):\n"
        "    return keras.Sequential([keras.Input((inputs,)), keras.layers.Dense(outputs)])\n"
    )
    own = "num-server-rounds=2 compare-local=false model="
    checkout.run("fedtab", "run", "--on", "local-deployment", "-c", f"{own}mine:build")
    (checkout.folder / "mine.py").rename(checkout.folder / "fedtab" / "mine.py")
    checkout.run("fedtab", "run", "--on", "local-deployment", "-c", f"{own}fedtab.mine:build")
    log = checkout.run("fedtab", "logs").stdout
    assert "\nround 2/2: " in log
    assert "fedtab event" not in log

    with (checkout.folder / "clientapp" / "training.py").open("a") as training:
        training.write("\nfrom fedtab.errors import FedtabError\n")
        training.write("def train(*_):\n    raise FedtabError('an edit')\n")
    told = checkout.run("flwr", "run", ".", "local-deployment", "--stream").stdout
    assert 'site "St Mary\'s $HOME" failed in round 1: an edit' in told

    checkout.run("fedtab", "down")
    assert checkout.processes() == []
    assert "no deployment is up" in checkout.run("fedtab", "status", status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_ending_the_command_leaves_no_process_and_no_key(checkout, number):
    (temporary := checkout.folder / "tmp").mkdir()
    checkout.env["TMPDIR"] = str(temporary)
    data, run = write_sites(checkout.folder / "data", ["only"]), checkout.folder / "run"
    endless = f"{QUICK} num-server-rounds=100000"
    with (checkout.folder / "log").open("w") as log:
        process = checkout.start("fedtab", "run", data, "--out", run, "-c", endless, stderr=log)
    wait_for(lambda: history_of(run), 120)
    assert list(temporary.rglob("*.key"))
    process.send_signal(number)
    process.communicate(timeout=60)
    wait_for(lambda: not checkout.processes(), 30 if number == signal.SIGKILL else 0)
    assert list(temporary.iterdir()) == []
    assert number == signal.SIGKILL or "--resume" in (checkout.folder / "log").read_text()


def test_a_broken_table_is_named_and_none_of_its_cells_is(checkout):
    data, run = write_sites(checkout.folder / "data", ["good", "bad"]), checkout.folder / "run"
    table = data / "client_data" / "bad.csv"
    frame = pd.read_csv(table)
    frame["a"] = [f"PLANTED-{row}" for row in range(len(frame))]
    frame.loc[3, "b"] = 987654.321
    frame.to_csv(table, index=False)
    told = checkout.run("fedtab", "run", data, "--out", run, status=1).stderr
    assert '"bad"' in told
    assert 'column "a"' in told
    received = told.encode() + b"".join(p.read_bytes() for p in run.rglob("*.*"))
    assert b"PLANTED" not in received
    assert b"987654" not in received


def test_the_app_runs_under_stock_flower_and_a_site_of_ours_joins_in(checkout):
    data = write_sites(checkout.folder / "data", ["one", "two"])
    lab, port, run = Lab(checkout.folder / "lab"), free_port(), checkout.folder / "run"
    lab.create()
    (checkout.folder / ".flwr").mkdir()
    (checkout.folder / ".flwr" / "config.toml").write_text(
        f'[superlink.stock]\naddress = "127.0.0.1:{port}"\n'
        f'root-certificates = "{lab.ca_certificate}"\n'
    )
    checkout.env |= {"KERAS_BACKEND": "jax", "KERAS_NNX_ENABLED": "true"}
    with ExitStack() as stack:
        log = stack.enter_context((checkout.folder / "stock.log").open("w"))

        def serve(*command):
            process = checkout.start(*command, stdout=log, stderr=log, start_new_session=True)
            stack.callback(process.wait)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)

        serve(
            *("flower-superlink", "--host=127.0.0.1", f"--port={port}", "--enable-supernode-auth"),
            *(f"--ssl-ca-certfile={lab.ca_certificate}", f"--ssl-certfile={lab.certificate}"),
            *(f"--ssl-keyfile={lab.key}", "--disable-runtime-dependency-installation"),
        )
        wait_for(lambda: "Uvicorn running" in (checkout.folder / "stock.log").read_text())
        for site in ("one", "two"):
            key, path = pki.make_site_key(), lab.folder / f"{site}.key"
            path.write_bytes(key.private)
            path.with_suffix(".pub").write_bytes(key.public)
            named = ["--name", site] * (site == "one")  # The other is asked for its name.
            checkout.run("flwr", "supernode", "register", path.with_suffix(".pub"), "stock", *named)
            if site == "one":
                kit, settings = Kit(checkout.folder / site), SiteSettings(site, f"127.0.0.1:{port}")
                ca = lab.ca_certificate.read_bytes()
                kit.create(settings, SitePolicy(code="any"), ca, key.private)
                table = data / "client_data" / "one.csv"
                serve(sys.executable, "-m", "deploy.services", "site", kit.folder, "--data", table)
                continue
            serve(
                *("flower-supernode", f"--superlink=127.0.0.1:{port}", f"--port={free_port()}"),
                *(f"--root-certificates={lab.ca_certificate}", "--host=127.0.0.1"),
                f"--auth-supernode-private-key={path}",
                f'--node-config=data="{data}/client_data/{site}.csv"',
            )
        config = f'{QUICK} num-server-rounds=1 sites="one,two"'
        checkout.run("fedtab", "run", "--on", "stock", "--out", run, "-c", config)
    assert summary_of(run)["status"] == "completed"
    assert history_of(run)[0]["sites"] == "2"


def test_fifty_simulated_sites_train(checkout):
    data = write_sites(checkout.folder / "data", [f"site-{n:02}" for n in range(50)], rows=80)
    run, config = checkout.folder / "run", f"{QUICK} num-server-rounds=3 learning-rate=0.05"
    checkout.run("fedtab", "run", data, "--simulate", "--out", run, "-c", config)
    assert [row["sites"] for row in history_of(run)] == ["50"] * 3
    assert summary_of(run)["metrics"]["test"]["accuracy"] > 0.8
    wait_for(lambda: not checkout.processes(), 15)


def test_the_demo_works_when_installed_from_git(checkout, tmp_path_factory):
    """That builds a wheel of the last commit, and installs it far from the checkout."""
    place = tmp_path_factory.mktemp("installed")
    uv = [BIN / "uv", "--quiet"]
    package = f"fedtab @ git+file://{ROOT}"
    subprocess.run([*uv, "venv", "--python", sys.executable, place / "venv"], check=True)
    pins = ["--constraints", ROOT / "requirements" / "runtime.txt"]
    subprocess.run([*uv, "pip", "install", "--python", place / "venv", *pins, package], check=True)
    checkout.folder = place
    checkout.env |= {"PATH": os.defpath, "PYTHONDONTWRITEBYTECODE": ""}
    config = "num-server-rounds=3 compare-local=false"
    checkout.run(place / "venv" / "bin" / "fedtab", "demo", "--out", "run", "-c", config)
    assert summary_of(place / "run")["status"] == "completed"
    checkout.env["PATH"] = str(BIN)
