import functools
import http.server
import re
import sys
import threading
import zipfile

import pytest

pytestmark = pytest.mark.slow

# No test may look up a public name, so here a lookup is reported, and fails.
WITHOUT_DNS = """
import socket, sys
from mantlet.cli import main

def look_up(name, *more, **settings):
    print("looked up", name, file=sys.stderr)
    raise socket.gaierror

socket.getaddrinfo = look_up
sys.exit(main())
"""
GET = """
import sys, urllib.error, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url).status)
    except OSError as error:
        print(getattr(error, "code", "failed"))
"""
OWN_SERVER = """
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://localhost:{server.server_port}/get.py").status)
"""


@pytest.fixture
def site(place, tmp_path, tmp_path_factory):
    """A server on the machine's loopback. `asked` lists the paths that it was asked for."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

    place.write({"get.py": GET, "own.py": OWN_SERVER})
    # Shared, so that the tools are asked for their default registries only once.
    place.env["MANTLET_CACHE"] = str(tmp_path_factory.getbasetemp() / "cache-of-exec")
    place.mantlet = [sys.executable, "-c", WITHOUT_DNS]
    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.asked, server.folder = [], folder
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_loopback_is_the_commands_own_unless_a_host_is_named(place, site):
    url = f"http://{site.host}/"
    script = f"python own.py; python get.py {url}; no_proxy= NO_PROXY= python get.py {url}"
    assert place.run(script).stdout.split() == ["200", "failed", "403"]
    assert site.asked == []

    script = (
        f"python own.py; python get.py {url} http://example.com/; no_proxy=* python get.py {url}"
    )
    ran = place.run(script, "--egress", site.host)
    assert ran.stdout.split() == ["200", "200", "403", "failed"]
    assert "--egress HOST" in ran.stderr
    assert "looked up" not in ran.stderr
    log = place.outside(*place.mantlet, "audit", "log").stdout
    assert "url.private_host" in log
    assert "url.host_not_allowed" in log
    assert "connect_allowed" in log


def test_a_conversation_that_has_fetched_is_held_until_a_person_approves(place, site):
    one, other = (("--client", "claude-code", "--conversation", name) for name in "12")
    place.run(f"python get.py http://{site.host}/", "--egress", site.host, *one)
    send = "python get.py https://example.com/"
    held = place.run(send, *one)
    assert "looked up" not in held.stderr
    [approval] = re.findall(r"flow.needs_approval.*mantlet approvals approve (\w+)", held.stderr)

    # A clean conversation reaches its first host, as often as it likes, and no second one.
    clean = place.run(f"{send} https://example.com/ https://example.org/", *other).stderr
    assert re.findall("looked up (.*)", clean) == ["example.com"] * 2
    assert "example.org (flow.needs_approval)" in clean

    place.outside(*place.mantlet, "approvals", "approve", approval, "--yes")
    assert "looked up example.com" in place.run(send, *one).stderr


def test_the_policy_applies_also_to_a_named_host(place, site):
    policy = "permit (principal, action, resource);\n"
    policy += 'forbid (principal, action, resource == Host::"127.0.0.1");\n'
    place.write({"mantlet.toml": 'policy = "policy.cedar"', "policy.cedar": policy}, place.home)
    options = ("--egress", site.host, "-c", "../mantlet.toml")
    ran = place.run(f"python get.py http://{site.host}/", *options)
    assert (ran.stdout, site.asked) == ("403\n", [])
    assert "(policy." in ran.stderr


def test_pip_installs_from_the_users_index_and_not_from_the_projects(place, site):
    (site.folder / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(site.folder / "simple/tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    place.outside(sys.executable, "-m", "venv", "--without-pip", ".venv")
    settings = f"[global]\nindex-url = http://{site.host}/simple\ndisable-pip-version-check = 1\n"
    place.write({"pip.conf": settings, ".npmrc": f"registry=http://{site.host}/\n"})
    place.env["PIP_CONFIG_FILE"] = str(place.project / "pip.conf")
    place.run(f"no_proxy= NO_PROXY= python get.py http://{site.host}/")
    assert site.asked == []

    del place.env["PIP_CONFIG_FILE"]
    place.write({".config/pip/pip.conf": settings}, place.home)
    place.run("python -m pip --python .venv/bin/python install tiny")
    assert place.outside(".venv/bin/python", "-c", "import tiny").stdout == "installed\n"


def test_only_a_tool_without_a_registry_is_asked_for_its_default(place, site):
    place.env["MANTLET_CACHE"] = str(place.home / "cache")
    place.env["PATH"] = f"{place.home}/bin:{place.env['PATH']}"
    place.env["PIP_INDEX_URL"] = f"http://{site.host}/simple"
    npm = f"#!/bin/sh\n: >{place.home}/asked; echo https://registry.example.com/"
    place.write({"bin/npm": npm, ".npmrc": f"registry=http://{site.host}/\n"}, place.home)
    (place.home / "bin/npm").chmod(0o755)
    place.run("python get.py https://example.com/")
    assert not (place.home / "asked").exists()
    (place.home / ".npmrc").unlink()
    place.run("python get.py https://example.com/")
    assert (place.home / "asked").exists()
