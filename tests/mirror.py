"""A package index on loopback that wants a password, and holds one synthetic package."""

import base64
import io
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PACKAGE = "only_on_the_mirror"
PASSWORD = "MIRROR-SECRET"


def wheel(name):
    """Its file's name and content."""
    info, packed = f"{name}-1.dist-info", io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(f"{name}.py", "")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    return f"{name}-1-py3-none-any.whl", packed.getvalue()


class _Index(BaseHTTPRequestHandler):
    def do_GET(self):
        name, content = wheel(PACKAGE)
        login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        self.send_response(200 if self.headers["Authorization"] == f"Basic {login}" else 401)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(content if self.path.endswith(name) else f'<a href="/{name}">'.encode())

    def log_message(self, *_):
        pass


@contextmanager
def mirror(tls=None):
    """Yields the index's URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Index) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://me:{PASSWORD}@127.0.0.1:{server.server_port}/simple"
        finally:
            server.shutdown()
