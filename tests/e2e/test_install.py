"""`make install`, on a stand-in project that has one small dependency."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.e2e.harness import ROOT
from tests.mirror import PACKAGE, mirror, wheel

BACKEND = """
import shutil
def build_editable(folder, *_, **__):
    shutil.copy({name!r}, folder)
    return {name!r}
"""


@pytest.fixture
def make(tmp_path):
    name, content = wheel("project")
    (tmp_path / name).write_bytes(content)
    (tmp_path / "backend.py").write_text(BACKEND.format(name=name))
    (tmp_path / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (tmp_path / "requirements").mkdir()
    (tmp_path / "requirements" / "dev.txt").write_text(f"{PACKAGE}==1\n")
    shutil.copy(ROOT / "Makefile", tmp_path)
    plain = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}

    def make(python=sys.executable, **env):
        command = ["make", "-s", "install", f"PYTHON={python}"]
        return subprocess.run(
            command, cwd=tmp_path, env=plain | env, capture_output=True, text=True
        )

    return make


@pytest.mark.parametrize("place", ["pip.conf", "PIP_INDEX_URL"])
def test_it_takes_the_mirror_that_pip_is_set_to(make, tmp_path, place):
    with mirror() as url:
        if place == "pip.conf":
            (tmp_path / ".pip").mkdir()
            (tmp_path / ".pip" / "pip.conf").write_text(f"[global]\nindex-url = {url}\n")
        done = make(**{place: url} if place.isupper() else {})
    assert (done.returncode, done.stderr) == (0, "")
    subprocess.run([tmp_path / ".venv/bin/python", "-c", f"import {PACKAGE}, project"], check=True)


@pytest.mark.parametrize("minor", [10, 15])
def test_another_python_is_refused_in_one_sentence(make, tmp_path, minor):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.version_info = (3, {minor}, 0)")
    done = make(PYTHONPATH=str(tmp_path))
    assert done.stderr.startswith(f"fedtab needs Python 3.11 to 3.14, not 3.{minor}: make PYTHON=")
    assert not (tmp_path / ".venv").exists()
