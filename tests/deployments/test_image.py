"""The image's build behind a mirror, with one small library in place of the pinned ones."""

import os
import ssl
import subprocess

from deploy.containers import docker
from tests.deployments import offline
from tests.deployments.proxies import firm_certificates
from tests.mirror import PACKAGE, PASSWORD, mirror


def test_it_takes_pip_s_mirror_and_ca_and_keeps_no_password(build_settings, tmp_path, monkeypatch):
    ca, pem = firm_certificates(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    (tmp_path / "runtime.txt").write_text(f"{PACKAGE}==1\n")
    sources = docker._sources() | {"requirements/runtime.txt": tmp_path / "runtime.txt"}
    image = f"fedtab-test-mirror:{os.getpid()}"
    with mirror(tls) as url:
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {url}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("PIP_CERT", str(ca))
        for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "FEDTAB_WHEELS"):
            monkeypatch.delenv(name, raising=False)
        docker.build(sources, [f"--build-arg=BASE_IMAGE={offline.BASE_IMAGE}", f"--tag={image}"])
    try:
        run = ["docker", "run", "--rm", "--network=none", image]
        subprocess.run([*run, "python", "-c", f"import {PACKAGE}"], check=True)
        assert PASSWORD.encode() not in subprocess.check_output(["docker", "save", image])
    finally:
        subprocess.run(["docker", "rmi", image], capture_output=True)
