"""Starts proxy_server.py on a test host, with a certificate from a firm's own CA."""

import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from deploy.config import pki

LOGIN = "me:SECRET#1/@x"


def firm_certificates(folder, *hosts):
    """The CA's file, and that of the certificate with its key."""
    with patch.object(pki, "CA_NAME", "The firm"):
        ca = pki.make_ca()
    server = pki.make_server_certificate(ca, hosts)
    (folder / "firm.crt").write_bytes(ca.public)
    (folder / "proxy.pem").write_bytes(server.public + server.private)
    return folder / "firm.crt", folder / "proxy.pem"


@contextmanager
def serving(host, address, port, *options):
    script = Path(__file__).with_name("proxy_server.py")
    process = host.start(sys.executable, script, address, port, LOGIN, *options)
    try:
        assert process.stdout.readline() == "ready\n"
        yield process
    finally:
        process.kill()
        process.communicate()
