"""Clients that add next to nothing to a measurement: blocking, with no SDK and no validation."""

import itertools
import json
import subprocess
import tempfile

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
INFO = {"name": "benchmark", "version": "1"}
STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": INFO,
}


class WrongAnswer(Exception):
    """A fast wrong answer is no measurement."""


class StdioClient:
    """Starts a server and lists its tools, as a real client would before its first call."""

    def __init__(self, argv, revision):
        self._argv = argv
        self._stateless = revision == STATELESS
        self._ids = itertools.count(1)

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

    def call(self, tool, **arguments):
        """The text of a tool's result."""
        result = self.request("tools/call", name=tool, arguments=arguments)
        if result.get("isError"):
            raise WrongAnswer(f"{self._argv} failed {tool}: {result}")
        return result["content"][0]["text"]

    def request(self, method, **params):
        id = next(self._ids)
        if self._stateless:
            params["_meta"] = STATELESS_META
        self._send({"id": id, "method": method, "params": params})
        for line in self._process.stdout:
            reply = json.loads(line)
            if "method" in reply:
                continue
            if reply["id"] != id or "result" not in reply:
                raise WrongAnswer(f"{self._argv} answered {method} with {reply}")
            return reply["result"]
        self._stderr.seek(0)
        raise WrongAnswer(f"{self._argv} exited:\n{self._stderr.read().decode(errors='replace')}")

    def _greet(self):
        if self._stateless:
            self.request("server/discover")
        else:
            self.request("initialize", protocolVersion=HANDSHAKE, capabilities={}, clientInfo=INFO)
            self._send({"method": "notifications/initialized"})
        self.request("tools/list")

    def _send(self, message):
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._process.stdin.flush()
