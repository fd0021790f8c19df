"""Fills in the shipped compose.yaml for one machine, for a lab's coordinator, or for one site.

Values go into the parsed document, never into its text, so no name or path can change its shape.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from deploy.config import proxy
from deploy.config.address import GATEWAY_PORT, parse_listen
from deploy.config.bundle import INSTALLED
from deploy.config.kit import Kit
from deploy.config.lab_folder import Lab, Launch
from fedtab.tables.layout import mapping_beside

NAME = "compose.yaml"
_MAPPING = "/opt/data/mapping.toml"
_VARIABLE = re.compile(r"\$\{FEDTAB_(\w+)[^}]*\}")


@dataclass(frozen=True)
class Runtime:
    """What all containers of a deployment share."""

    image: str
    user: str
    """As UID:GID."""
    in_vm: bool = False
    """Docker Desktop: the host's connections don't come from the router, and no others arrive."""


def for_coordinator(
    lab: Lab, launch: Launch, runtime: Runtime, sites: Mapping[str, tuple[Kit, Path]]
) -> str:
    """`sites` are the kits and tables of those that run on this machine too."""
    template = _template()
    values = {"LAB": lab.folder, "RUNS": launch.runs, "PORT": launch.port}
    coordinator = _filled(template["services"]["coordinator"], _common(runtime) | values)
    if launch.server_data:
        folder = _literal(launch.server_data)
        mount = template["x-bind"] | {"source": folder, "target": folder, "read_only": True}
        coordinator["volumes"].append(mount)
    if launch.gateway:
        published = str(parse_listen(launch.gateway)).removeprefix(":")
        coordinator["ports"].append(f"{published}:{GATEWAY_PORT}")
    if runtime.in_vm:
        coordinator["environment"] = {"FEDTAB_IN_VM": "1"}
    if not sites:
        coordinator["networks"].remove("sites")
        del template["networks"]["sites"]
    services = {"coordinator": coordinator} | {
        service_of(site): _site(kit, table, runtime) for site, (kit, table) in sites.items()
    }
    return _text({"services": services, "networks": template["networks"]})


def for_site(kit: Kit, table: Path, runtime: Runtime, extra_hosts: list[str]) -> str:
    """Its proxy is in the kit, so that no password shows in the container's environment."""
    hosts = {"extra_hosts": extra_hosts} if extra_hosts else {}
    return _lone_site(_site(kit, table, runtime), hosts)


def for_kit() -> str:
    """A site's file, with the variables left in that only its operator knows."""
    site = _filled(_template()["services"]["site"], {"KIT": "."})
    return _lone_site(site, {"environment": list(proxy.VARIABLES)})  # Passed on if set.


def service_of(site: str) -> str:
    """Docker allows few characters in a name, so any other name gets a hash to keep it apart."""
    plain = re.sub(r"[^a-z0-9]+", "-", site.lower())[:20].strip("-")
    suffix = "" if plain == site else hashlib.sha256(site.encode()).hexdigest()[:8]
    return "-".join(filter(None, ["site", plain, suffix]))


def _lone_site(site: dict[str, Any], more: dict[str, Any]) -> str:
    del site["networks"], site["depends_on"]
    return _text({"services": {"site": site | more}})


def _site(kit: Kit, table: Path, runtime: Runtime) -> dict[str, Any]:
    template = _template()
    values = _common(runtime) | {"KIT": kit.folder, "DATA": table.resolve(), "TABLE": table.name}
    site: dict[str, Any] = _filled(template["services"]["site"], values)
    if mapping := mapping_beside(table):
        source = _literal(mapping.resolve())
        mount = {"source": source, "target": _MAPPING, "read_only": True}
        site["volumes"].append(template["x-bind"] | mount)
        site["environment"] = {"FEDTAB_MAPPING": _MAPPING}
    return site


def _common(runtime: Runtime) -> dict[str, object]:
    return {"IMAGE": runtime.image, "USER": runtime.user}


def _template() -> Any:
    return yaml.safe_load((INSTALLED / "deploy" / NAME).read_text("utf-8"))


def _filled(node: Any, values: Mapping[str, object]) -> Any:
    if isinstance(node, dict):
        return {key: _filled(value, values) for key, value in node.items()}
    if isinstance(node, list):
        return [_filled(item, values) for item in node]
    if isinstance(node, str):
        return _VARIABLE.sub(lambda v: _literal(values[v[1]]) if v[1] in values else v[0], node)
    return node


def _literal(value: object) -> str:
    return str(value).replace("$", "$$")


def _text(document: Mapping[str, Any]) -> str:
    header = "# Written by fedtab, and again at each start with --compose.\n"
    return header + yaml.safe_dump(document, sort_keys=False, width=1000)
