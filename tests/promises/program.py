"""A program written against the release, which uses all of its library. Never adapt it to a change.

It runs in an empty folder, and connects only to servers of its own on loopback.
"""

import asyncio
import contextlib
import getpass
import ipaddress
import sys
from pathlib import Path

from mcp import Client
from mcp.server.mcpserver import MCPServer

from mantlet import Refused, Resource, __version__
from mantlet.dlp import Span, find
from mantlet.egress import EgressProxy
from mantlet.guards import PathJail, ShellGuard, SqlGuard, UrlGuard
from mantlet.middleware import authorize, caller, protect
from mantlet.model import SetupError
from mantlet.sandbox import Run, Sandbox

ROOT = Path("project").resolve()
CONFIG = """
policy = "policy.cedar"
records.Note = { attributes = { open = "boolean" }, function = "notes.py:attributes" }
servers.notes.command = ["never-started"]
servers.other.command = ["never-started"]
"""
POLICY = """
permit (principal, action, resource);
forbid (principal, action == Action::"write", resource is Note) unless { resource.open };
"""


@contextlib.contextmanager
def refused(rule):
    try:
        yield
    except Refused as refusal:
        caught = refusal.rule
    else:
        caught = None
    assert caught == rule, caught


def values():
    assert __version__[0].isdigit()
    resource = Resource(kind="file", name="/a", action="read")
    assert (resource.kind, resource.name, resource.action) == ("file", "/a", "read")
    assert sorted({Resource("file", "/b", "read"), resource})[0] == resource
    refusal = Refused(rule="own.rule", message="No.", detail="why")
    assert (refusal.rule, refusal.message, refusal.detail) == ("own.rule", str(refusal), "why")
    finding = refusal.finding
    assert (finding.rule, finding.message, finding.detail) == ("own.rule", "No.", "why")


def private_data():
    [span] = find(text="Write to a@example.com at 203.0.113.9", kinds=["email"])
    assert span == Span(kind="email", start=9, end=22)
    assert (span.kind, span.start, span.end) == ("email", 9, 22)


def paths():
    jail = PathJail(roots=[ROOT], protected=[ROOT / "own"], lift=["path.ambiguous"], max_bytes=9)
    assert list(map(str, jail.roots)) == [str(ROOT)]
    assert jail.check(paths="a.txt", access="write") == [Resource("file", f"{ROOT}/a.txt", "write")]
    with jail.open(path="a.txt", mode="r", encoding="latin-1") as file:
        assert file.read() == "hello"
    listing = jail.listdir(path=".", limit=5)
    entries, truncated = listing
    assert (listing.entries, listing.truncated) == (entries, truncated)
    assert [(entry.name, entry.is_folder) for entry in entries] == [("a.txt", False)]
    with refused("path.outside_root"):
        jail.check("../a.txt")
    with refused("path.protected"):
        jail.check("own")


def commands():
    guard = ShellGuard(allow=["cat"], roots=ROOT, protected=ROOT / "own", lift=["shell.option"])
    assert Resource("file", f"{ROOT}/a.txt", "read") in guard.check(command="cat a.txt", cwd=ROOT)
    with refused("path.protected"):
        guard.check(["cat", "own"])


def queries():
    guard = SqlGuard(
        dialect="postgres",
        mode="write",
        allow_tables=["orders", "pay"],
        deny_tables=["pay"],
        deny_columns=["orders.card"],
        allow_functions=["rounded"],
        default_schema="shop",
        lift=["sql.credential_catalog"],
    )
    assert guard.default_schema == "shop"
    touched = guard.check(text="UPDATE orders SET total = rounded(total) WHERE id = 1")
    assert Resource("table", "shop.orders", "write") in touched
    with refused("sql.statement"):
        guard.check("DROP TABLE orders")


def urls():
    guard = UrlGuard(
        allow_hosts=["*.example.com"], deny_hosts=["bad.example.com"], lift=["url.credentials"]
    )
    host = [Resource("host", "docs.example.com", "connect")]
    assert guard.check(url="https://me@docs.example.com/") == host
    url = "https://docs.example.com/b"
    assert guard.inspect(url="HTTPS://Docs.Example.com/a/../b") == (url, host)
    target = guard.target(url=url)
    assert (target.url, target.scheme, target.port, target.path) == (url, "https", 443, "/b")
    assert str(target.host) == target.authority == "docs.example.com"
    with refused("url.private_host"):
        guard.check_address(target=target, address=ipaddress.ip_address("127.0.0.1"))
    with refused("url.host_not_allowed"):
        guard.check("https://example.org/")


async def egress():
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    async def resolver(_name):
        return [ipaddress.ip_address("127.0.0.1")]

    site, decisions = await asyncio.start_server(answer, "127.0.0.1", 0), []
    port = site.sockets[0].getsockname()[1]
    authority = f"localhost:{port}"
    proxy = EgressProxy(
        guard=UrlGuard(allow_hosts=[authority]),
        on_decision=decisions.append,
        path="egress.sock",
        resolver=resolver,
        max_connections=4,
        idle_seconds=30,
    )
    await proxy.start()
    assert proxy.url == f"unix:{Path.cwd()}/egress.sock"
    reader, writer = await asyncio.open_unix_connection("egress.sock")
    writer.write(f"GET http://{authority}/ HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
    assert b" 204 " in await reader.readline(), decisions
    writer.close()
    await proxy.close()
    site.close()
    [decision] = decisions
    assert (decision.method, decision.port, decision.finding) == ("GET", port, None)
    assert decision.resources == [Resource("host", "localhost", "connect")]


async def middleware():
    Path("mantlet.toml").write_text(CONFIG)
    Path("policy.cedar").write_text(POLICY)
    Path("notes.py").write_text("def attributes(id):\n    return {'open': id == 'open'}\n")
    server = MCPServer("notes", log_level="CRITICAL")

    @server.tool()
    async def edit(note: str) -> str:
        await authorize(kind="Note", record_id=note, access="write")
        who = caller()
        assert (who.teams, who.scopes, who.token) == (frozenset(), frozenset(), None)
        assert all(isinstance(text, str) for text in (who.id, who.client, who.client_version))
        return who.subject

    try:
        protect(server, "missing.toml")
    except SetupError:
        protect(server=server, config="mantlet.toml", server_name="notes")
    async with Client(server) as client:
        allowed = await client.call_tool("edit", {"note": "open"})
        assert allowed.content[0].text == getpass.getuser(), allowed
        denied = await client.call_tool("edit", {"note": "closed"})
        assert denied.meta["mantlet/decision"]["outcome"] == "deny"


async def sandboxes():
    box = Sandbox(
        tier="namespace",
        inputs=[ROOT],
        protected=[ROOT / "own"],
        python=sys.executable,
        memory_mb=256,
        timeout_seconds=60,
        cpu_seconds=30,
        cpu_cores=1,
        processes=32,
        output_bytes=4096,
        disk_mb=8,
        require_limits=False,
        workers=1,
        running=1,
        queue=2,
        options={},
    )
    async with box:
        assert isinstance(box.unenforced, tuple)
        run = await box.run_python(code="print(6 * 7)")
        assert (await box.run_shell(command=f"cat {ROOT}/a.txt")).stdout == "hello"
        assert (await box.run_data_transform(code="result = input_data", input_data=2)).result == 2
    assert run == Run(
        stdout="42\n",
        stderr="",
        exit_code=0,
        result=None,
        limit=None,
        peak_memory_bytes=run.peak_memory_bytes,
        cpu_seconds=run.cpu_seconds,
        syscalls=run.syscalls,
    )
    assert (run.stderr, run.exit_code, run.limit) == ("", 0, None)


def blocking_sandboxes():
    with Sandbox(workers=1, timeout_seconds=60).blocking() as box:
        assert isinstance(box.unenforced, tuple)
        assert box.run_python(code="print(1)").stdout == "1\n"
        assert box.run_shell(command="exit 3").exit_code == 3
        assert box.run_data_transform(code="result = input_data", input_data=[1]).result == [1]


if __name__ == "__main__":
    ROOT.mkdir()
    (ROOT / "a.txt").write_text("hello")
    (ROOT / "own").write_text("kept out of reach")
    for part in (values, private_data, paths, commands, queries, urls, blocking_sandboxes):
        part()
    for part in (egress, middleware, sandboxes):
        asyncio.run(part())
