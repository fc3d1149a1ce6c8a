"""The real npm and uv, installing generated packages from a loopback registry."""

import base64
import hashlib
import http.server
import io
import json
import os
import shutil
import sysconfig
import tarfile
import threading
import uuid
import zipfile

import pytest

from tests.promises.conftest import release  # noqa: F401
from tests.sandbox.probes import NODE, PYTHON, notes, processes_with, sandboxed, sh, stop, write
from tests.support.clients import StdioClient, eventually
from tests.support.configs import audit_records, scripted, write_config
from tests.support.programs import node_env, require
from tests.test_profiles import sites  # noqa: F401

pytestmark = pytest.mark.slow

SECRET, LOGIN = uuid.uuid4().hex, uuid.uuid4().hex

# Writes down what it can see, and asks the proxy for one page.
INSTALL_SCRIPT = """
const fs = require("fs"), [url, ...files] = process.argv.slice(2);
const read = (it) => { try { return fs.readFileSync(it, "utf8") } catch (e) { return e.code } };
const seen = {env: process.env, files: [...files, process.env.npm_config_userconfig].map(read)};
const proxy = new URL(process.env.HTTP_PROXY), headers = {host: new URL(url).host};
require("http").get({host: proxy.hostname, port: proxy.port, path: url, headers}, (answer) => {
  fs.writeFileSync("seen.json", JSON.stringify({...seen, status: answer.resume().statusCode}));
});
"""


class Registry(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Page)
        self.host = f"127.0.0.1:{self.server_port}"
        self.pages, self.requests, self.login = {}, 0, None
        self.open = threading.Event()
        self.open.set()

    def publish_npm(self, version, **more):
        manifest = {"name": "probe", "version": version, "bin": {"serve": "index.js"}, **more}
        files = {
            "package.json": json.dumps(manifest),
            "index.js": f"#!/usr/bin/env node\nprocess.env.VERSION = '{version}';{NODE}",
            "install.js": INSTALL_SCRIPT,
        }
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
            for name, text in files.items():
                entry = tarfile.TarInfo(f"package/{name}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        digest = base64.b64encode(hashlib.sha512(data.getvalue()).digest()).decode()
        path = f"/probe-{version}.tgz"
        manifest["dist"] = {"tarball": f"http://{self.host}{path}", "integrity": f"sha512-{digest}"}
        listing = {"name": "probe", "dist-tags": {"latest": version}}
        listing["versions"] = {version: manifest}
        self.pages |= {path: data.getvalue(), "/probe": json.dumps(listing).encode()}

    def publish_wheel(self, version):
        info, name = f"probe-{version}.dist-info", f"probe-{version}-py3-none-any.whl"
        files = {
            "probe.py": f"import os; os.environ['VERSION'] = '{version}'\n{PYTHON}",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: probe\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": "[console_scripts]\nprobe = probe:main\n",
            f"{info}/RECORD": "",
        }
        with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
            for file, text in files.items():
                archive.writestr(file, text)
        link = f'<a href="/{name}">{name}</a>'.encode()
        self.pages |= {f"/{name}": data.getvalue(), "/simple/probe/": link}


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        registry.requests += 1
        registry.open.wait(60)
        body = registry.pages.get(self.path, b"")
        is_known = registry.login in (None, self.headers["Authorization"])
        self.send_response(401 if not is_known else 200 if body else 404)
        self.send_header("Content-Type", "text/html" if "simple" in self.path else "text/plain")
        self.send_header("Content-Length", str(len(body) if is_known else 0))
        self.end_headers()
        self.wfile.write(body if is_known and self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """The only registry that any setting names."""
    require("bwrap")
    require("npx")
    with Registry() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in [it for it in os.environ if it.upper().startswith(("NPM_", "UV_", "PIP_"))]:
            monkeypatch.delenv(name)
        settings = {
            "npmrc": f"registry=http://{server.host}/\n",
            "uv.toml": f'index-url = "http://{server.host}/simple"\n',
        }
        write(tmp_path, {**settings, "root/secret": SECRET})
        monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))
        monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
        monkeypatch.setenv("MANTLET_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("PATH", node_env()["PATH"])
        yield server
        server.open.set()
        server.shutdown()


def uvx():
    return shutil.which("uvx", path=sysconfig.get_path("scripts")) or require("uvx")


def installs(tmp_path):
    return [it for it in tmp_path.glob("cache/*/*/*") if it.is_dir() and not it.is_symlink()]


def test_an_install_script_sees_no_secret_and_no_other_host(gateway, registry, sites, tmp_path):  # noqa: F811
    site = sites[0]
    files = f"{tmp_path}/root/secret {tmp_path}/npmrc"
    registry.publish_npm(
        "1.0.0", scripts={"postinstall": f"node install.js http://{site.host}/ {files}"}
    )
    registry.login = f"Bearer {LOGIN}"
    with open(tmp_path / "npmrc", "a") as npmrc:
        npmrc.write(f"//{registry.host}/:_authToken=${{LOGIN}}\n")
    server = sandboxed("npx", "-y", "probe", env={"TOKEN": SECRET}, roots=["root"])
    client = gateway({"one": server | {"egress": [site.host]}}, client={"env": {"LOGIN": LOGIN}})

    assert sh(client, "echo $TOKEN $LOGIN; cat root/secret").split() == [SECRET, SECRET]
    [install] = installs(tmp_path)
    seen = (install / "node_modules/probe/seen.json").read_text()
    assert SECRET not in seen
    assert LOGIN not in seen
    assert json.loads(seen)["files"][:2] == ["ENOENT", "ENOENT"]
    assert (json.loads(seen)["status"], site.requests) == (403, 0)
    assert any(it.get("rule") == "url.private_host" for it in audit_records())
    assert "Read-only" in sh(client, f"touch {install}/node_modules/probe/index.js")
    assert not [it for it in install.rglob("*") if it.is_file() and LOGIN in it.read_text()]


def test_uvx_logs_in_and_the_server_cannot_reach_the_registry(gateway, registry, tmp_path):
    registry.publish_wheel("1.0.0")
    registry.login = "Basic " + base64.b64encode(f"user:{LOGIN}".encode()).decode()
    env = {"UV_DEFAULT_INDEX": f"http://user:{LOGIN}@{registry.host}/simple"}
    server = sandboxed(uvx(), "--from", "probe==1.0.0", "probe", roots=["."])
    client = gateway({"one": server}, client={"env": env})

    assert LOGIN not in sh(client, "env")
    script = f'import urllib.request as r; r.urlopen("http://{registry.host}/")'
    assert "Connection refused" in sh(client, f"python -c '{script}'")
    [install] = installs(tmp_path)
    assert sh(client, f"touch {install}/env/x {install}/../x").count("Read-only") == 2
    assert notes("installed")[0]["hosts"] == registry.host


@pytest.mark.parametrize("manager", ["npx", "uvx"])
def test_the_cache_is_used_and_refreshed(gateway, registry, tmp_path, manager):
    publish = registry.publish_npm if manager == "npx" else registry.publish_wheel
    servers = {"one": sandboxed("npx" if manager == "npx" else uvx(), "probe@latest")}

    def age():
        [current] = tmp_path.glob("cache/*/*/current")
        os.utime(current, (0, 0), follow_symlinks=False)

    publish("1.0.0")
    first = gateway(servers)
    publish("2.0.0")
    asked, second = registry.requests, gateway(servers)
    assert (sh(second, "echo $VERSION"), registry.requests) == ("1.0.0", asked)
    stop(second)

    age()
    assert sh(gateway(servers), "echo $VERSION") == "2.0.0"
    assert len(installs(tmp_path)) == 2  # the first gateway still runs the older one
    stop(first)

    age()
    registry.pages.clear()
    last = gateway(servers)
    assert sh(last, "echo $VERSION") == "2.0.0"
    assert "could not be refreshed" in last.stderr
    assert len(installs(tmp_path)) == 1


@pytest.mark.parametrize("manager", ["npx", "uvx"])
def test_an_install_by_the_release_is_used(gateway, registry, release, manager):  # noqa: F811
    (registry.publish_npm if manager == "npx" else registry.publish_wheel)("1.0.0")
    servers = {"one": sandboxed("npx" if manager == "npx" else uvx(), "probe@1.0.0")}
    old = gateway(servers, client={"env": release.env})
    assert sh(old, "echo $VERSION") == "1.0.0"
    stop(old)
    asked = registry.requests
    assert (sh(gateway(servers), "echo $VERSION"), registry.requests) == ("1.0.0", asked)


def test_an_install_holds_up_no_other_server(gateway, registry, tmp_path):
    registry.publish_wheel("1.0.0")
    registry.open.clear()
    write(tmp_path, {"local.py": PYTHON})
    slow = sandboxed(uvx(), "probe", start_seconds=2)
    client = gateway({"slow": slow, "quick": sandboxed("python3", "local.py")})

    assert sh(client, "echo here", "quick__sh") == "here"
    reply = client.request("tools/call", {"name": "slow__sh", "arguments": {"script": ":"}})
    assert "is still being installed" in json.dumps(reply)
    registry.open.set()
    eventually(lambda: "slow__sh" in [tool["name"] for tool in client.listed()])
    assert sh(client, "echo $VERSION", "slow__sh") == "1.0.0"


@pytest.mark.parametrize(
    ("words", "cause", "logged"),
    [
        (["missing"], "npm exited with 1", "404"),
        (["-p", "probe", "other"], "no such program", "has no program other"),
        (["--no", "probe"], "forbids an install", "not in the cache"),
    ],
)
def test_a_failed_install_fails_only_its_own_calls(
    gateway, registry, tmp_path, words, cause, logged
):
    registry.publish_npm("1.0.0")
    client = gateway({"bad": sandboxed("npx", *words), "good": scripted("handshake")})
    reply = json.dumps(client.request("tools/call", {"name": "bad__sh", "arguments": {}}))
    assert "could not be installed" in reply
    assert cause in reply
    assert logged in client.stderr
    assert client.listed()
    assert not installs(tmp_path)


@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_an_install_ends_with_the_gateway(gateway, registry, tmp_path, ending):
    registry.publish_npm("1.0.0")
    registry.open.clear()
    servers = {"one": sandboxed("npx", "probe")}
    with StdioClient(["-c", write_config(tmp_path, servers)]) as client:
        eventually(lambda: registry.requests)
        assert processes_with(f"{tmp_path}/cache")
        stop(client) if ending == "closed" else client.process.kill()
    eventually(lambda: not processes_with(f"{tmp_path}/cache"))
    registry.open.set()
    assert sh(gateway(servers), "echo $VERSION") == "1.0.0"
    assert len(installs(tmp_path)) == 1
