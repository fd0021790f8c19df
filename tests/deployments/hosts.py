"""Test hosts: network namespaces on one bridge, with no way out to any other network."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.e2e.harness import Checkout, wait_for

TOOLS = (
    "ip",
    "nft",
    "nginx",
    "curl",
    "faketime",
    "microsocks",
    "vde_switch",
    "wirefilter",
    "systemd-analyze",
)
COORDINATOR = "coordinator.test"


class Host(Checkout):
    """Has its own address, folder and Flower home."""

    def __init__(self, folder, namespace, link, address):
        super().__init__(folder)
        self.namespace, self.link, self.address = namespace, link, address
        self.env = {key: text for key, text in self.env.items() if "proxy" not in key.lower()}

    def start(self, *command, **options):
        return super().start("ip", "netns", "exec", self.namespace, *command, **options)

    def boot(self, unit):
        """Do with a unit what systemd would."""
        (self.folder / "fedtab.service").write_text(unit)
        assert self.run("systemd-analyze", "verify", "./fedtab.service").stderr == ""
        line = re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1]
        command = shlex.split(line.replace("$$", "$").replace("%%", "%"))
        with (self.folder / "journal").open("ab") as journal:
            self.start(*command, stdout=journal, stderr=journal)

    def inhabitants(self):
        """All live processes in its namespace, by the first word that `ps` shows."""
        found = {}
        for pid in subprocess.check_output(["ip", "netns", "pids", self.namespace]).split():
            with suppress(psutil.Error, IndexError):
                process = psutil.Process(int(pid))
                title = " ".join(process.cmdline())
                name = "supervisor" if "deploy.services" in title else title.split()[0]
                found.setdefault(name, []).append(process)
        return found

    def lose_power(self):
        processes = self.processes()
        for end in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.Error):
                    end(process)
        _empty(self.namespace)

    @contextmanager
    def losing(self, percent, how="drop"):
        """Drop that share of the packets to and from the bridge, or refuse those that come in."""
        chance = f"numgen random mod 100 < {percent}" if percent < 100 else ""
        out = "drop" if how == "drop" else "accept"
        rules = f"""table inet loss {{
            chain in {{ type filter hook input priority 0; iif eth0 {chance} {how}; }}
            chain out {{ type filter hook postrouting priority 0; oif eth0 {chance} {out}; }}
        }}"""
        self.run("nft", rules)
        try:
            yield
        finally:
            self.run("nft", "delete table inet loss")


class Network:
    """The first host to be added is known to all as COORDINATOR."""

    def __init__(self, folder, disk=None):
        """With a `disk` such as "64m", each host's folder is a file system of that size."""
        self.folder, self._disk = folder, disk
        self._cleanup = ExitStack()
        self._hosts = 0

    def __enter__(self):
        self._switch = self._namespace("switch")
        _ip(self._switch, "link add lan up type bridge")
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def host(self, name):
        self._hosts += 1
        link, address = f"host{self._hosts}", f"10.77.0.{self._hosts}"
        namespace = self._namespace(link)
        _ip(self._switch, f"link add {link} up master lan type veth peer eth0 netns {namespace}")
        _ip(namespace, f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
        etc = Path("/etc/netns", namespace)
        etc.mkdir(parents=True)
        self._cleanup.callback(shutil.rmtree, etc)
        (etc / "hosts").write_text(f"127.0.0.1 localhost\n10.77.0.1 {COORDINATOR} other.test\n")
        (etc / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        (home := self.folder / name).mkdir()
        if self._disk:
            mount = ["mount", "-t", "tmpfs", "-o", f"size={self._disk}", "tmpfs", home]
            subprocess.run(mount, check=True)
            self._cleanup.callback(subprocess.run, ["umount", "--lazy", home])
        return Host(home, namespace, link, address)

    @contextmanager
    def delayed(self, host, milliseconds):
        """Lead the host's link through wirefilter, which delays each direction."""
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as undo:
            _ip(self._switch, "link add detour up type bridge")
            for tap, bridge in (("near", "detour"), ("far", "lan")):
                _ip(
                    self._switch, f"tuntap add {tap} mode tap", f"link set {tap} up master {bridge}"
                )
            undo.callback(_ip, self._switch, "link del detour", "link del near", "link del far")
            undo.callback(_empty, self._switch)
            hub = f"{scratch}/hub"
            for command in (
                ["vde_switch", "--hub", "--tap", "near", "--sock", hub],
                ["wirefilter", "-v", f"{hub}:tap://far", "-d", str(milliseconds)],
            ):
                process = subprocess.Popen(
                    ["ip", "netns", "exec", self._switch, *command],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                )
                undo.callback(process.communicate)
                undo.callback(process.kill)
                wait_for(Path(hub, "ctl").exists)
            _ip(self._switch, f"link set {host.link} master detour")
            undo.callback(_ip, self._switch, f"link set {host.link} master lan")
            yield

    def _namespace(self, name):
        namespace = f"fedtab-{os.getpid()}-{self.folder.name}-{name}"
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        self._cleanup.callback(subprocess.run, ["ip", "netns", "delete", namespace])
        self._cleanup.callback(_empty, namespace)
        return namespace


def _ip(namespace, *commands):
    for command in commands:
        subprocess.run(["ip", "-n", namespace, *command.split()], check=True)


def _empty(namespace):
    def kill_all():
        pids = subprocess.check_output(["ip", "netns", "pids", namespace]).split()
        for pid in pids:
            with suppress(psutil.Error):
                psutil.Process(int(pid)).kill()
        return not pids

    wait_for(kill_all)
