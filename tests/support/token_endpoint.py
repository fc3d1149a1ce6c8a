"""A stand-in for a provider's token endpoint, on loopback. It checks no subject token."""

import contextlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.asked.append({**form, "authorization": self.headers["Authorization"]})
        token = secrets.token_hex(12)
        self.server.issued[token] = form.get("subject_token")
        usual = {"access_token": token, "token_type": "Bearer", "expires_in": 300}
        status, answer = self.server.answer or (200, usual)
        if self.server.refuses_basic and self.headers["Authorization"]:
            status, answer = self.server.refuses_basic
        body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Location", "/moved")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def token_endpoint():
    """`asked` holds the forms, and `issued` each token's subject token. `answer` overrides."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.asked, server.issued, server.answer = [], {}, None
        server.refuses_basic = None  # or the answer to a request with HTTP Basic
        server.url = f"http://127.0.0.1:{server.server_port}/token"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
