"""A campaign of faults, or many runs on one deployment: `python -m benchmarks.soak faults|memory`.

The campaign needs root, and what .ci/deployments installs.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.rig import rig, write_sites
from tests.deployments.campaign import DISK, Campaign
from tests.deployments.hosts import Network

KINDS = ("fedtab-worker", "flower-supernode", "flower-superlink")


def faults(count, seed):
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder), DISK) as network:
        campaign = Campaign(network, seed, rounds=80)
        try:
            campaign.carry_out(count)
        except BaseException:
            for host in campaign.hosts:
                for log in host.folder.glob("*/state/service.log"):
                    print(log, *log.read_text(errors="replace").splitlines()[-12:], sep="\n  ")
                print({name: len(found) for name, found in host.inhabitants().items()})
            raise
    for column in range(3):
        print(dict(Counter(fault[column] for fault in campaign.done)))
    print(
        f"{len(campaign.done)} faults in {campaign.runs} runs, which were resumed "
        f"{campaign.resumes} times, in {(time.monotonic() - began) / 60:.0f} minutes"
    )


def memory(count):
    """Every run has a model of another shape, which is the worst case."""
    with rig() as here, here.up(write_sites(here.folder / "data", [1000] * 2, 20)):
        print(f"run{''.join(f'{kind:>18}' for kind in KINDS)}   private memory, in MB")
        for run in range(1, count + 1):
            here.train(f'model="mlp" hidden-layers="{16 + run}" num-server-rounds=3 seed={run}')
            sizes = [(p.cmdline()[0], p.memory_full_info().uss) for p in here.processes()]
            most = [max(size for name, size in sizes if name == kind) for kind in KINDS]
            print(f"{run:3}{''.join(f'{size / 1e6:18.0f}' for size in most)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["faults", "memory"])
    parser.add_argument("--count", type=int, help="by default 200 faults, or 46 runs")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.part == "faults":
        faults(options.count or 200, options.seed)
    else:
        memory(options.count or 46)
