"""One deployment of three real sites, to which everything that can go wrong is done."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import pandas as pd
import psutil
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

import fedtab
from serverapp.storage.checkpoint import Checkpoints
from tests.e2e.harness import (
    QUICK,
    Checkout,
    history_of,
    last_weights,
    summary_of,
    wait_for,
    write_sites,
)
from tests.needs import require
from tests.privacy import STUDY
from tests.tables import save

SITES = ["basel", "lyon", "turin"]
ROUNDS = 6


class Federation(Checkout):
    def __init__(self, folder):
        super().__init__(folder)
        self.data = write_sites(folder / "data", SITES)
        self.signs = folder / "signs"
        shutil.copy(Path(__file__).with_name("mischief.py"), folder / "clientapp")
        with (folder / "clientapp" / "training.py").open("a") as training:
            training.write("\nfrom clientapp.mischief import wrap\n")
            training.write(f"train = wrap(train, {str(self.signs)!r})\n")

    def plan(self, **actions):
        shutil.rmtree(self.signs, ignore_errors=True)
        self.signs.mkdir()
        (self.signs / "plan.json").write_text(json.dumps(actions))

    def submit(self, out, config=""):
        options = ["--out", out, "-c", f"{QUICK} num-server-rounds={ROUNDS} {config}"]
        return self.start("fedtab", "run", "--on", "local-deployment", *options)

    def train(self, out, config="", status=0):
        return self.finish(self.submit(out, config), status)

    def resume(self, run, config="", status=0):
        options = ["--resume", run, "-c", config]
        return self.run("fedtab", "run", "--on", "local-deployment", *options, status=status)

    def worker_in(self, site, round_):
        sign = self.signs / f"{site}-{round_}.pid"
        return int(wait_for(lambda: sign.exists() and sign.read_text()))

    def go(self):
        (self.signs / "go").touch()

    def supernode(self, site):
        return next(psutil.Process(s["pid"]) for s in self.status()["sites"] if s["name"] == site)

    def wait_until_whole(self):
        wait_for(lambda: [site["online"] for site in self.status()["sites"]] == [True] * 3, 120)

    @contextmanager
    def without(self, *sites):
        """Keep sites away: their SuperNodes sign off, and their supervisors are frozen."""
        nodes = [self.supernode(site) for site in sites]
        supervisors = [node.parent() for node in nodes]
        try:
            for node, supervisor in zip(nodes, supervisors, strict=True):
                supervisor.suspend()
                node.terminate()
            wait_for(lambda: sum(not s["online"] for s in self.status()["sites"]) == len(sites))
            yield
        finally:
            for supervisor in supervisors:
                supervisor.resume()


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    federation = Federation(tmp_path_factory.mktemp("faults"))
    try:
        federation.run("fedtab", "up", federation.data)
        yield federation
    finally:
        federation.clean_up()


@pytest.fixture
def federation(deployment):
    deployment.plan()
    deployment.wait_until_whole()
    return deployment


@pytest.fixture(scope="module")
def undisturbed(deployment):
    deployment.plan()
    deployment.wait_until_whole()
    deployment.train(deployment.folder / "undisturbed")
    return deployment.folder / "undisturbed"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def failures(run):
    return {(f["site"], f["round"]): f["reason"] for f in summary_of(run)["failures"]}


def sites_by_round(run):
    return [int(row["sites"]) for row in history_of(run)]


def test_the_order_of_replies_does_not_change_a_bit(undisturbed, federation, run):
    federation.plan(basel={"1": "slow", "3": "slow"}, lyon={"2": "slow"}, turin={"4": "slow"})
    federation.train(run)
    assert last_weights(run) == last_weights(undisturbed)


def test_forked_sites_hold_nothing_of_each_other(undisturbed, federation):
    require(os.geteuid() == 0, "reading another process's memory needs root")
    secrets = {}
    for site in ("basel", "lyon"):
        path = federation.folder / f".flwr/fedtab/local-deployment/sites/{site}/site.key"
        key = load_ssh_private_key(path.read_bytes(), None).private_numbers().private_value
        cells = pd.read_csv(federation.data / "client_data" / f"{site}.csv").a.to_numpy()
        secrets |= {(site, "key"): key.to_bytes(32, "little"), (site, "rows"): cells[:8].tobytes()}

    def held_by(supervisor):
        found = set()
        for process in (supervisor, *supervisor.children(recursive=True)):
            maps = Path(f"/proc/{process.pid}/maps").read_text()
            with Path(f"/proc/{process.pid}/mem").open("rb", 0) as memory:
                for start, end in re.findall(r"^(\w+)-(\w+) rw", maps, re.MULTILINE):
                    with suppress(OSError):
                        size = int(end, 16) - memory.seek(int(start, 16))
                        content = memory.read(size) if size < 2**29 else b""
                        found |= {name for name, secret in secrets.items() if secret in content}
        return found

    assert held_by(federation.supernode("lyon").parent()) == {("lyon", "key"), ("lyon", "rows")}
    assert not held_by(psutil.Process(federation.status()["superlink_pid"]).parent())


def test_a_masked_round_asks_again_when_a_worker_is_killed(federation):
    federation.plan(lyon={"3": "wait"})
    run = federation.folder / "masked"
    config = f'{QUICK} num-server-rounds={ROUNDS} secure-aggregation=true out="{run}"'
    process = federation.start("flwr", "run", ".", "local-deployment", "--stream", "-c", config)
    psutil.Process(federation.worker_in("lyon", 3)).kill()
    federation.go()
    assert "sums of at least 3 sites" in federation.finish(process).stdout
    assert "killed" in failures(run)["lyon", 3]
    assert sites_by_round(run) == [3] * ROUNDS
    assert summary_of(run)["secure_aggregation"]["void_rounds"] == []


def test_a_private_run_needs_only_a_study_and_epsilon(federation, run):
    study = save(STUDY, federation.folder / "declared.toml")
    config = f'epsilon=8 study="{study}" out="{run}" compare-local=false'
    told = federation.run("flwr", "run", ".", "local-deployment", "--stream", "-c", config).stdout
    assert "differentially private for each row, with epsilon 8 and delta 1e-05" in told
    assert summary_of(run)["privacy"]["colluders"] is None
    rows = pd.read_csv(federation.data / "client_data" / "lyon.csv")
    assert (fedtab.load(run).predict(rows) == rows.Label).mean() > 0.7

    check = "fedtab", "check", "--on", "local-deployment", "--study", study, "-c", "epsilon=8"
    found = json.loads(federation.run(*check, "--json").stdout)
    assert list(found["sites"]) == ["all sites, with noise"]
    assert "cost each site as much as a run with epsilon=2" in found["notes"][0]


def test_two_runs_at_once_are_both_right(undisturbed, federation, tmp_path):
    federation.train(tmp_path / "alone", "seed=7")
    federation.plan(basel={"*": "slow"})
    both = [federation.submit(tmp_path / "first"), federation.submit(tmp_path / "second", "seed=7")]
    for process in both:
        federation.finish(process)
    assert last_weights(tmp_path / "first") == last_weights(undisturbed)
    assert last_weights(tmp_path / "second") == last_weights(tmp_path / "alone")
    assert last_weights(tmp_path / "second") != last_weights(undisturbed)


def test_a_site_that_raises_or_dies_is_named_and_gets_a_new_worker(federation, run):
    federation.plan(basel={"1": "raise", "3": "kill"}, lyon={"2": "memory", "4": "segfault"})
    told = federation.train(run).stderr
    found = failures(run)
    assert list(found) == [("basel", 1), ("lyon", 2), ("basel", 3), ("lyon", 4)]
    assert "raised ValueError at clientapp/mischief.py" in found["basel", 1]
    assert "ran out of memory" in found["lyon", 2]
    assert "was killed" in found["basel", 3]
    assert "Segmentation fault" in found["lyon", 4]
    assert all(f'site "{s}" failed in round {r}: {why}' in told for (s, r), why in found.items())
    assert sites_by_round(run) == [2, 2, 2, 2, 3, 3]
    assert federation.worker_in("basel", 1) != federation.worker_in("basel", 2)
    assert "PLANTED" not in told + (run / "summary.json").read_text()
    assert "PLANTED" in federation.start("fedtab", "logs", "basel").communicate()[0]


def test_a_worker_that_hangs_in_native_code_is_cut_off(federation, run):
    federation.train(run.with_name("warm-up"))
    federation.plan(lyon={str(ROUNDS): "hang"})
    federation.train(run, "round-timeout=10")
    assert failures(run) == {("lyon", ROUNDS): "it was cut off after round-timeout = 10 s"}
    assert not psutil.pid_exists(federation.worker_in("lyon", ROUNDS))
    assert set(Checkpoints(run).load().assessments) == set(SITES)


def test_unsound_replies_are_left_out_by_name(federation, run):
    federation.plan(basel={"2": "nan"}, lyon={"3": "shape"}, turin={"4": "rows"})
    federation.train(run)
    found = failures(run)
    assert "NaN" in found["basel", 2]
    assert "wrong shape" in found["lyon", 3]
    assert "row count" in found["turin", 4]
    assert sites_by_round(run) == [3, 2, 2, 2, 3, 3]
    assert all(float(row["loss"]) < 2 for row in history_of(run))


@pytest.mark.parametrize(("action", "reason"), [("nan", "diverged"), ("raise", "ValueError")])
def test_a_run_that_learns_nothing_fails_and_says_why(federation, run, action, reason):
    federation.plan(**{site: {"*": action} for site in SITES})
    told = federation.train(run, status=1).stderr
    assert reason in told.partition("error: ")[2]
    assert summary_of(run)["status"] == "failed"
    assert {site for site, _ in failures(run)} == set(SITES)
    assert (run / "report.html").exists()
    assert not (run / "model.keras").exists()


def test_a_changed_file_is_never_mixed_in(federation, run):
    table = federation.data / "client_data" / "lyon.csv"
    original = table.read_text()
    federation.plan(basel={"3": "wait"})
    process = federation.submit(run)
    federation.worker_in("basel", 3)
    try:
        table.write_text(original + original.splitlines()[1] + "\n")
        federation.go()
        federation.finish(process)
        assert "its file has changed" in failures(run)["lyon", 4]
        assert sites_by_round(run)[3:] == [2, 2, 2]
        before = (run / "summary.json").read_text()
        assert "its file has changed" in federation.resume(run, "num-server-rounds=9", 1).stderr
        assert (run / "summary.json").read_text() == before
    finally:
        table.write_text(original)


def test_dropout_is_seeded(federation, tmp_path):
    for name in "ab":
        federation.train(tmp_path / name, "site-dropout=0.4")
    assert failures(tmp_path / "a") == failures(tmp_path / "b") != {}
    assert last_weights(tmp_path / "a") == last_weights(tmp_path / "b")
    assert min(sites_by_round(tmp_path / "a")) == 2


def test_more_rounds_are_allowed_and_another_model_is_not(undisturbed, federation, run):
    federation.train(run, "num-server-rounds=2")
    assert "hidden-layers from '8' to '9'" in federation.resume(run, "hidden-layers=9", 2).stderr
    assert "ignore-columns" in federation.resume(run, "ignore-columns=a", 2).stderr
    moved = run.rename(run.with_name("moved"))
    federation.resume(moved, f"num-server-rounds={ROUNDS}")
    assert last_weights(moved) == last_weights(undisturbed)
    assert "never overwrites" in federation.train(moved, status=2).stderr


@pytest.mark.parametrize("how", ["ctrl-c", "flwr stop", "kill serverapp", "kill superlink"])
def test_an_interrupted_run_resumes_to_the_same_bits(undisturbed, federation, run, how):
    federation.plan(turin={"4": "hang"})
    process = federation.submit(run)
    worker = federation.worker_in("turin", 4)
    if how == "ctrl-c":
        process.send_signal(signal.SIGINT)
    elif how == "flwr stop":
        federation.run("flwr", "stop", Checkpoints(run).load().run_id, "local-deployment")
    elif how == "kill serverapp":
        (serverapp,) = federation.processes("flwr-serverapp")
        serverapp.kill()
    else:
        os.kill(federation.status()["superlink_pid"], signal.SIGKILL)
    told = federation.finish(process, 130 if how == "ctrl-c" else 1).stderr
    assert f"fedtab run --on local-deployment --resume {run}" in told
    assert summary_of(run)["status"] == "failed"
    assert len(history_of(run)) == 3
    wait_for(lambda: not psutil.pid_exists(worker))

    federation.plan()
    federation.resume(run)
    assert last_weights(run) == last_weights(undisturbed)
    assert [row["loss"] for row in history_of(run)] == [r["loss"] for r in history_of(undisturbed)]


def test_closing_the_terminal_stops_the_run(federation, run):
    federation.plan(turin={"4": "hang"})
    window, terminal = pty.openpty()
    command = ["fedtab", "run", "--on", "local-deployment", "--out", run, "-c", QUICK]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = federation.start("setsid", "--ctty", *command, **streams)
    os.close(terminal)
    shown = b""
    while b"round 2/" not in shown:
        shown += os.read(window, 2**16)
    os.close(window)
    assert process.wait(60) != 0
    assert summary_of(run)["error"] == "the run was stopped before its end."


def test_a_stalled_superlink_is_waited_for(federation, run):
    federation.plan(turin={"3": "wait"})
    process = federation.submit(run, "quorum=3 wait-timeout=120")
    superlink = psutil.Process(federation.status()["superlink_pid"])
    federation.worker_in("turin", 3)
    superlink.suspend()
    try:
        before = "".join(takewhile(lambda line: "doesn't answer" not in line, process.stderr))
    finally:
        superlink.resume()
    federation.go()
    told = before + federation.finish(process).stderr
    assert summary_of(run)["status"] == "completed"
    assert re.findall(r"(?m)^round (\d+)/", told) == [str(n + 1) for n in range(ROUNDS)]


def test_a_kill_just_before_the_summary_loses_nothing(federation, run):
    module = federation.folder / "serverapp" / "storage" / "folder.py"
    original = module.read_text()
    federation.train(run, "num-server-rounds=2")
    module.write_text(f"{original}\nimport os\nRunFolder.write_report = lambda *_: os._exit(9)\n")
    try:
        told = federation.resume(run, "num-server-rounds=3").stderr
    finally:
        module.write_text(original)
    assert "warning: the ServerApp exited with status 9" in told
    assert summary_of(run)["status"] == "completed"
    assert summary_of(run)["config"]["num-server-rounds"] == 3


def test_up_brings_back_a_site_whose_supervisor_was_killed(federation, run):
    others = federation.status()["sites"][1:]
    federation.supernode("basel").parent().kill()
    assert federation.status()["sites"][0] == {"name": "basel", "online": False, "pid": None}
    assert "All 3 sites are online" in federation.run("fedtab", "up", federation.data).stderr
    assert federation.status()["sites"][1:] == others
    federation.train(run, "wait-timeout=1")
    assert sites_by_round(run) == [3] * ROUNDS


def test_a_killed_supernode_is_not_waited_for_and_rejoins(federation, run):
    federation.plan(basel={"2": "hang"}, lyon={"4": "wait"})
    process = federation.submit(run)
    federation.worker_in("basel", 2)
    federation.supernode("basel").kill()
    federation.worker_in("lyon", 4)
    federation.wait_until_whole()
    federation.go()
    federation.finish(process)
    assert "offline" in failures(run)["basel", 2]
    counts = sites_by_round(run)
    assert (counts[:2], counts[4:]) == ([3, 2], [3, 3])  # It may be back a round or two sooner.


def test_a_site_that_is_absent_at_the_start(federation, tmp_path):
    with federation.without("lyon"):
        told = federation.train(tmp_path / "all", "wait-timeout=1", status=1).stderr
        federation.train(tmp_path / "two", "wait-timeout=1 min-sites=2")
    assert 'Waiting up to 1 s for "lyon"' in told
    assert 'error: "lyon" didn\'t come online' in told
    assert list(failures(tmp_path / "all")) == list(failures(tmp_path / "two")) == [("lyon", 0)]
    assert sites_by_round(tmp_path / "two") == [2] * ROUNDS


def test_a_lost_quorum_is_awaited_and_then_named(undisturbed, federation, run):
    federation.plan(lyon={"3": "wait"})
    process = federation.submit(run, "quorum=3 wait-timeout=2")
    federation.worker_in("lyon", 3)
    with federation.without("lyon"):
        told = federation.finish(process, 1).stderr
    assert 'Waiting up to 2 s for "lyon"' in told
    assert re.search(r'round 3 lost its quorum.*\n +site "lyon": it went offline', told)
    assert "--resume" in told

    federation.plan(lyon={"5": "wait"})
    options = ["--resume", run, "-c", "wait-timeout=120"]
    process = federation.start("fedtab", "run", "--on", "local-deployment", *options)
    federation.worker_in("lyon", 5)
    federation.supernode("lyon").kill()
    federation.go()
    assert 'Site "lyon" is back' in federation.finish(process).stderr
    assert last_weights(run) == last_weights(undisturbed)


def test_a_damaged_checkpoint_falls_back_on_the_one_before(undisturbed, federation, run):
    federation.train(run, "num-server-rounds=3")
    latest = run / "checkpoint.zip"
    latest.write_bytes(latest.read_bytes()[:500])
    assert "is damaged" in federation.resume(run, f"num-server-rounds={ROUNDS}").stderr
    assert last_weights(run) == last_weights(undisturbed)
    for checkpoint in run.glob("checkpoint*"):
        checkpoint.write_bytes(b"rubbish")
    assert "is damaged" in federation.resume(run, status=1).stderr


def test_a_full_disk_leaves_the_last_checkpoint(undisturbed, federation, tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    require(os.geteuid() == 0 and subprocess.call(mount) == 0, "mounting a small disk needs root")
    try:
        run = tmp_path / "run"
        federation.plan(basel={"3": "wait"})
        process = federation.submit(run)
        federation.worker_in("basel", 3)
        with pytest.raises(OSError, match="No space"):
            (tmp_path / "filler").write_bytes(bytes(2**20))
        federation.go()
        assert "No space left on device" in federation.finish(process, 1).stderr
        assert Checkpoints(run).load().learning.round == 2
        (tmp_path / "filler").unlink()
        federation.resume(run)
        assert last_weights(run) == last_weights(undisturbed)
    finally:
        subprocess.call(["umount", "--lazy", tmp_path])
