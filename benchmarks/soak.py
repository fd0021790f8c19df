"""300 rounds on three sites while processes are killed at random. Prints memory along the way."""

import random
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from rig import rig, round_seconds, summary, write_sites

ROUNDS, KILL_EVERY = 300, 20
CONFIG = f'model="mlp" num-server-rounds={ROUNDS} patience=0 compare-local=false quorum=3'
VICTIMS = ("fedtab-worker", "flower-supernode", "flwr-serverapp", "flower-superlink")


def matching(here, kind):
    found = []
    for process in here.processes():
        with suppress(psutil.Error):
            if kind in (process.name(), *process.cmdline()):
                found.append(process)
    return found


def memory(here):
    """The largest resident size among the processes of each kind, in MB."""
    sizes = [max((p.memory_info().rss for p in matching(here, k)), default=0) for k in VICTIMS]
    return "".join(f"{size / 1e6:18.0f}" for size in sizes)


def main():
    dice = random.Random(0)
    with rig() as here:
        run, began = here.folder / "run", time.monotonic()
        on = ["run", "--on", "local-deployment"]
        with here.up(write_sites(here.folder / "data", [1000] * 3, 20)):
            process = here.start(*on, "--out", run, "-c", CONFIG, stderr=subprocess.DEVNULL)
            print(f"round{''.join(f'{kind:>18}' for kind in VICTIMS)}  then killed")
            next_kill = KILL_EVERY
            while process.poll() != 0:
                if time.monotonic() - began > 1800:
                    sys.exit("the run didn't finish in half an hour")
                if process.returncode is not None:
                    time.sleep(1)
                    process = here.start(*on, "--resume", run, stderr=subprocess.DEVNULL)
                if next_kill <= (done := len(round_seconds(run))) < ROUNDS - 5:
                    kind = dice.choices(VICTIMS, weights=[3, 3, 1, 1])[0]
                    print(f"{done:5}{memory(here)}  {kind}", flush=True)
                    time.sleep(dice.random() / 5)
                    dice.choice(matching(here, kind)).kill()
                    next_kill += KILL_EVERY
                time.sleep(0.1)
            print(f"{ROUNDS:5}{memory(here)}")
            _, calm = here.train(CONFIG)
            print(f"{memory(here):>77}  after {ROUNDS} more rounds, with no kills")
        same = summary(run)["metrics"] == summary(calm)["metrics"]
        left = len(here.processes())
        print(
            f"{len(round_seconds(run))} rounds, {len(summary(run)['failures'])} failures recorded"
        )
        print(f"same result as with no kills: {same}; processes left: {left}")
        sys.exit(not same or left > 0)


if __name__ == "__main__":
    main()
