"""Starts our programs with our own packages, whatever else on the path has their names.

Importing this claims those names, so the library never does. `python launcher.py MODULE ...` takes
the place of `python -m MODULE ...`.
"""

import runpy
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

for _name in ("fedtab", "deploy", "serverapp", "clientapp"):
    _spec = PathFinder.find_spec(_name, [str(Path(__file__).resolve().parents[1])])
    if _name not in sys.modules and _spec and _spec.loader:
        sys.modules[_name] = module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules[_name])


def main() -> None:
    """The `fedtab` command."""
    import_module("deploy.cli.main").main()


if __name__ == "__main__":
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
