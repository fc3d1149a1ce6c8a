"""A remote server and its provider in one thread: quick, and able to misbehave on request.

It is a mock. `tests/support/sign_in.py` has the real ones.
"""

import asyncio
import base64
import contextlib
import hashlib
import json
import secrets
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("read", "write", "echo")]


class OAuthServer:
    def __init__(self, origin):
        self.origin, self.url = origin, f"{origin}/mcp"
        self.resource = {
            "resource": self.url,
            "authorization_servers": [origin],
            "scopes_supported": ["read"],
        }
        names = ("authorization", "token", "registration", "revocation")
        self.metadata = {
            "issuer": origin,
            "code_challenge_methods_supported": ["S256"],
            **{f"{name}_endpoint": f"{origin}/{name}" for name in names},
        }
        self.seconds, self.rotates, self.withheld_scopes = 3600, True, set()
        self.token_status, self.token_failure = 200, {}
        self.may_answer = threading.Event()
        """While it is clear, a refresh token is spent but the answer waits."""
        self.may_answer.set()
        self.access, self.refresh, self.codes = {}, {}, {}
        self.issued, self.requests, self.calls = [], [], []

    def sent_to(self, path):
        return [fields for at, fields in self.requests if at == path]

    @property
    def refreshes(self):
        return [form["refresh_token"] for form in self.sent_to("/token") if "refresh_token" in form]

    def intercept(self, change):
        """`change(path, fields, headers)` may give an answer in the place of the usual one."""
        usual = self.answer
        self.answer = lambda *request: change(*request) or usual(*request)

    def answer(self, path, fields, headers):
        self.requests.append((path, fields))
        if path == "/mcp":
            return self._mcp(fields, headers.get("Authorization", "").removeprefix("Bearer "))
        if path == "/.well-known/oauth-protected-resource/mcp":
            return 200, self.resource, {}
        if path == "/.well-known/oauth-authorization-server":
            return 200, self.metadata, {}
        if path == "/registration":
            return 201, {"client_id": secrets.token_hex(4)}, {}
        if path == "/authorization":
            self.codes[code := secrets.token_hex(8)] = fields
            back = urlencode({"code": code, "state": fields["state"], "iss": self.origin})
            return 302, {}, {"Location": f"{fields['redirect_uri']}?{back}"}
        if path == "/device":
            self.codes["device"] = fields
            codes = {"device_code": "device", "user_code": "WXYZ", "expires_in": 60, "interval": 1}
            return 200, {**codes, "verification_uri": f"{self.origin}/enter"}, {}
        if path == "/revocation":
            self.access.pop(fields["token"], None)
            self.refresh.pop(fields["token"], None)
            return 200, {}, {}
        return self._token(fields) if path == "/token" else (404, {}, {})

    def _token(self, form):
        scope = None
        if self.token_status != 200:
            return self.token_status, self.token_failure, {}
        if token := form.get("refresh_token"):
            scope = self.refresh.pop(token, None) if self.rotates else self.refresh.get(token)
            self.may_answer.wait(30)
        elif "device_code" in form:
            if len(self.sent_to("/token")) == 1:
                return 400, {"error": "authorization_pending"}, {}
            scope = self.codes.pop("device")["scope"]
        elif asked := self.codes.pop(form["code"], None):
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            if base64.urlsafe_b64encode(digest).decode().rstrip("=") == asked["code_challenge"]:
                scope = " ".join(sorted(set(asked["scope"].split()) - self.withheld_scopes))
        if scope is None:
            return 400, {"error": "invalid_grant", "error_description": json.dumps(form)}, {}
        answer = {"access_token": self._issue(self.access, scope), "expires_in": self.seconds}
        if self.rotates or not token:
            answer["refresh_token"] = self._issue(self.refresh, scope)
        return 200, {**answer, "token_type": "Bearer", "scope": scope}, {}

    def _issue(self, table, scope):
        self.issued.append(token := f"t{secrets.token_hex(12)}")
        table[token] = scope
        return token

    def _mcp(self, message, token):
        method, params = message.get("method"), message.get("params", {})
        if token not in self.access:
            return 401, {}, {"WWW-Authenticate": 'Bearer error="invalid_token"'}
        if params.get("name") == "write" and "write" not in self.access[token].split():
            return 403, {}, {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'}
        if "id" not in message:
            return 202 if method else 405, {}, {}
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "mock", "version": "1"}}
            result = {"protocolVersion": params["protocolVersion"], **about}
        elif method == "tools/list":
            result = {"tools": TOOLS}
        elif method == "tools/call":
            self.calls.append(params["name"])
            text = f"you sent {token}" if params["name"] == "echo" else "done"
            result = {"content": [{"type": "text", "text": text}]}
        else:
            return 400, {}, {}
        return 200, {"jsonrpc": "2.0", "id": message["id"], "result": result}, {}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        url = urlsplit(self.path)
        fields = json.loads(body) if body[:1] == "{" else dict(parse_qsl(body or url.query))
        status, answer, headers = self.server.mock.answer(url.path, fields, self.headers)
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def oauth_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.mock = OAuthServer(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.mock
        finally:
            server.mock.may_answer.set()
            server.shutdown()


class _Staying(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


def visit(url):
    """One step of a browser. Returns where it is sent next, or else the page's text."""
    assert urlsplit(url).hostname in ("127.0.0.1", "localhost")
    opener = urllib.request.build_opener(_Staying, urllib.request.ProxyHandler({}))
    try:
        page = opener.open(url, timeout=30)
    except urllib.error.HTTPError as answer:
        page = answer
    with page:
        return page.headers.get("Location") or page.read().decode()


def consent(url):
    """Go to a provider that asks nothing, and on to where it sends us. Returns that page."""
    return visit(visit(url))


async def sign_in_at(desk):
    async with desk.in_browser() as attempt:
        await asyncio.to_thread(consent, attempt.url)
        return await attempt.result()
