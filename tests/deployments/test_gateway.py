"""A lab on loopback: conda-forge's nginx, under `nohup`, with hosts on different Pythons."""

import base64
import http.client
import json
import os
import signal
import ssl
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from deploy.services.processes import free_port
from deploy.site import kit_zip
from tests.deployments.offline import CACHE
from tests.e2e.harness import BIN, QUICK, ROOT, Checkout, summary_of, wait_for, write_sites
from tests.needs import require

NGINX = CACHE / "nginx" / "bin"
NEWEST = ROOT / ".venv-newest" / "bin"
PUSH, EXCHANGE = "/v1/fleet/push-object", "/v1/fleet/exchange"


class LoopbackLab(Checkout):
    def __init__(self, folder):
        super().__init__(folder)
        self.env["PATH"] = f"{NGINX}{os.pathsep}{self.env['PATH']}"
        self.port = free_port()
        write_sites(folder / "data", ["old", "new"])
        where = ["--address", f"127.0.0.1:{self.port}", "--sites", "old,new,idle"]
        self.run("fedtab", "lab", "init", "study", *where)
        self.idle = kit_zip.open_kit(folder / "study" / "kits" / "idle.zip")

    def serve(self, *command):
        with (self.folder / "log").open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return self.start("nohup", *command, "--foreground", **options)

    def online(self):
        process = self.start("fedtab", "status", "--on", "study", "--json")
        found = json.loads(process.communicate(timeout=60)[0] or '{"sites": []}')
        return {site["name"] for site in found["sites"] if site["online"]}

    def begin(self, path, length, key=None, age=0):
        """Send a request's headers alone."""
        context = ssl.create_default_context(cafile=self.idle.ca_certificate)
        request = http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=30)
        headers = {"content-type": "application/protobuf", "content-length": length}
        request.request("POST", path, headers=headers | (signed(key, age) if key else {}))
        return request


def signed(key, age):
    from flwr.common.constant import TIMESTAMP_HEADER  # noqa: TID251
    from flwr.supercore import constant  # noqa: TID251

    now = (datetime.now(UTC) - timedelta(seconds=age)).isoformat()
    public = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    signature = key.sign(now.encode(), ec.ECDSA(hashes.SHA256()))
    return {
        TIMESTAMP_HEADER: now,
        constant.FLEET_HTTP_PUBLIC_KEY_HEADER: base64.b64encode(public),
        constant.FLEET_HTTP_SIGNATURE_HEADER: base64.b64encode(signature),
    }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    require(NGINX.is_dir(), "needs conda-forge's nginx; .ci/deployments installs it")
    require(NEWEST.is_dir(), "needs the newest Python in .venv-newest; .ci/run installs it")
    lab = LoopbackLab(tmp_path_factory.mktemp("loopback"))
    try:
        lab.services = [lab.serve(NEWEST / "fedtab", "lab", "up", "study")]
        for site, programs in (("old", BIN), ("new", NEWEST)):
            start = ["site", "start", f"study/kits/{site}.zip"]
            table = f"data/client_data/{site}.csv"
            lab.services.append(lab.serve(programs / "fedtab", *start, "--data", table))
        wait_for(lambda: lab.online() == {"old", "new"}, 180)
        yield lab
    finally:
        for service in lab.services:
            service.terminate()
            service.wait(60)
        lab.clean_up()


@pytest.fixture
def key(study):
    return serialization.load_ssh_private_key(study.idle.key.read_bytes(), None)


def test_hosts_on_different_pythons_train_after_their_terminals_close(study):
    for service in study.services:
        service.send_signal(signal.SIGHUP)
    config = f'{QUICK} num-server-rounds=2 sites="old,new" model="auto" compare-local=true'
    study.run("fedtab", "run", "--on", "study", "--out", "run", "-c", config)

    summary = summary_of(study.folder / "run")
    assert (summary["status"], summary["failures"]) == ("completed", [])
    assert summary["versions"]["python"].startswith("3.14.")
    assert [service.poll() for service in study.services] == [None] * 3


def test_a_stock_supernode_trains_beside_ours(study):
    node = study.start(
        *("flower-supernode", f"--superlink=127.0.0.1:{study.port}", "--host=127.0.0.1"),
        *(f"--port={free_port()}", f"--root-certificates={study.idle.ca_certificate}"),
        f"--auth-supernode-private-key={study.idle.key}",
        f'--node-config=data="{study.folder}/data/client_data/new.csv"',
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        config = f'{QUICK} num-server-rounds=1 sites="old,idle"'
        study.run("fedtab", "run", "--on", "study", "--out", "mixed", "-c", config)
    finally:
        node.terminate()
        node.wait(60)
    assert summary_of(study.folder / "mixed")["failures"] == []
    wait_for(lambda: "idle" not in study.online())


@pytest.mark.parametrize(
    ("path", "length"), [(PUSH, 2 * 10**9), (EXCHANGE, 10), ("/v1/fleet/activate-node", 10**6)]
)
@pytest.mark.parametrize("sender", ["unsigned", "stranger", "stale"])
def test_a_stranger_is_refused_before_any_of_the_body_is_sent(study, key, path, length, sender):
    signer = {"stranger": ec.generate_private_key(ec.SECP256R1()), "stale": key}.get(sender)
    request = study.begin(path, length, signer, age=400 if sender == "stale" else 0)
    assert request.getresponse().status == 401


def test_a_signature_is_judged_when_it_arrives_and_holds_for_its_own_node(study, key):
    from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2  # noqa: TID251

    def send(path, asked, seconds=0):
        body = asked.SerializeToString()
        request = study.begin(path, len(body), key, age=300 if seconds else 0)
        time.sleep(seconds)  # Flower's limit is 305 s.
        request.send(body)
        return request.getresponse()

    public = base64.b64decode(next(v for n, v in signed(key, 0).items() if "public" in n))
    joining = fleet_pb2.ActivateNodeRequest(public_key=public, heartbeat_interval=10)
    joined = send("/v1/fleet/activate-node", joining).read()
    node = {"node_id": fleet_pb2.ActivateNodeResponse.FromString(joined).node_id}
    beat = heartbeat_pb2.SendNodeHeartbeatRequest(node=node, heartbeat_interval=10)

    assert send("/v1/fleet/send-node-heartbeat", beat, seconds=6).status == 200
    # For a run that is over, Flower's long way answers. A 401 would end the SuperNode.
    assert send(PUSH, message_pb2.PushObjectRequest(node=node, run_id=1), seconds=6).status != 401
    beat.node.node_id = int((study.folder / "study/kits/old/state/node-id").read_text())
    assert send("/v1/fleet/send-node-heartbeat", beat).status == 401
