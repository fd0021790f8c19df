"""An HTTP proxy for tests: `python proxy_server.py IP PORT USER:PASSWORD [PEM] [inspect]`.

With a certificate and key in PEM it speaks TLS itself, or with `inspect` it shows them in place of
the server's. It prints each tunnel that it opens.
"""

import asyncio
import base64
import ssl
import sys
from contextlib import closing, suppress


async def main(host, port, login, pem=None, inspect=False):
    tls = None
    if pem:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(pem)

    async def carry(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()

    async def serve(reader, writer):
        with closing(writer), suppress(OSError, EOFError):
            head = await reader.readuntil(b"\r\n\r\n")
            if base64.b64encode(login.encode()) not in head:
                writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                return
            target = head.split()[1].decode()
            far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
            print(target, flush=True)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            if inspect:
                await writer.start_tls(tls)
                await reader.readuntil(b"\r\n\r\n")
                writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            else:
                await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    server = await asyncio.start_server(serve, host, port, ssl=None if inspect else tls)
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
