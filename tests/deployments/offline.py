"""Builds the image offline, from a base made by debootstrap and a folder of wheels.

All are kept for the next time: the images in Docker, and the wheels in the user's cache folder.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deploy.config.bundle import PROJECT
from deploy.containers import docker

BASE_IMAGE = "fedtab-test-base:bookworm"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedtab-tests"
LOCK = PROJECT / "requirements" / "runtime.txt"
WHEELS = CACHE / f"wheels-{hashlib.sha256(LOCK.read_bytes()).hexdigest()[:12]}"
SETTINGS = {"FEDTAB_BASE_IMAGE": BASE_IMAGE, "FEDTAB_WHEELS": str(WHEELS)}


def build():
    with ThreadPoolExecutor() as pool:
        for part in [pool.submit(_base_image), pool.submit(_wheels)]:
            part.result()
    os.environ.update(SETTINGS)
    docker.image("coordinator")


def _base_image():
    if subprocess.run(["docker", "image", "inspect", BASE_IMAGE], capture_output=True).returncode:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder) / "root"
            packages = "--include=python3-venv,nginx-light"
            _run("debootstrap", "--variant=minbase", packages, "bookworm", root)
            _run("tar", "-C", root, "--exclude=./var/cache/apt/*", "-cf", f"{root}.tar", ".")
            _run("docker", "import", f"{root}.tar", BASE_IMAGE)


def _wheels():
    if not WHEELS.is_dir():
        partial = WHEELS.with_suffix(".partial")
        options = ["--quiet", "--no-deps", "--no-cache-dir", "--only-binary=:all:"]
        _run(sys.executable, "-m", "pip", "download", *options, "-r", LOCK, "-d", partial)
        partial.rename(WHEELS)


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


if __name__ == "__main__":
    build()
