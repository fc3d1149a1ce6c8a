"""What Docker is asked for. Its client is real; its engine is a stand-in that starts nothing."""

import http.server
import json
import os
import socketserver
import tempfile
import threading

import pytest

from mantlet.sandbox.container.tier import ContainerTier
from mantlet.sandbox.contract import Limits, Spec, Unavailable
from tests.support.programs import require

pytestmark = pytest.mark.slow

INFO = {"DefaultRuntime": "runc", "MemoryLimit": True, "PidsLimit": True, "CpuCfsQuota": True}


class StandIn(http.server.BaseHTTPRequestHandler):
    def answer(self, status, value):
        self.send_response(status)
        self.send_header("Api-Version", "1.44")
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(json.dumps(value).encode())

    def do_GET(self):
        self.answer(200, INFO if self.path.endswith("/info") else {"Id": "sha256:" + "a" * 64})

    def do_POST(self):
        self.server.created.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.answer(500, {"message": "only a stand-in"})

    def do_DELETE(self):
        self.answer(404, {"message": "No such container"})

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def socket_path(monkeypatch):
    client = os.path.dirname(require("docker"))
    monkeypatch.setenv("PATH", client + os.pathsep + os.environ["PATH"])
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's name
        with open(f"{folder}/config.json", "w") as file:
            json.dump({"proxies": {"default": {"httpsProxy": "http://proxy.invalid"}}}, file)
        monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
        monkeypatch.setenv("DOCKER_CONFIG", folder)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/engine")
        yield f"{folder}/engine"


@pytest.fixture
def created(socket_path):
    with socketserver.ThreadingUnixStreamServer(socket_path, StandIn) as server:
        server.created = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.created
        server.shutdown()


async def test_docker_is_asked_for_the_whole_contract(created, tmp_path):
    options = {"engine": "docker", "image": "python:3-slim", "runtime": "other"}
    spec = Spec(limits=Limits(disk_mb=8), inputs=(str(tmp_path),), options=options)
    with pytest.raises(Unavailable, match="only a stand-in"):
        await ContainerTier(spec).prepare()
    [container] = created
    host = container["HostConfig"]
    expected = {
        "NetworkMode": "none",
        "ReadonlyRootfs": True,
        "CapDrop": ["ALL"],
        "AutoRemove": True,
        "Runtime": "other",
        "NanoCpus": 500_000_000,
        "PidsLimit": 65,
        "Memory": 288 << 20,
        "MemorySwap": 288 << 20,
    }
    assert {key: host[key] for key in expected} == expected
    assert "no-new-privileges" in host["SecurityOpt"]
    assert "size=8m" in host["Tmpfs"]["/tmp"]
    [mount] = host["Mounts"]
    assert (mount["Source"], mount["ReadOnly"]) == (str(tmp_path), True)
    assert mount["BindOptions"]["NonRecursive"]
    assert "0" not in container["User"].split(":")
    assert container["StdinOnce"]  # so the agent learns of its client's end
    assert "proxy.invalid" not in str(container["Env"])


async def test_an_engine_that_is_not_running_is_named(socket_path):
    with pytest.raises(Unavailable, match="Start the engine"):
        await ContainerTier(Spec(options={"engine": "docker"})).prepare()
