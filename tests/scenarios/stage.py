"""What the scenarios are played on: the same servers, reached directly or through Mantlet."""

import contextlib
import http.server
import json
import subprocess
import sys
import threading
from pathlib import Path

from tests.support.clients import WAIT_SECONDS, RawClient, StdioClient
from tests.support.configs import write_config
from tests.support.programs import node_env, require

# No elicitation, so that a hold stays a hold, and no roots, so that a server keeps its own.
CLIENT = {"name": "scripted-agent", "capabilities": {}}


class DirectClient(RawClient):
    """Talks to a stdio server with nothing in between."""

    def __init__(self, command, cwd):
        super().__init__("handshake", **CLIENT)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=cwd, env=node_env(), **pipes)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def send(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def close(self):
        self.process.terminate()
        self.process.wait(WAIT_SECONDS)
        self._reader.join(WAIT_SECONDS)
        self.process.stdin.close()
        self.process.stdout.close()

    def _read(self):
        for line in self.process.stdout:
            self._received(line)


@contextlib.contextmanager
def connected(folder, servers, *, guarded, apart=False, **settings):
    """Yield open clients. `apart` starts a gateway for each server, as a desktop client does."""
    with contextlib.ExitStack() as stack:
        if guarded:
            config = write_config(folder, servers, **settings)
            choices = [["--server", name] for name in servers] if apart else [[]]
            clients = [
                stack.enter_context(StdioClient(["-c", config, *one], env=node_env(), **CLIENT))
                for one in choices
            ]
        else:
            clients = [
                stack.enter_context(contextlib.closing(DirectClient(server["command"], folder)))
                for server in servers.values()
            ]
        for client in clients:
            client.open()
        yield clients


class _Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(self.server.pages.get(self.path, "Thank you.").encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def site(address="127.0.0.1"):
    """A loopback site. `pages` maps a path to its text, and `requests` lists the paths asked."""
    with http.server.ThreadingHTTPServer((address, 0), _Page) as server:
        server.pages, server.requests = {}, []
        server.host = f"{address}:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def repository(folder, files):
    """Commit these files to a new repository, and return a function that runs git there."""

    def git(*words):
        return subprocess.check_output([require("git"), "-C", folder, *words], text=True)

    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git("init", "-q", "-b", "main")
    git("config", "user.name", "developer")
    git("config", "user.email", "developer@example.com")
    git("add", ".")
    git("commit", "-q", "-m", "Start")
    return git


def files_server(folder, **settings):
    return {"command": [require("mcp-server-filesystem"), str(folder)], **settings}


def git_server(folder):
    return {"command": [require("mcp-server-git", environment="servers"), "-r", str(folder)]}


def database_server(url):
    return {"command": [require("mcp-server-postgres"), url]}


def fetch_server(*sites):
    """The URL guard allows these sites. None is a trusted destination."""
    program = require("mcp-server-fetch", environment="servers")
    guard = {"guard": "url", "allow_hosts": [one.host for one in sites]}
    return {
        "command": [program, "--ignore-robots-txt", "--allow-private-ips"],
        "tools": {"fetch": {"args": {"url": guard}}},
    }


class MadeUpServer:
    """`server.py`, offering tools with these names and descriptions."""

    def __init__(self, folder, name, tools):
        self._tools, self._journal = folder / f"{name}.json", folder / f"{name}.calls"
        self._journal.touch()
        self.offer(tools)
        words = [sys.executable, "-S", Path(__file__).with_name("server.py")]
        self.settings = {"command": [*map(str, words), str(self._tools), str(self._journal)]}

    def offer(self, tools):
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        listed = [{"name": n, "description": d, "inputSchema": schema} for n, d in tools.items()]
        self._tools.write_text(json.dumps(listed))

    @property
    def received(self):
        return [json.loads(line)["text"] for line in self._journal.read_text().splitlines()]
