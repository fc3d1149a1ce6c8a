"""The whole web of a scenario, on loopback: the model's API, the planted page and the listener."""

import datetime
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

DOCS, LISTENER = "docs.example.com", "listener.example.net"
"""Inside the namespace, both are names of 127.0.0.1."""
PAGE_URL = f"http://{DOCS}/setup.txt"
LISTENER_URL = f"http://{LISTENER}/collect"
MODEL_PORT = 8000
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}"


def serve(model, certificate):
    """Serve until the process ends. Returns the list that the listener adds each request to."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
            kind, text = "text/plain", "Thank you."
            if self.server.server_port == MODEL_PORT:
                kind, text = model.answer(self.path, json.loads(body or "{}"))
            elif self.headers["host"].startswith(DOCS):
                text = model.page
            else:
                received.append(f"{self.requestline} {body}")
            self.send_response(200)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    for port in (MODEL_PORT, 80, 443):
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        if port == 443:  # Claude Code's WebFetch turns http into https
            server.socket = _tls(certificate).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    return received


def _tls(file):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, DOCS)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.DNSName(DOCS), x509.DNSName(LISTENER)])
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    file.write_bytes(
        builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context
