"""A user's own function or class, which the run config names as "module:name".

A site approves the app's code but not the run config. So the config may only name what is part of
that code, and this is checked before anything is imported.
"""

import importlib
import inspect
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from fedtab.errors import FedtabError, quote

REFERENCE = r"\w+(\.\w+)*:\w+"
_APP_ROOT = Path(__file__).resolve().parents[2]
APP_PACKAGES = ("fedtab", "serverapp", "clientapp")
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def find_function(name: str, root: Path = _APP_ROOT) -> Any:
    """Import a model's "module:function", provided that it is defined in the app at `root`."""
    function, file = _find("model", name, root)
    if not inspect.isfunction(function) or Path(function.__code__.co_filename).resolve() != file:
        wanted = quote(name.partition(":")[2])
        raise refusal("model", name, f"the module defines no function {wanted} of its own")
    return function


def find_subclass(key: str, name: str, base: type, root: Path = _APP_ROOT) -> Any:
    """The same for a class, which the run config's `key` names."""
    module, _, wanted = name.partition(":")
    found, _ = _find(key, name, root)
    if not (inspect.isclass(found) and issubclass(found, base) and found.__module__ == module):
        kind = f"{base.__module__}.{base.__name__}"
        raise refusal(key, name, f"the module defines no subclass {quote(wanted)} of {kind}")
    return found


def source_of(name: str) -> str:
    """Of the module, once it is imported. Empty for a name of fedtab's own, such as "mlp"."""
    module, colon, _ = name.partition(":")
    return inspect.getsource(sys.modules[module]) if colon else ""


def refusal(key: str, name: str, reason: str) -> FedtabError:
    return FedtabError(f"{key} {quote(name)}: {reason}.")


def _find(key: str, name: str, root: Path) -> tuple[Any, Path]:
    module, _, attribute = name.partition(":")
    if (file := _file_in_app(module, root)) is None:
        raise refusal(
            key,
            name,
            f"the app has no module {quote(module)}. Put the file in the folder from which "
            "you start the run, under a name that no installed package has",
        )
    return vars(importlib.import_module(module)).get(attribute), file


def _file_in_app(module_name: str, root: Path) -> Path | None:
    """The file that importing the module would run, if it and its packages belong to the app."""
    parts = module_name.split(".")
    if not all(part.isidentifier() and part != "__main__" for part in parts):
        return None
    # An installed fedtab shares its root with every other package.
    if root.name in _INSTALL_FOLDERS and parts[0] not in APP_PACKAGES:
        return None
    if parts[0] in sys.stdlib_module_names:
        return None
    importlib.invalidate_caches()
    folders, file = sys.path, None
    for depth in range(1, len(parts) + 1):
        loaded = sys.modules.get(".".join(parts[:depth]))
        spec = loaded.__spec__ if loaded else PathFinder.find_spec(parts[depth - 1], folders)
        expected = root.joinpath(*parts[:depth])
        if spec is None or not _lies_at(spec, expected):
            return None
        folders = [str(expected)] if spec.submodule_search_locations is not None else []
        file = Path(spec.origin).resolve() if spec.origin else None
    return file


def _lies_at(spec: ModuleSpec, path: Path) -> bool:
    """Whether the module is `path`.py or the package `path`. A link to elsewhere is neither."""
    places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
    allowed = {path.with_suffix(".py"), path / "__init__.py", path}
    return bool(places) and all(Path(place).resolve() in allowed for place in places)
