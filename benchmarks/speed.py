"""fedtab, stock Flower and NVIDIA FLARE on the same work, one after another. Linux only."""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from itertools import pairwise, zip_longest
from pathlib import Path
from statistics import median

from rig import BIN, rig, round_seconds, summary

from deploy.runs.demo_data import write_digits
from deploy.services.processes import environment

WORK = (
    'model="mlp" hidden-layers="128,64" num-server-rounds=10 local-epochs=10 batch-size=32 '
    "patience=0 compare-local=false"
)
FLARE = ["nvflare==2.9.0", "tensorflow-cpu==2.22.0", "keras==3.16.0", "pandas"]
# A peer gets a network with loopback alone, and all its processes end with its script.
ALONE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def ours(seconds, run):
    accuracy = summary(run)["metrics"]["server"]["accuracy"]
    return seconds, median(round_seconds(run)[1:]), accuracy


def peer(script, bin_folder, folder, data, runs):
    folder.mkdir()
    env = environment() | {
        "PATH": f"{bin_folder}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder),
        "FLWR_HOME": str(folder),
        "NVFLARE_POC_WORKSPACE": str(folder / "poc"),
    }
    command = [
        bin_folder / "python",
        Path(__file__).resolve().parent / "peers" / script,
        data,
        runs,
    ]
    shell = ["sh", "-c", 'ip link set lo up && "$@"', "sh", *map(str, command)]
    with (folder / "log").open("w") as log:
        subprocess.run([*ALONE, *shell], cwd=folder, env=env, stdout=log, stderr=log, timeout=3600)
    if not (folder / "results.json").exists():
        sys.exit((folder / "log").read_text()[-4000:])
    return [
        (run["seconds"], median(b - a for a, b in pairwise(run["times"][1:])), run["accuracy"])
        for run in json.loads((folder / "results.json").read_text())
    ]


def flare_environment(folder):
    uv = [BIN / "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    install = [*uv, "pip", "install", "--compile-bytecode", "--python", folder, *FLARE]
    subprocess.run(install, check=True)
    return folder / "bin"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="stock Flower runs only once")
    parser.add_argument(
        "--peers", nargs="*", choices=["flower", "flare"], default=["flower", "flare"]
    )
    options = parser.parse_args()
    with rig() as here:
        data = here.folder / "digits"
        write_digits(data)
        results = defaultdict(list)
        # A shared machine's speed drifts, so the peers run between fedtab's turns.
        for turn, other in zip_longest(range(options.runs), options.peers):
            if turn is not None:
                with here.up(data):
                    results["fedtab, first run"].append(ours(*here.train(WORK)))
                    results["fedtab, a later run"].append(ours(*here.train(f"{WORK} seed=1")))
                results["fedtab, cold"].append(ours(*here.train(WORK, data)))
            if other == "flower":
                results["stock Flower"] = peer("stock.py", BIN, here.folder / "stock", data, 1)
            elif other == "flare":
                programs = flare_environment(here.folder / "flare-venv")
                flare = peer("flare.py", programs, here.folder / "flare", data, options.runs)
                results["NVIDIA FLARE"] = flare
    medians = {name: [median(c) for c in zip(*rows, strict=True)] for name, rows in results.items()}
    print(f"{'':22}{'whole run':>11}{'steady round':>14}{'accuracy':>10}")
    for name, (whole, steady, accuracy) in medians.items():
        each = " ".join(f"{row[0]:.1f}" for row in results[name])
        print(f"{name:22}{whole:9.2f} s{steady:12.3f} s{accuracy:10.3f}   runs: {each}")
    for name in [name for name in medians if not name.startswith("fedtab")]:
        for mine in [name for name in medians if name.startswith("fedtab")]:
            whole, steady = (medians[name][i] / medians[mine][i] for i in (0, 1))
            print(f"{mine} against {name}: whole run {whole:.1f}x, steady round {steady:.0f}x")


if __name__ == "__main__":
    main()
