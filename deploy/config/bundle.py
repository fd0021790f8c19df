"""Which files make up the app that is submitted, and how a site unpacks them."""

import io
import os
import shutil
import tomllib
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path, PurePosixPath

import tomlkit

from fedtab.errors import FedtabError, UsageError
from fedtab.protocol.bundle import PROJECT_FILE

INSTALLED = Path(__file__).resolve().parents[2]
"""The folder that holds the four packages: a checkout, or site-packages."""

_PACKED_PROJECT = INSTALLED / "deploy" / "project"
PROJECT = _PACKED_PROJECT if _PACKED_PROJECT.is_dir() else INSTALLED
"""The folder that holds pyproject.toml and requirements/."""

STUDY_MODULE = "fedtab/data/study.py"
"""An app without it knows neither studies nor mappings."""
MASKING_MODULE = "fedtab/protocol/masking.py"
"""An app without it knows neither masks nor the limits on batches and strategies."""
PRIVACY_MODULE = "fedtab/protocol/private.py"
"""An app without it knows neither epsilon nor budgets."""
_MOST_UNPACKED = 100 * 2**20


def installed_app() -> dict[str, bytes]:
    """The app as it is installed here, by path inside the bundle."""
    return _read_app(PROJECT / PROJECT_FILE, INSTALLED)


def app_to_submit(
    own_code: Mapping[str, str], study: str = "", propose_roster: bool = False
) -> dict[str, bytes]:
    """The checkout in the current folder if there is one, else the installed app.

    For `own_code` such as `{"model": "mine:build"}`, `mine.py` in the current folder goes along.
    So does the text of a `study`, since the coordinator may not see this machine's files.
    """
    here = Path.cwd()
    files = _read_app(here / PROJECT_FILE, here) if _is_checkout(here) else installed_app()
    project = tomllib.loads(files[PROJECT_FILE].decode())
    project["tool"].setdefault("fedtab", {})["event-records"] = True  # See serverapp.events.
    if study:
        if STUDY_MODULE not in files:
            raise UsageError("the checkout in this folder is too old for a study. Update it.")
        project["tool"]["fedtab"]["study"] = study
    if propose_roster:
        if MASKING_MODULE not in files:
            raise UsageError("the checkout in this folder is too old for a roster. Update it.")
        project["tool"]["fedtab"]["propose-roster"] = True
    for key, name in own_code.items():
        path = name.partition(":")[0].replace(".", "/")
        if files.keys() & {f"{path}.py", f"{path}/__init__.py"}:
            continue
        if not (own := here / f"{path}.py").is_file():
            raise UsageError(f"{key} names {path}.py, which is not in the app or in this folder.")
        project["tool"]["flwr"]["app"]["fab-include"].append(f"/{path}.py")
        files[f"{path}.py"] = own.read_bytes()
    return files | {PROJECT_FILE: tomlkit.dumps(project).encode()}


def read_fab(fab: bytes) -> dict[str, bytes]:
    """The files of a submitted bundle, without Flower's list of them."""
    with zipfile.ZipFile(io.BytesIO(fab)) as archive:
        members = [m for m in archive.infolist() if m.filename != ".info/CONTENT"]
        paths = [PurePosixPath(member.filename) for member in members]
        if sum(member.file_size for member in members) > _MOST_UNPACKED:
            raise FedtabError("the app bundle unpacks to more than 100 MB")
        if any(path.is_absolute() or ".." in path.parts for path in paths):
            raise FedtabError("the app bundle has a path that leads out of it")
        return {m.filename: archive.read(m) for m in members if not m.is_dir()}


def unpack(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def lend_bytecode(folder: Path) -> None:
    """Spare an unpacked app the compiling of each module that is installed here, byte for byte."""
    for source in folder.rglob("*.py"):
        installed, cached = INSTALLED / source.relative_to(folder), Path(cache_from_source(source))
        with suppress(OSError):
            times = installed.stat()
            if not cached.exists() and installed.read_bytes() == source.read_bytes():
                os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))  # Bytecode goes by it.
                cached.parent.mkdir(exist_ok=True)
                copy = cached.with_suffix(f".{os.getpid()}")
                shutil.copyfile(cache_from_source(installed), copy)
                copy.replace(cached)


def _is_checkout(folder: Path) -> bool:
    with suppress(OSError, ValueError, KeyError):
        project = tomllib.loads((folder / PROJECT_FILE).read_text("utf-8"))
        return project["project"]["name"] == "fedtab" and (folder / "serverapp").is_dir()
    return False


def _read_app(project_file: Path, root: Path) -> dict[str, bytes]:
    project = project_file.read_bytes()
    patterns = tomllib.loads(project.decode())["tool"]["flwr"]["app"]["fab-include"]
    paths = [path for pattern in patterns for path in root.glob(pattern.lstrip("/"))]
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
    return files | {PROJECT_FILE: project}
