"""Raw MCP clients of either generation, which send and see exactly what is on the wire."""

import contextlib
import http.client
import itertools
import json
import os
import queue
import subprocess
import tempfile
import threading
import time
import urllib.parse
from decimal import Decimal

from tests.support.programs import MANTLET

PREFIX = "io.modelcontextprotocol/"
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
REVISIONS = {"handshake": HANDSHAKE, "stateless": STATELESS}
EVERYTHING = {"elicitation": {}, "sampling": {}, "roots": {}}
WAIT_SECONDS = 30


def eventually(condition, seconds=WAIT_SECONDS):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def text_of(result):
    return result["content"][0]["text"]


def rule_of(reply):
    """The rule that refused a request, from a tool result or from a whole reply."""
    holder = reply["error"]["data"] if "error" in reply else reply.get("result", reply)["_meta"]
    return holder["mantlet/decision"]["rule"]


class RawClient:
    wait_seconds = WAIT_SECONDS

    def __init__(self, revision, name="test-client", capabilities=EVERYTHING):
        self.revision = REVISIONS.get(revision, revision)
        self.stateless = self.revision == STATELESS
        self.info = {"name": name, "version": "1"}
        self.capabilities = capabilities
        self.seen = []
        """What has arrived, and has not been taken by `expect`."""
        self._inbox = queue.Queue()
        self._ids = itertools.count(1)

    def open(self):
        """Shake hands or discover, and return the server's greeting."""
        if self.stateless:
            return self.request("server/discover")["result"]
        hello = {
            "protocolVersion": self.revision,
            "capabilities": self.capabilities,
            "clientInfo": self.info,
        }
        greeting = self.request("initialize", hello)["result"]
        self.send({"method": "notifications/initialized"})
        return greeting

    def start(self, method, params=None):
        params = dict(params or {})
        if self.stateless:
            params["_meta"] = {
                PREFIX + "protocolVersion": STATELESS,
                PREFIX + "clientInfo": self.info,
                PREFIX + "clientCapabilities": self.capabilities,
                **params.get("_meta", {}),
            }
        request = next(self._ids)
        self.send({"id": request, "method": method, "params": params})
        return request

    def expect(self, wanted):
        """Take the first message that `wanted` accepts, or whose method it is."""
        accepts = wanted if callable(wanted) else lambda message: message.get("method") == wanted
        while not (found := [message for message in self.seen if accepts(message)]):
            self.seen.append(self._inbox.get(timeout=self.wait_seconds))
        self.seen.remove(found[0])
        return found[0]

    def reply_to(self, request):
        return self.expect(lambda message: "method" not in message and message["id"] == request)

    def request(self, method, params=None):
        return self.reply_to(self.start(method, params))

    def call(self, tool, /, **arguments):
        reply = self.request("tools/call", {"name": tool, "arguments": arguments})
        assert "result" in reply, reply
        return reply["result"]

    def call_answering(self, tool, answer, /, **arguments):
        """Call a tool that asks one question. Return the question and the result."""
        params = {"name": tool, "arguments": arguments}
        request = self.start("tools/call", params)
        if not self.stateless:
            question = self.expect(lambda message: "method" in message and "id" in message)
            self.send({"id": question["id"], "result": answer})
            return question, self.reply_to(request)["result"]
        interim = self.reply_to(request)["result"]
        assert interim["resultType"] == "input_required", interim
        [(key, question)] = interim["inputRequests"].items()
        params |= {"inputResponses": {key: answer}, "requestState": interim["requestState"]}
        return question, self.request("tools/call", params)["result"]

    def listed(self, method="tools/list", member="tools"):
        """Every item of every page."""
        items, params = [], {}
        while True:
            page = self.request(method, params)["result"]
            items += page[member]
            if "nextCursor" not in page:
                return items
            params = {"cursor": page["nextCursor"]}

    def notifications(self, method):
        """The parameters of those that have arrived so far."""
        while not self._inbox.empty():
            self.seen.append(self._inbox.get())
        return [m.get("params", {}) for m in self.seen if m.get("method") == method]

    def _received(self, data):
        self._inbox.put(json.loads(data, parse_float=Decimal))


class StdioClient(RawClient):
    """Runs `mantlet run` with these arguments for the length of a `with` block."""

    @property
    def program(self):
        return (*MANTLET, "run")

    def __init__(self, arguments, revision="handshake", *, env=None, cwd=None, **about):
        super().__init__(revision, **about)
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*self.program, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **(env or {})},
            cwd=cwd,
        )
        self.lines = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            self.process.wait(WAIT_SECONDS)
        finally:
            self.process.kill()
        self._reader.join(WAIT_SECONDS)
        self.process.stdout.close()
        stderr = self.stderr
        self._log.close()
        print(stderr[-20_000:], end="")
        assert "Traceback" not in stderr

    @property
    def stderr(self):
        with open(self._log.name, errors="replace") as log:
            return log.read()

    def send(self, message):
        self.send_line(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def send_line(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def _read(self):
        for line in self.process.stdout:
            self.lines.append(line)
            self._received(line)


class HttpClient(RawClient):
    """Each request gets a connection and a thread of its own."""

    def __init__(self, url, revision="handshake", *, headers=None, **about):
        super().__init__(revision, **about)
        self.url = urllib.parse.urlsplit(url)
        self.headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            **(headers or {}),
        }
        self._sockets = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for request in list(self._sockets):
            self.hang_up(request)

    def open(self):
        greeting = super().open()
        if not self.stateless:
            connection = self._begin("GET", None, {}, "stream")
            response = connection.getresponse()
            assert response.status == 200
            threading.Thread(target=self._read, args=[lambda: response], daemon=True).start()
        return greeting

    def send(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message})
        is_request = "method" in message and "id" in message
        key = message["id"] if is_request else "notice"
        connection = self._begin("POST", body, self.mirrored(message), key)
        if is_request:
            threading.Thread(target=self._read, args=[connection.getresponse], daemon=True).start()
        else:
            assert connection.getresponse().status == 202
            self.hang_up(key)

    def mirrored(self, message):
        """The `Mcp-*` headers that go with a message."""
        if not self.stateless:
            return {"MCP-Protocol-Version": self.revision}
        params = message.get("params", {})
        name = params.get("name") or params.get("uri") or params.get("taskId")
        headers = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": message.get("method", "")}
        return {**headers, "Mcp-Name": name} if name else headers

    def exchange(self, method, body=None, headers=None):
        """One plain HTTP exchange: the status, the headers and the body."""
        response = self._begin(method, body, headers or {}, "plain").getresponse()
        try:
            return response.status, response.headers, response.read()
        finally:
            self.hang_up("plain")

    def hang_up(self, request):
        with contextlib.suppress(OSError), self._sockets.pop(request) as connected:
            connected.shutdown(2)

    def _begin(self, method, body, headers, key):
        connection = http.client.HTTPConnection(self.url.netloc, timeout=WAIT_SECONDS)
        connection.connect()
        self._sockets[key] = connection.sock
        merged = {name: v for name, v in {**self.headers, **headers}.items() if v is not None}
        connection.request(method, self.url.path, body, merged)
        return connection

    def _read(self, get_response):
        with contextlib.suppress(OSError, http.client.HTTPException), get_response() as response:
            if session := response.headers["Mcp-Session-Id"]:
                self.headers["Mcp-Session-Id"] = session
            if response.headers["Content-Type"] == "application/json":
                self._received(response.read())
            for line in response:
                if line.startswith(b"data:"):
                    self._received(line[5:])
