"""Loopback web servers that count their connections, for whatever dials through the URL guard."""

import asyncio
import contextlib
import datetime
import ssl
from ipaddress import ip_address

import h11
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mantlet.egress.channel import Channel


def answer(body=b"", status=200, **headers):
    headers = {"content_length": len(body), **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


def resolving(*answers):
    """A resolver that gives these answers in turn, then repeats the last. All are loopback."""

    async def resolver(name):
        resolver.asked.append(name)
        text = answers[min(len(resolver.asked), len(answers)) - 1]
        addresses = [ip_address(address) for address in text.split()]
        assert all(address.is_loopback for address in addresses)
        return addresses

    resolver.asked = []
    return resolver


class Site:
    """`pages` maps a path to raw bytes, or to `None` for silence. Other paths echo the body."""

    def __init__(self):
        self.pages, self.requests, self.connections = {}, [], 0

    async def serve(self, reader, writer):
        self.connections += 1
        client = Channel(h11.SERVER, reader, writer)
        with contextlib.closing(writer), contextlib.suppress(OSError, h11.ProtocolError):
            request = await client.receive()
            if not isinstance(request, h11.Request):
                return
            self.requests.append(request)
            if client.http.they_are_waiting_for_100_continue:
                await client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            body = b"".join([data async for data in client.body()])
            page = self.pages.get(request.target.decode(), answer(body or b"hello"))
            await (client.discard_input() if page is None else client.write(page))


@contextlib.asynccontextmanager
async def sites():
    servers = []

    async def start(address="127.0.0.1", port=0, tls=None):
        site = Site()
        servers.append(await asyncio.start_server(site.serve, address, port, ssl=tls))
        site.port = servers[-1].sockets[0].getsockname()[1]
        site.host = f"{address}:{site.port}"
        site.url = f"http://{site.host}"
        return site

    yield start
    for server in servers:
        server.close()


def certificate(name, folder, monkeypatch, *, trusted=True):
    """A server context with a fresh certificate for `name`. Returns it and the file to trust."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    public, private = folder / "certificate.pem", folder / "key.pem"
    public.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    private.write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(public))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(public, private)
    return context, public
