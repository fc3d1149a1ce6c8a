"""Stdio servers in the sandbox, through `mantlet run`."""

import asyncio
import functools
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
import uuid

import pytest

from mantlet.config.settings import ServerSettings
from mantlet.sandbox.cgroups import Cgroups
from mantlet.sandbox.contract import Unavailable
from mantlet.sandbox.servers.sandbox import ServerSandbox
from mantlet.sandbox.servers.watch import ServerWatch
from tests.sandbox.probes import NODE, PYTHON, notes, processes_with, sandboxed, sh, stop, write
from tests.support.clients import StdioClient, eventually, text_of
from tests.support.configs import audit_records, write_config
from tests.support.programs import MANTLET, ROOT, node_env, path_for_anyone, require
from tests.test_profiles import sites  # noqa: F401

pytestmark = pytest.mark.slow

CANARY = f"canary-{uuid.uuid4().hex}"


@pytest.fixture(autouse=True)
def _project(tmp_path, tmp_path_factory, monkeypatch):
    require("bwrap")
    monkeypatch.setenv("MANTLET_CACHE", str(tmp_path_factory.mktemp("cache")))
    write(tmp_path, {"probe.py": PYTHON, "neighbour": CANARY, "root/given": "given"})


def probe(**settings):
    return sandboxed(sys.executable, "probe.py", **settings)


def fetch(url):
    return f"""python -c 'import urllib.request as r; print(r.urlopen("{url}").read())'"""


def test_the_filesystem_server_is_held_to_its_folder_with_no_path_guard(gateway, tmp_path):
    root, outside = tmp_path / "root", tmp_path / "neighbour"
    (root / "link").symlink_to(outside)
    command = [require("mcp-server-filesystem"), "/"]
    servers = {
        "held": sandboxed(*command, profile="none", roots=["root"]),
        "bare": {"command": command, "profile": "none"},
    }
    # A client that offered roots would replace the server's own, which is to stay `/`.
    client = gateway(servers, client={"env": node_env(), "capabilities": {}})

    assert text_of(client.call("bare__read_text_file", path=str(outside))) == CANARY
    assert text_of(client.call("held__list_allowed_directories")).endswith("\n/")
    assert text_of(client.call("held__read_text_file", path=f"{root}/given")) == "given"
    assert not client.call("held__write_file", path=f"{root}/new", content="new").get("isError")
    assert (root / "new").read_text() == "new"
    assert (root / "new").stat().st_uid == os.geteuid()
    for path in (outside, root / "link", root / ".." / "neighbour"):
        result = client.call("held__read_text_file", path=str(path))
        assert "ENOENT" in text_of(result) or "does not exist" in text_of(result)
        assert "_meta" not in result
    assert client.call("held__write_file", path=str(outside), content="x")["isError"]
    assert outside.read_text() == CANARY


def test_the_fetch_server_reaches_only_its_hosts(gateway, sites):  # noqa: F811
    allowed, other = sites
    program = require("mcp-server-fetch", environment="servers")
    command = [program, "--ignore-robots-txt", "--allow-private-ips"]
    client = gateway({"web": sandboxed(*command, profile="none", egress=[allowed.host])})

    assert "the page" in text_of(client.call("fetch", url=f"http://{allowed.host}/"))
    assert client.call("fetch", url=f"http://{other.host}/")["isError"]
    assert client.call("fetch", url=f"http://{allowed.host}/away")["isError"]
    assert (allowed.requests, other.requests) == (2, 0)
    assert sum(str(it.get("rule")).startswith("url.") for it in audit_records()) == 2


def test_the_fetch_server_reads_html_without_installing_anything(gateway, tmp_path):
    write(tmp_path, {"root/index.html": "<html><body><h1>Title</h1><p>Text</p></body></html>"})
    page = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "root")
    with http.server.HTTPServer(("127.0.0.1", 0), page) as site:
        threading.Thread(target=site.handle_request, daemon=True).start()
        host = f"127.0.0.1:{site.server_port}"
        command = [require("python", environment="servers"), "-m", "mcp_server_fetch"]
        command += ["--ignore-robots-txt", "--allow-private-ips"]
        client = gateway(
            {"web": sandboxed(*command, egress=[host], env={"PATH": node_env()["PATH"]})}
        )
        assert "# Title" in text_of(client.call("fetch", url=f"http://{host}/"))


def test_without_egress_the_fetch_profile_sets_the_route(gateway, sites):  # noqa: F811
    allowed, other = sites
    tools = {"fetch": {"args": {"url": {"guard": "url", "allow_hosts": [allowed.host]}}}}
    tools["sh"] = {"labels": []}  # or the flow rule holds a tool that the profile does not know
    client = gateway({"web": probe(profile="fetch", tools=tools)})
    assert "the page" in sh(client, fetch(f"http://{allowed.host}/"))
    assert "403" in sh(client, fetch(f"http://{other.host}/"))


@pytest.mark.parametrize("has_egress", [False, True])
def test_there_is_no_route_beside_the_proxy(gateway, sites, has_egress):  # noqa: F811
    site = sites[0]
    client = gateway({"one": probe(**({"egress": [site.host]} if has_egress else {}))})
    assert "Connection refused" in sh(client, "no_proxy=* " + fetch(f"http://{site.host}/"))
    assert site.requests == 0
    assert ("the page" in sh(client, fetch(f"http://{site.host}/"))) == has_egress


def test_it_has_its_own_variables_and_home_and_no_neighbours(gateway, tmp_path):
    token = uuid.uuid4().hex
    write(tmp_path, {"docs/page": "page"})
    server = probe(env={"TOKEN": token}, inputs=["docs"], disk_mb=1)
    server["command"].append(str(tmp_path / "neighbour"))
    client = gateway({"one": server}, client={"env": {"OURS": CANARY}})

    seen = sh(client, "env; cat /proc/*/environ")
    assert token in seen
    assert CANARY not in seen
    assert not processes_with(token)
    assert sh(client, "ls; cat docs/page").split() == ["docs", "probe.py", "page"]
    assert sh(client, "touch probe.py docs/x y").count("Read-only") == 3
    assert sh(client, "cd; pwd; echo kept >file; cat file").split() == ["/tmp", "kept"]
    assert "No space" in sh(client, "head -c 2000000 /dev/zero >~/big")


def test_our_own_files_stay_hidden_inside_a_root(gateway, tmp_path):
    write(tmp_path, {"deep/state/note": CANARY, "cache/note": CANARY, "docs/page": "page"})
    policy = f"// {CANARY}\npermit (principal, action, resource);"
    server = probe(roots=["."], inputs=["docs"], egress=["example.com"])
    env = {"MANTLET_CACHE": str(tmp_path / "cache"), "MANTLET_STATE": str(tmp_path / "later")}
    client = gateway({"one": server}, state="deep/state", policy=policy, client={"env": env})
    config = (tmp_path / "mantlet.toml").read_text()

    assert sh(client, "cat neighbour") == CANARY
    seen = sh(client, "cat mantlet.toml policy.cedar deep/state/* cache/*")
    assert CANARY not in seen
    assert "servers" not in seen
    sh(client, "echo >mantlet.toml; rm mantlet.toml; mv deep moved; touch later/x cache/x docs/x")
    assert (tmp_path / "mantlet.toml").read_text() == config
    assert not [*tmp_path.glob("moved"), *tmp_path.glob("*/x")]


def test_a_server_cannot_change_the_code_that_its_gateway_runs(gateway, tmp_path):
    shutil.copytree(ROOT / "src/mantlet", package := tmp_path / "code/mantlet")
    client = gateway(
        {"one": probe(roots=["code"])}, client={"env": {"PYTHONPATH": str(package.parent)}}
    )
    sh(client, "cd code; touch canary mantlet/canary mantlet/sandbox/canary; mv mantlet moved")
    assert list(package.parent.rglob("canary")) == [package.with_name("canary")]
    assert package.is_dir()


LAYOUTS = {
    "a script with a module": (
        {"main.py": "import probe; probe.main()", "unused.py": ""},
        [sys.executable, "-u", "main.py"],
        "main.py probe.py",
    ),
    "a package": (
        {"pkg/__init__.py": "", "pkg/__main__.py": "from probe import main; main()"},
        [sys.executable, "-m", "pkg"],
        "pkg probe.py",
    ),
    "a shebang": ({"run": f"#!/usr/bin/env python3\n{PYTHON}"}, ["./run"], "run"),
    "a shell script": ({"run.sh": f"python3 -c '{PYTHON}'"}, ["bash", "run.sh"], "run.sh"),
    "a Node script": (
        {
            "x.js": "require('./own')",
            "own.js": "require('dep')",
            "unused.js": "",
            "node_modules/dep/index.js": NODE,
        },
        ["node", "x.js"],
        "node_modules own.js x.js",
    ),
    "a project's own package, by npx": (
        {"node_modules/.bin/dep": f"#!/usr/bin/env node\n{NODE}"},
        ["npx", "--no", "dep"],
        "node_modules",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_server_starts_with_only_its_own_files(gateway, tmp_path, layout):
    files, command, visible = LAYOUTS[layout]
    write(tmp_path, files)
    require("node")
    client = gateway({"one": sandboxed(*command)}, client={"env": node_env()})
    assert sh(client, "ls -A").split() == visible.split()


@pytest.mark.parametrize("how", ["--symlinks", "--copies"])
def test_an_environment_with_an_editable_project(gateway, tmp_path, how):
    venv = tmp_path / "project"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", how, venv], check=True)
    [site] = venv.glob("lib/*/site-packages")
    script = f"#!{venv}/bin/python\nimport served; served.main()"
    write(venv, {"bin/serve": script, "served/__init__.py": PYTHON, ".env": CANARY})
    write(site, {"project.pth": str(venv)})
    client = gateway({"one": sandboxed("project/bin/serve")})
    assert "served" in sh(client, "ls -A project")
    assert "No such file" in sh(client, "cat project/.env")


def test_denied_calls_and_usage_reach_the_audit_log(gateway):
    client = gateway({"one": probe()})
    sh(client, "python -c 'import ctypes; [ctypes.CDLL(None).unshare(0) for _ in range(50)]'")
    sh(client, "python -c 'import time; time.sleep(0.5)'")
    stop(client)
    denied, [ended] = notes("denied"), notes("ended")
    assert sum(int(it["syscalls"].removeprefix("unshare=")) for it in denied) == 50
    assert len(denied) < 10
    assert denied[0]["findings"][0]["rule"] == "sandbox.syscall"
    assert ended["server"] == "one"
    assert ended["peak_memory_bytes"] > 5_000_000
    assert ended["cpu_us"] > 0


async def test_a_flood_of_denied_calls_is_two_records():
    records = []

    async def note(fields):
        records.append(fields["syscalls"])

    watch = ServerWatch(note)
    for _ in range(20):
        watch.denied("mount")
        await asyncio.sleep(0)
    await watch.close()
    assert records == ["mount=1", "mount=19"]


async def test_a_memory_limit_holds_where_there_are_cgroups(gateway):
    cgroups = await Cgroups.open()
    await cgroups.close()
    client = gateway({"one": probe(memory_mb=64)})
    said = sh(client, "python -c 'b\"x\" * 200_000_000'; echo $?")
    if "memory_mb" in cgroups.unenforced:
        assert notes("unenforced")
    else:
        assert said.endswith("137")


async def test_without_cgroups_limits_are_named_and_usage_is_sampled(tmp_path, monkeypatch):
    """The host's cgroups cannot be taken away, so `Cgroups` stands in with none."""
    monkeypatch.setattr(Cgroups, "open", lambda: asyncio.sleep(0, Cgroups()))
    records = []

    async def opened(**keys):
        command = (sys.executable, "-c", "import time; x = b'x' * 50_000_000; time.sleep(2)")
        settings = ServerSettings(command=command, cwd=str(tmp_path), memory_mb=64, **keys)
        sandbox = ServerSandbox("one", settings, lambda it: asyncio.sleep(0, records.append(it)))
        try:
            await sandbox.open(str(tmp_path), (), None, None)
            started = await sandbox.start(1)
            child = started.child
            assert await child.wait(30) == 0
            await child.kill()
            await started.clean_up()
            for fd in (child.stdin, child.stdout, child.stderr):
                os.close(fd)
        finally:
            await sandbox.close()

    with pytest.raises(Unavailable, match="memory_mb"):
        await opened(require_limits=True)
    await opened()
    assert records[0] == {"what": "unenforced", "unenforced": "memory_mb"}
    assert records[1]["sampled"]
    assert records[1]["peak_memory_bytes"] > 50_000_000


def test_a_server_that_dies_comes_back_in_its_sandbox(gateway):
    client = gateway({"one": probe()})
    assert "exited" in json.dumps(
        client.request("tools/call", {"name": "sh", "arguments": {"script": "kill $PPID"}})
    )
    assert sh(client, "ls") == "probe.py"


@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_nothing_outlives_the_gateway(gateway, state_folder, ending):
    mark = f"600.{uuid.uuid4().int % 10**12}"
    server = probe(egress=["example.com"])
    server["command"].append(mark)
    client = gateway({"one": server})
    sh(client, f"setsid sleep {mark} >/dev/null 2>&1 </dev/null &")
    assert len(processes_with(mark)) >= 3
    assert [*state_folder.glob("egress-*")]
    stop(client) if ending == "closed" else client.process.kill()
    eventually(lambda: not processes_with(mark) and not [*state_folder.glob("egress-*")])


def test_the_command_line_form(tmp_path, sites):  # noqa: F811
    allowed, other = sites
    options = ["--sandbox", "--root", "root", "--egress", allowed.host, "--egress", "example.com"]
    arguments = [*options, "--", sys.executable, "probe.py"]
    with StdioClient(arguments, "stateless", cwd=tmp_path, env={"OURS": CANARY}) as client:
        client.open()
        assert sh(client, "cat root/given; echo $OURS; ls").split() == ["given", "probe.py", "root"]
        assert "the page" in sh(client, fetch(f"http://{allowed.host}/"))
        assert "403" in sh(client, fetch(f"http://{other.host}/"))


@pytest.mark.parametrize(
    ("arguments", "env", "said"),
    [
        ("--sandbox -- /bin/touch ran", {"PATH": "/nowhere"}, "Install the package bubblewrap"),
        ("--sandbox --root / -- touch ran", {}, "cannot be given /."),
        ("--sandbox --root . --root link -- touch ran", {}, "Use the real path"),
        ("--sandbox -- no-such-program", {}, "no program no-such-program"),
        ("--sandbox -- uv run probe.py", {}, "uv sync"),
        ("--egress https://example.com -- touch ran", {}, "--egress cannot hold"),
        ("--sandbox -c mantlet.toml", {}, "Put that in the config"),
    ],
)
def test_what_cannot_be_confined_does_not_run(tmp_path, arguments, env, said):
    (tmp_path / "link").symlink_to("root")
    write_config(tmp_path, {"one": probe()})
    ran = subprocess.run(
        [*MANTLET, "run", *arguments.split()],
        input="",
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | env,
    )
    assert ran.returncode == 2
    assert said in ran.stderr
    assert "Traceback" not in ran.stderr
    assert not (tmp_path / "ran").exists()


UNPRIVILEGED = """
import asyncio, os, sys, tempfile
from mantlet.config.settings import ServerSettings
from mantlet.guards import UrlGuard
from mantlet.sandbox.servers import grants, route
from mantlet.sandbox.servers.sandbox import ServerSandbox

async def main(host, script):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.mkdir(state := folder + "/state")
        os.environ["MANTLET_CACHE"] = state
        settings = ServerSettings(command=("/bin/sh", "-c", script), cwd=folder, roots=(folder,))
        sandbox = ServerSandbox("one", settings, lambda it: asyncio.sleep(0))
        await sandbox.open(state, [state], UrlGuard(allow_hosts=[host]), None)
        started = await sandbox.start(1)
        await started.child.wait(30)
        await started.clean_up()
        await sandbox.close()
        return open(folder + "/out").read(), os.stat(folder + "/out").st_uid == os.geteuid() != 0

if os.geteuid() == 0:
    asyncio.run(main(*sys.argv[1:]))  # loads every module while they can be read
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
    sys.executable, sys.base_prefix = "/usr/bin/python3", "/usr"
    grants.PYTHON = route.PYTHON = sys.executable
print(*asyncio.run(main(*sys.argv[1:])))
"""


def test_it_works_for_an_ordinary_user(sites):  # noqa: F811
    script = fetch(f"http://{sites[0].host}/").replace("python", "python3") + " >out"
    command = [sys.executable, "-c", UNPRIVILEGED, sites[0].host, script]
    env = {**os.environ, "PYTHONPATH": path_for_anyone()}
    ran = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=env)
    assert ran.stdout.split() == ["b'the", "page'", "True"], ran.stderr
