"""How time and memory grow with rows and with sites, and what an idle deployment costs."""

import argparse
import subprocess
import time
from contextlib import suppress
from statistics import median

import psutil
from rig import rig, round_seconds, summary, write_sites

PLAIN = 'model="mlp" patience=0 compare-local=false local-epochs=1'


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def tree(pid):
    """A service's supervisor and all below it, given the id of one of its programs."""
    supervisor = psutil.Process(pid).parent()
    return [supervisor, *supervisor.children(recursive=True)]


def rows():
    for count in (100_000, 1_000_000):
        with rig() as here, here.up(write_sites(here.folder / "data", [count], 50)) as status:
            seconds, run = here.train(f"{PLAIN} num-server-rounds=3 batch-size=256")
            last = round_seconds(run)[-1]
            (site,) = summary(run)["sites"].values()
            others = [p for p in tree(status["sites"][0]["pid"]) if p.name() != "fedtab-worker"]
            rest = sum(process.memory_full_info().uss for process in others)
        print(
            f"{count:9,} rows: whole run {seconds:.1f} s, round {last:.2f} s, "
            f"worker's peak {site['peak_memory'] / 1e6:,.0f} MB, the rest {rest / 1e6:.0f} MB"
        )


def blend():
    for count, classes in ((100_000, 2), (1_000_000, 2), (1_000_000, 10)):
        with rig() as here, here.up(write_sites(here.folder / "data", [count], 50, classes)):
            seconds, run = here.train("num-server-rounds=20")
            steady, (site,) = median(round_seconds(run)), summary(run)["sites"].values()
        print(
            f"{count:9,} rows, {classes:2} classes: whole run {seconds:.0f} s, "
            f"round {steady:.2f} s, worker's peak {site['peak_memory'] / 1e6:,.0f} MB",
            flush=True,
        )


def sites():
    for count in (2, 4, 8, 16):
        with rig() as here, here.up(write_sites(here.folder / "data", [400] * count, 20)) as status:
            options = ["--out", "run", "-c", f"{PLAIN} num-server-rounds=60"]
            run = here.start("run", "--on", "local-deployment", *options, stderr=subprocess.PIPE)
            marks = [
                cpu_seconds(tree(status["superlink_pid"]))
                for line in run.stderr
                if line.startswith(("round 10/", "round 50/"))
            ]
            cost, steady = (marks[1] - marks[0]) / 40, median(round_seconds(here.folder / "run"))
            memory = sum(process.memory_full_info().pss for process in here.processes())
        print(
            f"{count:2} sites: coordinator's CPU {1000 * cost:.0f} ms a round "
            f"({1000 * cost / count:.1f} a site), round {steady:.3f} s, all {memory / 1e6:,.0f} MB"
        )


def costs():
    """A default run of 20 rounds from a cold start, with 400 rows of 20 columns at each site."""
    for count, how in ((4, []), (16, []), (100, ["--simulate"])):
        with rig() as here:
            data, most = write_sites(here.folder / "data", [400] * count, 20), 0
            options = [*how, "--out", "run", "-c", "num-server-rounds=20 patience=0"]
            began, run = time.monotonic(), here.start("run", data, *options, stderr=subprocess.PIPE)
            while run.poll() is None:
                with suppress(psutil.Error):
                    most = max(most, sum(p.memory_full_info().pss for p in here.processes()))
                with suppress(subprocess.TimeoutExpired):
                    run.wait(5)
            seconds, steady = time.monotonic() - began, median(round_seconds(here.folder / "run"))
            each = summary(here.folder / "run")["sites"].values()
            sent, received = (
                median(s[f"bytes_{way}"] for s in each) for way in ("sent", "received")
            )
        print(
            f"{count:3} sites: run {seconds:.0f} s, round {steady:.2f} s, {most / 1e6:,.0f} MB; "
            f"a site sends {sent / 1e6:.1f} MB and receives {received / 1e6:.1f} MB",
            flush=True,
        )


def idle():
    with rig() as here, here.up(write_sites(here.folder / "data", [400], 20)) as status:
        here.train(f"{PLAIN} num-server-rounds=3")
        site = tree(status["sites"][0]["pid"])
        before = cpu_seconds(site)
        time.sleep(30)
        print(f"an idle site: {(cpu_seconds(site) - before) / 30:.1%} of a core")
        for command in ("--help", "status"):
            print(f"fedtab {command}: {median(here.fedtab(command)[1] for _ in range(5)):.2f} s")


if __name__ == "__main__":
    parts = {"rows": rows, "blend": blend, "sites": sites, "costs": costs, "idle": idle}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts))
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()
