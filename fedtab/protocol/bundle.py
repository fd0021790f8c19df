"""The digest by which a site recognises the app's code."""

import hashlib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path

PROJECT_FILE = "pyproject.toml"


def components(files: Mapping[str, bytes]) -> dict[str, str]:
    """The bundle's entry points, such as `{"clientapp": "clientapp.app:app"}`."""
    project = tomllib.loads(files[PROJECT_FILE].decode())
    return dict(project["tool"]["flwr"]["app"]["components"])


def code_digest(files: Mapping[str, bytes]) -> str:
    """Hash a bundle's files, given by their paths inside it.

    Of `pyproject.toml` only the entry points count: the rest is run config, which the coordinator
    may override anyway, and metadata, which is never run.
    """
    hashes = {
        path: hashlib.sha256(files[path]).hexdigest() for path in files if path != PROJECT_FILE
    }
    described = json.dumps([components(files), hashes], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()


def read_folder(root: Path) -> dict[str, bytes]:
    """The files of a bundle that has been unpacked."""
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for path in root.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
