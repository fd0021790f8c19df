"""Round trips and bytes of a round through a lab's gateway: `python -m benchmarks.latency`.

Hosts are network namespaces, and each packet is delayed, so TCP and TLS pay what they would between
continents. Needs root, and what .ci/deployments installs.
"""

import json
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.rig import round_seconds
from deploy.runs.demo_data import write_digits
from tests.deployments.hosts import Network
from tests.deployments.labs import LAB, TABLE, RunningLab

ROUND_TRIP, ROUNDS = 0.2, 25
MLP = 'model="mlp" hidden-layers="128,64" local-epochs=10 batch-size=32 patience=0'
CASES = {
    "plain, 2 sites": f'{MLP} sites="a,b"',
    "masked, 3 sites": f"{MLP} secure-aggregation=true",
    "private, 3 sites": 'epsilon=8 secure-aggregation=true study="study.toml"',
    "default model, 3 sites": "patience=0",
}


def traffic(host):
    (link,) = json.loads(host.run("ip", "-json", "-stats", "link", "show", "eth0").stdout)
    return link["stats64"]["rx"]["bytes"], link["stats64"]["tx"]["bytes"]


def measure(lab, config):
    """The median round after the fifth, and one site's bytes in and out for each of those."""
    out = lab.host.folder / f"run-{time.time_ns()}"
    values = f"{config} compare-local=false num-server-rounds={ROUNDS}"
    process = lab.host.start("fedtab", "run", "--on", LAB, "--out", out, "-c", values)
    marks = [traffic(lab.sites[0].host) for line in process.stderr if line.startswith("round ")]
    assert process.wait() == 0
    each = [
        (after - before) / (len(marks) - 8)
        for before, after in zip(marks[4], marks[-4], strict=True)
    ]
    return median(round_seconds(out)[5:]), *each


def main():
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder)) as network:
        lab, data = RunningLab(network, ["a", "b", "c"]), Path(folder, "digits")
        write_digits(data)
        tables = [*sorted(data.glob("client_data/*.csv")), data / "server_data" / "val.csv"]
        for site, table in zip(lab.sites, tables, strict=True):
            shutil.copy(table, site.host.folder / TABLE)
        lab.host.run("fedtab", "check", data, "--write-study", "study.toml")
        near = {name: measure(lab, config) for name, config in CASES.items()}
        with network.delayed(lab.host, round(1000 * ROUND_TRIP / 2)):
            far = {name: measure(lab, config) for name, config in CASES.items()}
    print(f"{'':24}{'no delay':>10}{'200 ms':>10}{'round trips':>13}{'kB in':>8}{'kB out':>8}")
    for name, (seconds, received, sent) in far.items():
        base = near[name][0]
        print(
            f"{name:24}{base:8.3f} s{seconds:8.3f} s{(seconds - base) / ROUND_TRIP:13.1f}"
            f"{received / 1e3:8.0f}{sent / 1e3:8.0f}"
        )


if __name__ == "__main__":
    main()
