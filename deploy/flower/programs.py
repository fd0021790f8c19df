"""Flower's programs, as a supervisor runs them, and the modules that each needs."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path

from deploy.config.kit import Kit
from deploy.flower.forks import Template

SHARED = ("flwr.supercore.object_store", "flwr.supercore.protobuf.client", "httpcore")
FOR_APPS = (
    *("tensorflow", "keras", "pandas", "pyarrow.csv", "pyarrow.compute", "sklearn.tree", "jinja2"),
    *("pydantic.type_adapter", "chardet"),
)
SUPEREXEC = ("deploy.flower.superexec", *FOR_APPS)
SUPERNODE = ("deploy.flower.supernode", *FOR_APPS)


def run_superlink(folder: Path, health: str) -> None:
    end_with_supervisor()
    from deploy.flower import superlink

    superlink.run(folder, health)


def run_superexec(folder: Path) -> None:
    import chardet

    from deploy.flower import superexec

    chardet.detect(b".")  # It loads its tables on first use, which would be in every run.
    template = Template()
    end_with_supervisor(template)
    superexec.run(folder, template)


def run_supernode(kit: Kit, data: Path, health: str) -> None:
    from deploy.flower import fleet, supernode

    template = Template()
    end_with_supervisor(template, lambda: fleet.sign_off(kit))
    supernode.run(kit, data, health, template)


def end_with_supervisor(
    template: Template | None = None, last_step: Callable[[], None] = lambda: None
) -> None:
    """If the supervisor is killed, do what it would have done at the end.

    A program that has lost its template ends too, and is started again.
    """
    supervisor = getattr(multiprocessing.parent_process(), "pid", None)

    def watch() -> None:
        while os.getppid() == supervisor and (template is None or template.is_alive()):
            time.sleep(0.25)
        try:
            last_step()
        finally:
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
