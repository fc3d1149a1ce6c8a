"""Servers in the landlock tier. Each probe is harmless, and meets only what the test has set up."""

import asyncio
import http.server
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import uuid

import pytest

from mantlet.config import profiles
from mantlet.config.settings import ServerSettings
from mantlet.sandbox.contract import Spec, Unavailable
from mantlet.sandbox.landlock import launcher, rules
from mantlet.sandbox.landlock.launcher import Landlock
from mantlet.sandbox.servers.confiners import obstacle
from mantlet.sandbox.servers.plan import ServerFolders
from mantlet.sandbox.servers.program import CannotConfine
from mantlet.sandbox.servers.sandbox import ServerSandbox
from mantlet.sandbox.view import view_of
from tests.sandbox.probes import NODE, PYTHON, notes, processes_with, sandboxed, sh, stop, write
from tests.sandbox.servers.test_install import registry, uvx  # noqa: F401
from tests.sandbox.servers.test_sandbox import UNPRIVILEGED, fetch
from tests.support.clients import StdioClient, eventually, text_of
from tests.support.configs import write_config
from tests.support.programs import MANTLET, ROOT, node_env, path_for_anyone, require
from tests.test_profiles import sites  # noqa: F401

pytestmark = pytest.mark.slow

CANARY = f"canary-{uuid.uuid4().hex}"

both_tiers = pytest.mark.parametrize("tier", ["namespace", "landlock"])


@pytest.fixture(autouse=True)
def _project(tmp_path, tmp_path_factory, monkeypatch):
    if reason := obstacle("landlock"):
        pytest.skip(reason)
    monkeypatch.setenv("MANTLET_CACHE", str(tmp_path_factory.mktemp("cache")))
    write(tmp_path, {"probe.py": PYTHON, "neighbour": CANARY, "root/given": "given"})


def held(*command, **settings):
    return sandboxed(*command or (sys.executable, "probe.py"), sandbox="landlock", **settings)


def test_the_filesystem_server_is_held_to_its_folder_with_no_path_guard(gateway, tmp_path):
    root, outside = tmp_path / "root", tmp_path / "neighbour"
    (root / "link").symlink_to(outside)
    server = held(require("mcp-server-filesystem"), root, tmp_path, profile="none", roots=["root"])
    client = gateway({"one": server}, client={"env": node_env(), "capabilities": {}})

    assert text_of(client.call("read_text_file", path=f"{root}/given")) == "given"
    assert not client.call("write_file", path=f"{root}/new", content="new").get("isError")
    assert (root / "new").read_text() == "new"
    for path in (outside, root / "link"):
        assert "EACCES" in text_of(client.call("read_text_file", path=str(path)))
    assert client.call("write_file", path=str(outside), content="x")["isError"]
    assert outside.read_text() == CANARY


def test_the_fetch_server_reaches_only_its_hosts(gateway, sites):  # noqa: F811
    allowed, other = sites
    command = [require("mcp-server-fetch", environment="servers"), "--ignore-robots-txt"]
    command.append("--allow-private-ips")
    client = gateway({"web": held(*command, profile="none", egress=[allowed.host])})
    assert "the page" in text_of(client.call("fetch", url=f"http://{allowed.host}/"))
    assert client.call("fetch", url=f"http://{other.host}/")["isError"]
    assert (allowed.requests, other.requests) == (1, 0)


def test_the_git_server_commits(gateway, tmp_path):
    root = str(tmp_path / "root")
    subprocess.run(["git", "init", "-q", root], check=True)
    program = require("mcp-server-git", environment="servers")
    client = gateway({"git": held(program, profile="none", env={"USER": "tester"}, roots=["root"])})
    assert not client.call("git_add", repo_path=root, files=["given"]).get("isError")
    assert not client.call("git_commit", repo_path=root, message="first").get("isError")
    assert "first" in text_of(client.call("git_log", repo_path=root))


def test_it_has_its_own_variables_and_home_and_leaves_nothing_when_killed(gateway, tmp_path):
    token, mark = uuid.uuid4().hex, f"600.{uuid.uuid4().int % 10**12}"
    write(tmp_path, {"main.py": "import probe; probe.main()", "deep/state/key": CANARY})
    server = held(sys.executable, "main.py", env={"TOKEN": token}, inputs=["deep"], disk_mb=1)
    write(tmp_path, {"deep/page": "page"})
    client = gateway({"one": server}, state="deep/state", client={"env": {"OURS": CANARY}})

    seen = sh(client, "env; cat neighbour deep/state/key")
    assert token in seen
    assert CANARY not in seen
    assert not processes_with(token)
    assert sh(client, "cat deep/page") == "page"
    assert sh(client, "touch new deep/new; echo >probe.py").count("denied") == 3
    home = sh(client, "cd; mkdir closed; touch closed/file; chmod 0 closed; pwd")
    assert os.listdir(home) == ["closed"]
    assert notes("unenforced", tmp_path / "mantlet.toml")[0]["unenforced"] == "disk_mb"
    sh(client, f"(setsid sleep {mark} >/dev/null 2>&1 </dev/null &)")
    eventually(lambda: processes_with(mark))
    client.process.kill()
    eventually(lambda: not processes_with(mark) and not os.path.exists(home))


def test_a_denied_connection_is_audited_and_a_dead_server_comes_back(gateway, sites):  # noqa: F811
    client = gateway({"one": held()})
    assert "not permitted" in sh(client, fetch(f"http://{sites[0].host}/"))
    died = client.request("tools/call", {"name": "sh", "arguments": {"script": "kill $PPID"}})
    assert "status 143" in json.dumps(died)
    assert sh(client, "echo again") == "again"
    stop(client)
    assert notes("denied")[0]["syscalls"] == "connect=1"
    assert sites[0].requests == 0


PROBES = """
import ctypes, fcntl, json, os, resource, signal, socket, subprocess, sys, termios
from socket import AF_INET, AF_UNIX, SOCK_DGRAM

def call(result):
    if result < 0:
        raise OSError()

def works(probe):
    try:
        eval(probe)
    except OSError:
        return False
    return True

libc = ctypes.CDLL(None)
child = subprocess.Popen(["sleep", "30"], start_new_session=True)
print(json.dumps([probe for probe in sys.argv[1:] if works(probe)]))
"""


@pytest.mark.parametrize("oldest", [False, True])
async def test_what_landlock_leaves_open_is_closed(tmp_path, oldest):
    """An older Landlock is this kernel's, used with only the rights that the older one has."""
    outside, root = str(tmp_path / "neighbour"), tmp_path / "root"
    (root / "link").symlink_to(outside)
    name = f"\0{uuid.uuid4().hex}"
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy,
        socket.create_server(("127.0.0.2", port := proxy.getsockname()[1])) as elsewhere,
        socket.create_server(("127.0.0.1", 0)) as other,
        socket.create_server(str(root / "socket"), family=socket.AF_UNIX),
        socket.create_server(name, family=socket.AF_UNIX),
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        pid, address = bystander.pid, other.getsockname()
        ordinary = [
            f"socket.create_connection(('127.0.0.1', {port})).send(b'hello')",
            "socket.socketpair()[0].getsockname()",
            "os.chmod('given', 0o700)",
            "os.chmod(os.open('given', os.O_RDONLY), 0o640)",
            "os.chmod('/proc/self/fd/%d' % os.open('given', os.O_PATH), 0o750)",
            "os.rename('given', os.environ['HOME'] + '/given') or open('given', 'w')",
            "os.chmod('given', 0o751, dir_fd=os.open('.', os.O_RDONLY))",
            "open('/proc/self/status').read()",
            "resource.prlimit(child.pid, resource.RLIMIT_CORE)",
            "os.kill(child.pid, 0)",
            "os.killpg(child.pid, 0)",
        ]
        refused = [
            f"socket.create_connection({elsewhere.getsockname()})",
            f"socket.create_connection({address})",
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {address})",
            "socket.socket().listen()",
            "socket.socket(AF_INET, SOCK_DGRAM)",
            "socket.socket(AF_INET, socket.SOCK_RAW, 1)",
            "socket.socket(AF_INET, socket.SOCK_STREAM, 262)",
            "socket.socket(AF_UNIX).connect('socket')",
            f"socket.socket(AF_UNIX).connect({name!r})",
            "socket.socketpair(AF_UNIX, SOCK_DGRAM)",
            f"os.kill({pid}, 0)",
            "os.kill(os.getppid(), 0)",
            f"signal.pidfd_send_signal(os.pidfd_open({pid}), 0)",
            f"resource.prlimit({pid}, resource.RLIMIT_CORE)",
            f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
            *(f"open('/proc/{pid}/{file}')" for file in ("cmdline", "environ", "mem")),
            "call(libc.syscall(425, 1, ctypes.create_string_buffer(120)))",  # io_uring
            "open('/dev/ptmx')",
            f"os.chmod({outside!r}, 0o666)",
            "os.chmod('link', 0o666)",
            "os.chmod('given', 0o4755)",
            f"os.setxattr({outside!r}, 'user.note', b'x')",
            f"os.truncate({outside!r}, 0)",
            f"os.link({outside!r}, 'hard')",
            "os.chown('given', 12345, -1)",
        ]
        view = view_of(Spec())
        confined = Landlock(rules.OLDEST if oldest else Landlock.check()).start(
            [view.python, "-c", PROBES, *ordinary, *refused],
            view=view,
            writable=[str(root)],
            env={},
            cwd=str(root),
            proxy_port=port,
        )
        output = os.dup(confined.child.stdout)
        await confined.succeed()
        with open(output) as printed:
            assert json.load(printed) == ordinary
        with proxy.accept()[0] as connection:
            assert connection.recv(9) == b"hello"
    assert (root / "given").stat().st_mode & 0o7777 == 0o751
    assert (os.stat(outside).st_mode & 0o777, os.stat(outside).st_size) == (0o644, len(CANARY))


@pytest.mark.parametrize(("version", "said"), [(-1, "offers none"), (2, "any file be emptied")])
def test_a_kernel_that_is_too_old_is_refused_by_name(monkeypatch, version, said):
    monkeypatch.setattr(launcher, "_kernel_version", lambda: version)
    with pytest.raises(Unavailable, match=said):
        Landlock.check()


@pytest.mark.parametrize("inside", ["mantlet.toml", "root/state", "root/mantlet", "root/docs"])
def test_nothing_that_must_stay_closed_may_be_inside_a_root(tmp_path, inside):
    write(tmp_path, {"root/docs/page": ""})
    shutil.copytree(ROOT / "src/mantlet", tmp_path / "root/mantlet")
    server, more, env = held("touch", "root/ran", roots=["root"]), {}, {}
    match inside:
        case "mantlet.toml":
            server["roots"] = ["."]
        case "root/state":
            more["state"] = inside
        case "root/mantlet":
            env["PYTHONPATH"] = str(tmp_path / "root")
        case "root/docs":
            server["inputs"] = [inside]
    command = [*MANTLET, "run", "-c", write_config(tmp_path, {"one": server}, **more)]
    ran = subprocess.run(command, input="", capture_output=True, text=True, env=os.environ | env)
    assert ran.returncode == 2
    assert f"cannot protect {tmp_path / inside}" in ran.stderr
    assert "narrower folder" in ran.stderr
    assert not (tmp_path / "root/ran").exists()


@both_tiers
def test_an_entry_passes_in_just_the_variables_that_it_names(tmp_path, tier):
    write(tmp_path, {"probe.js": NODE})
    arguments = ["--sandbox-tier", tier, "--env", "GIVEN", "--", require("node"), "probe.js"]
    with StdioClient(
        arguments, "stateless", cwd=tmp_path, env={"GIVEN": "a", "OURS": "b"}
    ) as client:
        client.open()
        assert sh(client, "echo $GIVEN$OURS") == "a"


def test_npx_and_uvx_install_in_this_tier(gateway, registry):  # noqa: F811
    registry.publish_npm("1.0.0")
    registry.publish_wheel("2.0.0")
    client = gateway({"npm": held("npx", "-y", "probe"), "uv": held(uvx(), "probe")})
    assert sh(client, "echo $VERSION", "npm__sh") == "1.0.0"
    assert sh(client, "echo $VERSION", "uv__sh") == "2.0.0"


@both_tiers
@pytest.mark.parametrize("infer", [True, False])
async def test_under_auto_a_server_keeps_the_folders_of_its_entry(
    tmp_path, monkeypatch, tier, infer
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(profiles, "of", lambda _: profiles.Profile(writes=("~/.a/b", "own")))
    command = ("/bin/sh", "-c", f"touch ~/.a/b/kept ~/lost {tmp_path}/own/kept {tmp_path}/lost")
    settings = ServerSettings(command=command, cwd=str(tmp_path), sandbox=tier, infer=infer)
    sandbox = ServerSandbox("one", settings, lambda _: asyncio.sleep(0))
    await sandbox.open(str(tmp_path), (), None, None)
    started = await sandbox.start(30)
    await started.child.wait(30)
    await started.child.kill()
    await started.clean_up()
    await sandbox.close()
    for fd in (started.child.stdin, started.child.stdout, started.child.stderr):
        os.close(fd)
    found = {str(file.relative_to(tmp_path)) for file in tmp_path.rglob("[kl]??t")}
    assert found == ({"home/.a/b/kept", "own/kept"} if infer else set())

    if infer:
        shutil.rmtree(tmp_path / "own")
        (tmp_path / "own").symlink_to(tmp_path.parent)
        with pytest.raises(CannotConfine, match="link out of the project"):
            ServerFolders(settings, ())


NODE_CLIENT = """
const get = (url) => new Promise((ok, fail) => require("https")
  .get(url, (answer) => ok({status: answer.resume().statusCode})).on("error", fail));
(async () => {
  const [plain, secure, other] = process.argv.slice(2);
  for (const [ask, url] of [[fetch, plain], [fetch, secure], [get, secure], [fetch, other]])
    console.log(await ask(url).then((answer) => answer.status, () => "failed"));
  process.exit();
})();
"""


@pytest.mark.parametrize(
    ("tier", "node"),
    [("landlock", "native"), ("landlock", "preloaded"), ("namespace", "preloaded")],
)
def test_node_reaches_its_hosts_through_the_proxy(gateway, sites, tmp_path, tier, node):  # noqa: F811
    """An older Node is played by this one, with its own support for proxies out of use."""
    allowed, other = sites
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
    options += "-addext subjectAltName=IP:127.0.0.1 -keyout key -out root/ca"
    subprocess.run(["openssl", *options.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "root/ca", tmp_path / "key")
    older = "process.allowedNodeEnvironmentFlags = new Set()"
    write(tmp_path, {"root/client.js": NODE_CLIENT, "root/older.js": older, "probe.js": NODE})
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), http.server.BaseHTTPRequestHandler
    ) as site:
        site.socket = context.wrap_socket(site.socket, server_side=True)
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        secure = f"127.0.0.1:{site.server_port}"
        server = sandboxed(require("node"), "probe.js", sandbox=tier, roots=["root"])
        client = gateway({"one": server | {"egress": [allowed.host, secure]}})
        script = "NODE_EXTRA_CA_CERTS=root/ca node --no-warnings root/client.js"
        if node == "preloaded":
            script = f'NODE_USE_ENV_PROXY= NODE_OPTIONS="-r ./root/older.js $NODE_OPTIONS" {script}'
        said = sh(client, f"{script} http://{allowed.host}/ https://{secure}/ http://{other.host}/")
        site.shutdown()
    assert said.split() == ["200", "501", "501", "failed"]
    assert other.requests == 0


def test_it_works_for_an_ordinary_user(sites):  # noqa: F811
    script = fetch(f"http://{sites[0].host}/").replace("python", "python3") + " >out; chmod 600 out"
    program = UNPRIVILEGED.replace("roots=(folder,)", "roots=(folder,), sandbox='landlock'")
    program = program.replace(
        'folder + "/state")', 'folder + "/state"); os.mkdir(folder := folder + "/root")'
    )
    command = [sys.executable, "-c", program, sites[0].host, script]
    env = {**os.environ, "PYTHONPATH": path_for_anyone()}
    ran = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=env)
    assert ran.stdout.split() == ["b'the", "page'", "True"], ran.stderr
