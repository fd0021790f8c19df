"""A model of 10 million weights through a lab's gateway, beside the same run without one.

    python benchmarks/gateway.py

Two sites with synthetic tables, all on loopback. Each figure is that of a second run, since the
first pays for compiling. Needs nginx.
"""

from contextlib import ExitStack, contextmanager

import numpy as np
import psutil
from rig import rig, round_seconds, summary, write_sites

from deploy.services.processes import free_port
from fedtab.training.learning import scored_weights
from serverapp.storage.checkpoint import Checkpoints

CONFIG = 'model="mlp" hidden-layers="3000,3300" num-server-rounds=1 compare-local=false'
CONFIG += " local-epochs=1 batch-size=128"


@contextmanager
def lab(here, data):
    tables = sorted((data / "client_data").iterdir())
    names = ",".join(table.stem for table in tables)
    here.fedtab("lab", "init", "lab", "--address", f"127.0.0.1:{free_port()}", "--sites", names)
    with ExitStack() as undo:
        undo.callback(here.fedtab, "lab", "down", "lab")
        here.fedtab("lab", "up", "lab")
        for table in tables:
            kit = f"lab/kits/{table.stem}.zip"
            undo.callback(here.fedtab, "site", "stop", kit)
            here.fedtab("site", "start", kit, "--data", table)
        yield


def measure(here, connection):
    """The seconds of the second run and of its round, and its folder."""
    runs = [here.folder / f"{connection}-{index}" for index in range(2)]
    seconds = [here.fedtab("run", "--on", connection, "--out", r, "-c", CONFIG)[1] for r in runs]
    return seconds[-1], round_seconds(runs[-1])[0], runs[-1]


def main():
    with rig() as here:
        data = write_sites(here.folder / "data", [200, 200], 50)
        with lab(here, data):
            whole, one_round, run = measure(here, "lab")
            master = psutil.Process(int((here.folder / "lab/state/gateway/nginx.pid").read_text()))
            nginx = [master, *master.children()]
            cpu = sum(sum(process.cpu_times()[:2]) for process in nginx) / 2
            memory = max(process.memory_info().rss for process in nginx)
        with here.up(data):
            direct_whole, direct_round, direct_run = measure(here, "local-deployment")

        weights, direct = (
            scored_weights(Checkpoints(r).load().learning) for r in (run, direct_run)
        )
        sites = summary(run)["sites"].values()
        traffic = sum(site["bytes_sent"] + site["bytes_received"] for site in sites)
    print(f"{weights.size:,} weights; {traffic / 1e6:,.0f} MB pass through the gateway in a run")
    print(f"through the gateway: run {whole:.1f} s, round {one_round:.1f} s")
    print(f"without it:          run {direct_whole:.1f} s, round {direct_round:.1f} s")
    print(f"nginx: {cpu:.2f} s of CPU a run, {memory / 1e6:.0f} MB in its largest process")
    if not np.array_equal(weights, direct):
        raise SystemExit("The two models differ.")
    print("The two models are equal, bit for bit.")


if __name__ == "__main__":
    main()
