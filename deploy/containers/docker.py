"""Calling Docker and Compose, and building the image."""

import ast
import configparser
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from deploy.config import proxy
from deploy.config.bundle import INSTALLED, PROJECT
from fedtab import __version__
from fedtab.base import files
from fedtab.base.own_code import APP_PACKAGES
from fedtab.errors import FedtabError, UsageError, quote

Role = Literal["site", "coordinator"]

_PACKAGES = (*APP_PACKAGES, "deploy")
_CALL_SECONDS, _BUILD_SECONDS = 600, 3600
_PIP_KEYS = "index-url|extra-index-url|trusted-host|proxy|cert|client-cert|timeout|retries"
_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY", *proxy.VARIABLES)


def call(command: Sequence[object], purpose: str) -> str:
    """Run a command and return its output. A failure says "can't `purpose`", and why."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_CALL_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FedtabError(f"can't {purpose}: {error}") from error
    if done.returncode:
        raise FedtabError(f"can't {purpose}. {words[0]} says:\n{done.stderr.strip()[-2000:]}")
    return done.stdout.strip()


@cache
def engine() -> str:
    """What the Docker daemon runs on, such as "Docker Desktop"."""
    if not shutil.which("docker"):
        raise FedtabError("--compose needs Docker, which isn't installed. Or leave --compose out.")
    form = "{{.OperatingSystem}}\t{{.SecurityOptions}}"
    about = call(["docker", "info", "--format", form], "reach the Docker daemon")
    system, _, security = about.partition("\t")
    for option, name in (("name=rootless", "rootless Docker"), ("name=userns", "userns-remap")):
        if option in security:
            raise FedtabError(
                f"--compose doesn't work with {name}: its containers' users aren't this machine's, "
                "so they couldn't read the keys. Leave --compose out, or use another Docker daemon."
            )
    return system


@cache
def compose() -> tuple[str, ...]:
    engine()
    if _succeeds("docker", "compose", "version"):
        return ("docker", "compose")
    if shutil.which("docker-compose"):
        return ("docker-compose",)
    raise FedtabError("--compose needs `docker compose` or `docker-compose`. Install one of them.")


def image(role: Role) -> str:
    """The name of an image with the code that is installed here, built first if there is none."""
    engine()
    if given := os.environ.get("FEDTAB_IMAGE"):
        if not _succeeds("docker", "image", "inspect", "--", given):
            raise UsageError(f"FEDTAB_IMAGE is {quote(given)}, but Docker has no such image.")
        return given
    base = os.environ.get("FEDTAB_BASE_IMAGE", "")
    sources = _sources()
    digest = hashlib.sha256(base.encode())
    for name, path in sorted(sources.items()):
        digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    tag = f"{__version__}-{digest.hexdigest()[:12]}"
    # The coordinator's image holds all that a site needs.
    for name in (f"fedtab-{role}:{tag}", f"fedtab-coordinator:{tag}"):
        if _succeeds("docker", "image", "inspect", name):
            return name
    options = ["--build-arg", f"ROLE={role}", "--tag", f"fedtab-{role}:{tag}"]
    if base:
        options += ["--build-arg", f"BASE_IMAGE={base}"]
    build(sources, options)
    return f"fedtab-{role}:{tag}"


def _sources() -> dict[str, Path]:
    """The build's context, from a checkout or from an installed wheel alike."""
    modules = [path for package in _PACKAGES for path in (INSTALLED / package).rglob("*.py")]
    paths = [*modules, INSTALLED / "deploy" / "Dockerfile"]
    project = {name: PROJECT / name for name in ("pyproject.toml", "requirements/runtime.txt")}
    return {path.relative_to(INSTALLED).as_posix(): path for path in paths} | project


def _wheels() -> dict[str, Path]:
    folder = os.environ.get("FEDTAB_WHEELS", "")
    wheels = sorted(Path(folder).glob("*.whl")) if folder else []
    if folder and not wheels:
        raise UsageError(f"FEDTAB_WHEELS is {quote(folder)}, but there is no .whl file there.")
    return {f"wheels/{wheel.name}": wheel for wheel in wheels}


def build(sources: dict[str, Path], options: list[str]) -> None:
    """Libraries come from FEDTAB_WHEELS, or else by the way that this machine's pip takes."""
    if wheels := _wheels():
        _build(sources | wheels, options)
        return
    proxies = [f"--build-arg={name}" for name in _PROXY_VARIABLES if name in os.environ]
    with tempfile.TemporaryDirectory() as scratch:
        # On the host's network, since a mirror or a proxy may be known or open to the host alone.
        _build(sources | _pip_settings(Path(scratch)), [*options, *proxies, "--network=host"])


def _pip_settings(scratch: Path) -> dict[str, Path]:
    """A pip.conf with the mirror that pip is set to use here, and the certificates it names."""
    listed = call([sys.executable, "-m", "pip", "config", "list"], "read pip's settings")
    settings = {
        name: ast.literal_eval(value)
        for section in ("global", "install", ":env:")  # Each overrides those before it.
        for name, value in re.findall(rf"(?m)^{section}\.({_PIP_KEYS})=(.*)$", listed)
    }
    context = {"wheels/pip.conf": scratch / "pip.conf"}
    for name in settings.keys() & {"cert", "client-cert"}:
        context[f"wheels/{name}"] = files.expanded(settings[name])
        settings[name] = f"/wheels/{name}"
    config = configparser.RawConfigParser()
    config["global"] = settings
    with (scratch / "pip.conf").open("w", encoding="utf-8") as file:
        config.write(file)
    return context


def _build(context: dict[str, Path], options: list[str]) -> None:
    print("Building the image. The first time, this takes some minutes.", file=sys.stderr)
    command = ["docker", "build", "--force-rm", "--file", "deploy/Dockerfile", *options, "-"]
    build = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2)
    assert build.stdin is not None
    try:
        with (
            suppress(BrokenPipeError),
            build.stdin,
            # Docker doesn't recognise Python's default format on its standard input.
            tarfile.open(
                None, "w|", build.stdin, format=tarfile.GNU_FORMAT, dereference=True
            ) as tar,
        ):
            for name, path in context.items():
                tar.add(path, name, filter=_impersonal)
        with suppress(subprocess.TimeoutExpired):
            build.wait(_BUILD_SECONDS)
    finally:
        build.kill()
    if build.wait():
        raise FedtabError(
            "Docker couldn't build the image, as it says above. Without access to registries, "
            "set FEDTAB_BASE_IMAGE and FEDTAB_WHEELS: see docs/compose.md."
        )


def _impersonal(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Owners and modes count in Docker's cache, though they mean nothing here."""
    member.mode, member.uid, member.gid, member.uname, member.gname = 0o644, 0, 0, "", ""
    return member


def _succeeds(*command: str) -> bool:
    with suppress(FedtabError):
        call(command, "")
        return True
    return False
