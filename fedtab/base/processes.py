"""Starting processes of our own, and waiting with a deadline."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def python(module: str, *arguments: object) -> list[str]:
    """The command that runs one of our modules, whatever the current folder and the path hold."""
    launcher = Path(__file__).resolve().parents[1] / "launcher.py"
    return [sys.executable, "-P", str(launcher), module, *map(str, arguments)]


def wait_for(condition: Callable[[], T], seconds: float, pause: float = 0.1) -> T:
    """Ask until the answer is true or the time is up, and return the last answer."""
    deadline = time.monotonic() + seconds
    while not (answer := condition()) and time.monotonic() < deadline:
        time.sleep(pause)
    return answer
