"""The short cuts by which a run starts soon."""

import errno
import shutil
import subprocess
import sys

import psutil
import pytest

from deploy.config.bundle import installed_app
from deploy.flower import serverapp
from deploy.flower.control import build_fab
from deploy.services import processes
from fedtab.base.processes import wait_for
from fedtab.protocol.bundle import read_folder
from tests.e2e.harness import BIN


def test_a_service_with_a_head_start_is_ended_if_nobody_wants_it():
    before = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt), processes.head_start():
        (waiting,) = set(psutil.Process().children()) - before
        raise KeyboardInterrupt
    assert not waiting.is_running()


def test_a_service_with_a_head_start_gets_its_arguments_and_its_log(tmp_path):
    state, before = tmp_path / 'a "lab" \udce9' / "state", set(psutil.Process().children())
    with processes.head_start():
        (waiting,) = set(psutil.Process().children()) - before
        processes.start_service(state, "site", state.parent)
        assert set(psutil.Process().children()) - before <= {waiting}
    assert wait_for(lambda: "a site needs --data FILE" in processes.log_tail(state), 60)


def test_what_is_left_out_of_a_service_stays_open_to_an_app():
    code = (
        "import sys; from deploy.flower import forks;"
        "forks.preload(['deploy.flower.superlink', 'deploy.flower.supernode', 'scipy.signal']);"
        "assert {'deploy.flower.superlink', 'deploy.flower.supernode'} <= set(sys.modules);"
        "assert not {'sqlalchemy', 'scipy.signal'} & set(sys.modules);"
        "import scipy.signal, sqlalchemy"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_app_that_met_a_full_disk_is_installed_whole_the_next_time(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    fab = build_fab(files := installed_app())
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(shutil, "copytree", full)
        serverapp.install(fab)
    serverapp.install(fab)
    (folder,) = (tmp_path / "apps").iterdir()
    assert read_folder(folder).keys() == files.keys()


def test_help_is_plain_text():
    told = subprocess.check_output([BIN / "fedtab", "predict", "--help"], text=True)
    assert "  [required]" in told
    assert "\\" not in told
