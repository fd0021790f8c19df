"""A scratch checkout with its own Flower home, in which tests run the real commands."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from deploy.services.processes import end_all
from fedtab.privacy.masks import digest_of
from fedtab.training.learning import scored_weights
from serverapp.storage.checkpoint import Checkpoints

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
QUICK = 'model="mlp" hidden-layers="8" local-epochs=1 patience=0 compare-local=false'


def write_sites(data, names, rows=120, seed=0):
    """Synthetic tables with three numbers, a category and a label that follows from them."""
    random = np.random.default_rng(seed)
    (data / "client_data").mkdir(parents=True)
    for name in names:
        frame = pd.DataFrame(random.normal(size=(rows, 3)).round(3), columns=["a", "b", "c"])
        frame["ward"] = random.choice(["north", "south"], rows)
        frame["Label"] = np.where(frame.a + frame.b > 0, "yes", "no")
        frame.to_csv(data / "client_data" / f"{name}.csv", index=False)
    return data


def wait_for(condition, seconds=60):
    """It rests for as long as it asked, since a condition may be a command that takes a core."""
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if result := condition():
            return result
        assert asked < deadline, f"still not true after {seconds} s"
        time.sleep(max(0.05, time.monotonic() - asked))


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


def history_of(run):
    with suppress(FileNotFoundError):
        return list(csv.DictReader((run / "history.csv").read_text().splitlines()))
    return []


def last_weights(run):
    """And the last trees."""
    learning = Checkpoints(run).load().learning
    return scored_weights(learning).tobytes(), digest_of(learning.boosting or learning.state)


class Checkout:
    def __init__(self, folder):
        self.folder = folder
        for package in ("fedtab", "serverapp", "clientapp"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / package, folder / package, ignore=ignore)
        shutil.copy(ROOT / "pyproject.toml", folder)
        self.mark = uuid.uuid4().hex
        self.env = os.environ | {
            "FLWR_HOME": str(folder / ".flwr"),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "FEDTAB_TEST_MARK": self.mark,
        }

    def start(self, *command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(
            list(map(str, command)), cwd=self.folder, env=self.env, text=True, **options
        )

    def finish(self, process, status=0):
        out, err = process.communicate(timeout=400)
        assert process.returncode == status, out + err
        assert "Traceback" not in out + err
        return subprocess.CompletedProcess(process.args, status, out, err)

    def run(self, *command, status=0):
        return self.finish(self.start(*command), status)

    def status(self):
        return json.loads(self.start("fedtab", "status", "--json").communicate(timeout=60)[0])

    def processes(self, name=None):
        """The live processes that this checkout's commands have started."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("FEDTAB_TEST_MARK") == self.mark
                if ours and name in (None, process.name()):
                    found.append(process)
        return found

    def clean_up(self):
        self.start("fedtab", "down").communicate(timeout=120)
        # nginx overwrites its environment, mark and all, so it ends only as a descendant.
        end_all(self.processes(), patience=0)
