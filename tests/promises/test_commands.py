"""Every command, flag and HTTP route of the release keeps working."""

import contextlib
import html
import http.client
import json
import os
import re
import shlex
import subprocess
import sys
import urllib.parse
from pathlib import Path

import pytest

from tests.promises import office
from tests.support.clients import HttpClient, eventually, rule_of, text_of
from tests.support.configs import SCRIPTED, scripted, write_config
from tests.support.processes import announced, listening
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

C = "-c mantlet.toml --config mantlet.toml"
SERVER = shlex.join([sys.executable, "-S", str(SCRIPTED), "handshake"])
OUTCOMES = "deny hold ok error failed cancelled input_required refused unknown allow"
LOG_FILTERS = "--caller editor --tool office/inbox --since 1h --until 2999-01-01" + "".join(
    f" --outcome {word}" for word in OUTCOMES.split()
)
WHO = "--user ann --team sales --scope mcp --client editor --label untrusted --label private"

# A line, its exit status, and a part of what it prints. They run in this order, on one state.
SCRIPT = [
    ("--version", 0, "mantlet "),
    (f"check --json {C}", 0, '"office"'),
    ("check --schema", 0, '"properties"'),
    (f"explain --json {C}", 0, "pin.changed"),
    (
        f"explain --tool office/pay --args '{{{{}}}}' --approved --signal volume {WHO} {C}",
        0,
        "llow",
    ),
    (f"explain --prompt office/greet --json {C}", 0, '"allow"'),
    (f"explain --resource office/file:///a --json {C}", 0, '"allow"'),
    (f"approvals list --json {C}", 0, "{mail}"),
    (f"approvals show {{mail}} {C}", 0, "#ops"),
    (f"approvals approve {{mail}} --yes --for 30m {C}", 0, "{mail}"),
    (f"approvals deny {{payments[0]}} {C}", 0, "Denied"),
    (f"pins list --json {C}", 0, '"changed"'),
    (f"pins diff office/notes --json {C}", 0, "Does another job."),
    (f"pins accept --all --yes {C}", 0, "office/diary"),
    (f"pins export {C}", 0, "Does a third job."),
    (f"callers list --json {C}", 0, '"untrusted"'),
    (f"callers suspend editor {C}", 0, "editor"),
    (f"callers restore editor {C}", 0, "editor"),
    (f"callers reset editor {C}", 0, "editor"),
    (f"scan --json --server office {C}", 0, "[]"),
    (f"audit log -n 1 --json {LOG_FILTERS} {C}", 0, '"inbox"'),
    (f"audit key {C} > key", 0, ""),
    (f"audit checkpoint {C} > kept", 0, '"signature"'),
    (f"audit export {C} > log", 0, '"decision"'),
    (f"audit verify --file log --key key --checkpoint kept --json {C}", 0, '"intact"'),
    (f"audit verify --s3 {C}", 2, "audit.s3"),
    (f"learn --replay policy.cedar --key key --json {C}", 0, "{{"),
    (f"learn --since 1h --until 2999-01-01 --by-team {C}", 0, "mantlet.learnt.cedar"),
    (f"audit prune --before 90d {C}", 0, ""),
    ("init --client-config client.json --dry-run --json", 0, '"office"'),
    ("init --client-config client.json --undo --yes", 0, ""),
    (f"doctor --client-config client.json --json {C}", 1, '"fix"'),
    ("doctor --all-tiers -c missing.toml", 2, "missing.toml"),  # in full, it takes minutes
    ("demo --keep shown", 0, "shown"),
    *((f"completion {shell}", 0, "mantlet") for shell in ("bash", "zsh", "fish", "powershell")),
]
# These need the host's programs, or run until they are stopped, so each has a test of its own.
SCAN = f"scan --sandbox -- {SERVER}"
RUN_CONFIG = f"run --server office {C}"
RUN_COMMAND = f"run --name own --root . --egress example.com --sandbox -- {SERVER}"
RUN_URL = "run --url {url} --header 'Authorization: env:AUTHORIZATION'"
SERVE_CONFIG = f"serve --port 0 {C}"
SERVE_FOLDER = "serve --host localhost --port 0 --root project"
CONSOLE = f"console --port {{port}} {C}"
FOLLOW = "audit log -f --follow"
OTHERS = [SCAN, RUN_CONFIG, RUN_COMMAND, RUN_URL, SERVE_CONFIG, SERVE_FOLDER, CONSOLE, FOLLOW]


def test_every_command_flag_and_choice_of_the_release_is_used(released):
    lines = [f"mantlet {line}" for line in (*(row[0] for row in SCRIPT), *OTHERS)]
    for command, words in released["commands"].items():
        own = [line.partition(" -- ")[0] for line in lines if line.startswith(f"{command} ")]
        assert own, command
        assert set(words) <= {word for line in own for word in line.split()}, command


@pytest.mark.timeout(400)
def test_a_script_of_commands(today, home):
    left = vars(office.work(today))
    entry = scripted("handshake")["command"]
    servers = {"office": {"command": entry[0], "args": entry[1:]}}
    Path("client.json").write_text(json.dumps({"mcpServers": servers}))
    wrong = []
    for line, status, part in SCRIPT:
        words, _, file = line.format(**left).partition(" > ")
        done = today.start([*today.command, *shlex.split(words)])
        if file:
            Path(file).write_text(done.stdout)
        if done.returncode != status or part.format(**left) not in done.stdout + done.stderr:
            wrong.append(f"mantlet {words} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    assert not wrong, "\n".join(wrong)


def test_a_wrapped_command_is_run_and_scanned_in_a_sandbox(today, monkeypatch):
    monkeypatch.chdir(SCRIPTED.parent)
    with today.client(RUN_COMMAND.removeprefix("run ")) as client:
        assert client.call("echo", a=1)["structuredContent"] == {"a": 1}
    today.run(SCAN)


def test_one_server_of_a_config_is_run_and_its_log_followed(today, home):
    office.configure()
    office.offer()
    with today.client(RUN_CONFIG.removeprefix("run ")) as client:
        assert rule_of(client.call("pay")) == "policy.needs_approval"
    with subprocess.Popen(
        [*today.command, *FOLLOW.split()], env=os.environ | today.env, stdout=subprocess.PIPE
    ) as following:
        try:
            assert any(b"office/pay" in line for line in following.stdout)
        finally:
            following.terminate()


def test_a_folder_is_served(today, home):
    office.configure()
    with (
        announced([*today.command, *SERVE_FOLDER.split()], env=today.env) as server,
        HttpClient(server.url, "stateless") as client,
    ):
        assert text_of(client.call("read_project_file", path="customer.txt")).startswith("Write to")


def ask(url, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(url).netloc, timeout=30)
    with contextlib.closing(connection):
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()


def test_every_route_of_the_gateway(today, released, home, monkeypatch):
    issuer, page = Issuer(home), "https://app.example.com"
    policy = "permit (principal, action, resource);"
    servers, origins = {"a": scripted("handshake")}, {"allowed_origins": [page]}
    write_config(home, servers, policy=policy, auth=issuer.settings, http=origins)
    token, metadata = issuer.headers("ann"), "/.well-known/oauth-protected-resource"
    documents = {"/healthz": "ok", "/readyz": "ok", "/metrics": "mantlet_"}
    documents |= dict.fromkeys((metadata, f"{metadata}/mcp"), issuer.issuer)
    endpoints = ["/mcp", "/mcp/"]
    assert {*documents, *endpoints} == set(released["routes"])

    with announced([*today.command, *SERVE_CONFIG.split()], env=today.env) as server:
        for path in endpoints:
            assert ask(server.url, "POST", path)[0] == 401
            assert ask(server.url, "OPTIONS", path, Origin=page)[0] == 204
            with HttpClient(server.url.replace("/mcp", path), headers=token) as client:
                client.open()  # a POST, and then a GET
                assert client.call("echo", a=1)["structuredContent"] == {"a": 1}
                assert client.exchange("DELETE")[0] == 200
        for path, part in documents.items():
            status, _, text = ask(server.url, "GET", path)
            assert (status, part in text, ask(server.url, "HEAD", path)[0]) == (200, True, 200)
        monkeypatch.setenv("AUTHORIZATION", token["authorization"])
        with today.client(RUN_URL.format(url=server.url).removeprefix("run ")) as client:
            assert client.call("echo", a=2)["structuredContent"] == {"a": 2}


def test_every_route_of_the_console(today, released, home):
    """Pages must open. A form's fields are the page's own affair, so its route need only exist."""
    office.configure()
    office.offer()
    with today.client(office.CONFIG) as client:
        client.call("office__inbox")
    with listening([*today.command, *CONSOLE.split()], env=today.env, path="") as server:
        link = eventually(lambda: re.search(r"(/\?token=\S+)\n", server.stderr))[1]
        signed_in = ask(server.url, "GET", link)[1]
        session = signed_in["Location"].strip("/")
        headers = {"Cookie": signed_in["Set-Cookie"].partition(";")[0], "Origin": server.url}
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        log = ask(server.url, "GET", f"/{session}/", **headers)[2]
        form = "csrf=" + re.search(r'name="csrf" value="([^"]+)"', log)[1]
        entry = html.unescape(re.search(r'entry(\?[^"]+)"', log)[1])
        for method, route in sorted(released["console routes"], key=lambda row: "out" in row[1]):
            path = route.format(session=session, file="console.css")
            path += entry if route.endswith("entry") else ""
            status = ask(server.url, method, path, form if method == "POST" else None, **headers)[0]
            if route == "/":  # with no link
                assert status in (401, 403), method
            else:
                assert status in ((303, 400) if method == "POST" else (200,)), (method, route)
