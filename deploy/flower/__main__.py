"""Starts one of Flower's programs under a supervisor: `python -m deploy.flower PROGRAM ...`."""

import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

from deploy.config.kit import Kit
from deploy.flower import forks


def _end_with_supervisor(supervisor: int, program: str, folder: Path) -> None:
    """If the supervisor is killed, do what it would have done at the end."""
    while os.getppid() == supervisor:
        time.sleep(0.25)
    try:
        if program == "flower-supernode":
            from deploy.flower.fleet import sign_off

            sign_off(Kit(folder))
    finally:
        os.killpg(0, signal.SIGKILL)


def main(program: str, folder: str, *arguments: str) -> None:
    watched = (os.getppid(), program, Path(folder))
    threading.Thread(target=_end_with_supervisor, args=watched, daemon=True).start()
    if program == "flower-superlink":
        from deploy.flower import superlink

        superlink.run(Path(folder), *arguments)
    elif program == "flower-supernode":
        forks.start_template("deploy.flower.worker")
        from deploy.flower import supernode

        supernode.run(Path(folder), *arguments)
    else:
        forks.start_template("deploy.flower.serverapp")
        from deploy.flower import superexec

        superexec.run(Path(folder))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # A normal exit would wait for the forks. The supervisor ends those.
