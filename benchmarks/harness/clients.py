"""Clients that add next to nothing to a measurement: blocking, with no SDK and no validation."""

import itertools
import json
import socket
import subprocess
import tempfile
from urllib.parse import urlsplit

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
INFO = {"name": "benchmark", "version": "1"}
STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": INFO,
}


class WrongAnswer(Exception):
    """A fast wrong answer is no measurement."""


class Client:
    def __init__(self, name, revision):
        self._name = name
        self._stateless = revision == STATELESS
        self._ids = itertools.count(1)

    def call(self, tool, **arguments):
        """The text of a tool's result."""
        return self.request("tools/call", name=tool, arguments=arguments)["content"][0]["text"]

    def _request(self, method, params):
        if self._stateless:
            params["_meta"] = STATELESS_META
        return {"id": next(self._ids), "method": method, "params": params}

    def _result(self, reply):
        if "result" not in reply or reply["result"].get("isError"):
            raise WrongAnswer(f"{self._name} answered with {str(reply)[:1000]}")
        return reply["result"]

    def _greet(self):
        if self._stateless:
            self.request("server/discover")
        else:
            self.request("initialize", protocolVersion=HANDSHAKE, capabilities={}, clientInfo=INFO)
            self._send({"method": "notifications/initialized"})
        self.request("tools/list")


class StdioClient(Client):
    """Starts a server and lists its tools, as a real client would before its first call."""

    def __init__(self, argv, revision):
        super().__init__(argv, revision)
        self._argv = argv

    def __enter__(self):
        self._stderr = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            self._argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr
        )
        try:
            self._greet()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            self._process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._stderr.close()

    @property
    def pid(self):
        return self._process.pid

    def request(self, method, **params):
        id = self.start(method, **params)
        answered, result = self.next_answer()
        if answered != id:
            raise WrongAnswer(f"{self._name} answered request {answered} in place of {id}")
        return result

    def start(self, method, **params):
        """Send a request without waiting, and return its id."""
        request = self._request(method, params)
        self._send(request)
        return request["id"]

    def next_answer(self):
        for line in self._process.stdout:
            if "method" not in (reply := json.loads(line)):
                return reply["id"], self._result(reply)
        self._stderr.seek(0)
        raise WrongAnswer(f"{self._argv} exited:\n{self._stderr.read().decode(errors='replace')}")

    def _send(self, message):
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._process.stdin.flush()


class HttpClient(Client):
    """One kept-alive connection, for a server that answers in plain JSON."""

    def __init__(self, url, revision, headers=None):
        super().__init__(url, revision)
        self._url = urlsplit(url)
        self._headers = {
            "Host": self._url.netloc,
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": revision,
            **(headers or {}),
        }

    def __enter__(self):
        self._socket = socket.create_connection((self._url.hostname, self._url.port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")
        try:
            self._greet()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._reader.close()
        self._socket.close()

    def request(self, method, **params):
        return self._result(json.loads(self._send(self._request(method, params))))

    def _send(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        headers = {**self._headers, "Mcp-Method": message["method"], "Content-Length": len(body)}
        if name := message.get("params", {}).get("name"):
            headers["Mcp-Name"] = name
        fields = "".join(f"{key}: {value}\r\n" for key, value in headers.items())
        self._socket.sendall(f"POST {self._url.path} HTTP/1.1\r\n{fields}\r\n".encode() + body)
        received = {}
        while line := self._reader.readline().strip():
            key, _, value = line.decode().partition(": ")
            received[key.lower()] = value
        if "content-length" not in received:
            raise WrongAnswer(f"{self._name} sent no plain answer: {received}")
        if session := received.get("mcp-session-id"):
            self._headers["Mcp-Session-Id"] = session
        return self._reader.read(int(received["content-length"]))
