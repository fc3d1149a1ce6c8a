"""The built-in servers, the egress proxy and the sandboxes. All sockets are on loopback."""

import asyncio
import base64
import contextlib
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

from mantlet import config
from mantlet.egress import dialling
from mantlet.egress.proxy import EgressProxy
from mantlet.gateway.builtin.fetch.html import readable
from mantlet.gateway.builtin.setup import build
from mantlet.gateway.builtin.sql.role import Role
from mantlet.guards import UrlGuard
from mantlet.model import Caller
from tests.bounds.guards import fill
from tests.bounds.rows import Row, row
from tests.support.calls import new_admission
from tests.support.clients import text_of
from tests.support.configs import write_config
from tests.support.web import answer, sites

_ENDED = "sandbox/test_contract.py::test_a_run_says_which_limit_ended_it"
_FILES = "gateway/builtin/test_code_files.py::test_files_go_in_and_pictures_and_links_come_back"
_LINKS = "gateway/builtin/test_code_links.py::test_whoever_holds_the_most_loses_their_oldest_link"
_SESSIONS = "sandbox/test_sessions.py::test_sessions_are_limited_in_number_and_expire"
_LEFT_OUT = "sandbox/test_notebook.py::test_what_cannot_come_back_is_named"
_BUSY = "sandbox/test_pool.py::test_the_queue_is_bounded_and_frees_up"

ROWS = [
    Row(
        "Code server",
        "MB of memory",
        "sandbox.contract:Limits().memory_mb",
        "The run ends, and names the limit",
        key="memory_mb",
        tested_by=_ENDED,
    ),
    Row(
        "Code server",
        "MB of scratch files",
        "sandbox.contract:Limits().disk_mb",
        "Writing fails",
        key="disk_mb",
        tested_by=_ENDED,
    ),
    Row(
        "Code server",
        "Bytes of output",
        "sandbox.contract:Limits().output_bytes",
        "The run ends, and names the limit",
        key="output_bytes",
        tested_by=_ENDED,
    ),
    Row(
        "Code server",
        "Processes",
        "sandbox.contract:Limits().processes",
        "No more start",
        key="processes",
        tested_by=_ENDED,
    ),
    Row(
        "Code server",
        "Seconds of CPU time",
        "sandbox.contract:Limits().cpu_seconds",
        "The run ends, and names the limit",
        key="cpu_seconds",
        tested_by=_ENDED,
    ),
    Row(
        "Code server",
        "Seconds of a run",
        "sandbox.contract:Limits().timeout_seconds",
        "The run ends, and names the limit",
        key="timeout_seconds",
        tested_by=_ENDED,
    ),
    Row(
        "Code server",
        "Cores",
        "sandbox.contract:Limits().cpu_cores",
        "The run is slowed",
        key="cpu_cores",
        tested_by="sandbox/gvisor/test_tier.py::test_the_cpu_quota_binds_and_the_start_is_not_charged",
    ),
    Row(
        "Code server",
        "Seconds to fetch `packages`",
        "sandbox.packages.fetching:FETCH_SECONDS",
        "sandbox.unavailable",
        tested_by="sandbox/packages/test_installing.py::test_a_fetch_that_never_ends_is_given_up",
    ),
    Row(
        "Code server",
        "Runs at once",
        "config.sandbox:SandboxKeys().running",
        "The next waits",
        key="running",
        tested_by=_BUSY,
    ),
    Row(
        "Code server",
        "Runs that wait",
        "config.sandbox:SandboxKeys().queue",
        "sandbox.busy",
        key="queue",
        tested_by=_BUSY,
    ),
    Row(
        "Code server",
        "Project files in one call",
        "gateway.builtin.code.inputs:MOST_PROJECT_FILES",
        "The call is refused",
        tested_by=_FILES,
    ),
    Row(
        "Code server",
        "Bytes of one picture",
        "gateway.builtin.code.outputs:PICTURE_BYTES",
        "It comes as a link",
        tested_by=_FILES,
    ),
    Row(
        "Code server",
        "Bytes of the pictures in one result",
        "gateway.builtin.code.outputs:ALL_PICTURES_BYTES",
        "The rest come as links",
        tested_by="gateway/builtin/test_code_links.py::test_pictures_that_overfill_a_result_are_linked",
    ),
    Row(
        "Code server",
        "MB of files behind links",
        "config.sandbox:SandboxKeys().links_mb",
        "The caller who holds the most loses their oldest",
        key="links_mb",
        tested_by=_LINKS,
    ),
    Row(
        "Code server",
        "Links",
        "gateway.builtin.code.links:MOST_LINKS",
        "The caller who holds the most loses their oldest",
        tested_by=_LINKS,
    ),
    Row(
        "Code server",
        "Seconds that a link lasts",
        "config.sandbox:SandboxKeys().link_seconds",
        "Reading it says that it has expired",
        key="link_seconds",
        tested_by="gateway/builtin/test_code_files.py::"
        "test_a_link_works_in_each_revision_beside_other_servers_and_for_a_while",
    ),
    Row(
        "Code server",
        "Sessions of the code server",
        "config.sandbox:SandboxKeys().sessions",
        "sandbox.too_many_sessions",
        key="sessions",
        tested_by=_SESSIONS,
    ),
    Row(
        "Code server",
        "Sessions of one caller in the code server",
        "config.sandbox:SandboxKeys().sessions_per_caller",
        "sandbox.too_many_sessions",
        key="sessions_per_caller",
        tested_by=_SESSIONS,
    ),
    Row(
        "Code server",
        "Seconds that a code session lasts without a call",
        "config.sandbox:SandboxKeys().session_idle_seconds",
        "sandbox.session_lost",
        key="session_idle_seconds",
        tested_by=_SESSIONS,
    ),
    Row(
        "Code server",
        "Characters in a session's name",
        "sandbox.sessions:LONGEST_NAME",
        "sandbox.invalid",
        tested_by=_SESSIONS,
    ),
    Row(
        "Code server",
        "Files given to one run",
        "sandbox.files:MOST_FILES_IN",
        "sandbox.files",
        tested_by="sandbox/test_outputs.py::test_files_that_do_not_fit_are_refused",
    ),
    Row(
        "Code server",
        "MB of files from one run",
        "sandbox.contract:Limits().files_mb",
        "The rest is left out, and named",
        key="files_mb",
        tested_by=_LEFT_OUT,
    ),
    Row(
        "Code server",
        "Files from one run",
        "sandbox.agent.frames:MOST_FILES",
        "The rest is left out, and named",
        tested_by=_LEFT_OUT,
    ),
    Row(
        "Code server",
        "Names looked at in the working folder",
        "sandbox.agent.folder:MOST_ENTRIES",
        "The result says that files may be missing",
        tested_by=_LEFT_OUT,
    ),
    Row(
        "Code server",
        "Pictures from one run",
        "sandbox.agent.frames:MOST_IMAGES",
        "The rest is left out",
        tested_by="sandbox/test_notebook.py::test_tables_and_figures",
    ),
    Row(
        "Code server",
        "Characters of a last value",
        "sandbox.agent.frames:VALUE_CHARACTERS",
        "The rest is cut off",
        tested_by="sandbox/test_notebook.py::test_the_last_value_is_shown_apart_from_what_is_printed",
    ),
    Row(
        "Code server",
        "Seconds that a call waits for its sandbox to be prepared",
        "gateway.builtin.code.server:_PATIENCE_SECONDS",
        "sandbox.preparing",
        tested_by="sandbox/test_preparation.py::test_a_call_that_has_waited_long_enough_is_told_why",
    ),
]


async def called(server, tool, **arguments):
    """The server is built from a config, so that it has the limits that a user gets."""
    Path("own").mkdir()
    loaded = config.load(str(write_config(Path("own").absolute(), {"one": server}, state="state")))
    engine = SimpleNamespace(may_know_of=lambda *_: True, extend=lambda *_: None)
    built = await build("one", loaded, engine)
    call = new_admission(
        Caller("user", "user"), "one", "tools/call", tool, {"arguments": arguments}
    )
    try:
        result = await built.handle("tools/call", call.request.params, call)
    finally:
        await built.close()
    if result["isError"]:
        raise RuntimeError(text_of(result))
    return result


@row(
    "Files server",
    "Entries of a listing",
    "gateway.builtin.files:MAX_ENTRIES",
    "Cut, and it says so",
)
async def entries(count):
    root = Path("root").absolute()
    root.mkdir()
    with contextlib.chdir(root):
        fill(count)
    result = await called({"builtin": "files", "roots": [str(root)]}, "list_directory")
    return not result["structuredContent"]["truncated"]


async def is_whole(query):
    database = Path("empty.db").absolute()
    database.touch()
    result = await called({"builtin": "sql", "database": str(database)}, "query", sql=query)
    return not result["structuredContent"]["truncated"]


@row(
    "SQL server",
    "Rows of a query's result",
    "config.settings:ServerSettings().max_rows",
    "Cut, and it says so",
    key="max_rows",
)
def result_rows(count):
    numbers = f"SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}"
    return is_whole(f"WITH RECURSIVE n(i) AS ({numbers}) SELECT i FROM n")


@row("SQL server", "Bytes of those rows, as JSON", 1048576, "Cut, and it says so", key="max_bytes")
def result_bytes(size):
    return is_whole(f"SELECT printf('%.*c', {size - len('{.a.:..},')}, 'x') AS a")


@row(
    "SQL server",
    "Bytes of one value in SQLite",
    "gateway.builtin.sql.sqlite:_SMALLEST_VALUE_LIMIT",
    "The query fails. A lower `max_bytes` does not lower this",
    key="max_bytes",
    says="too big",
)
def value(size):
    return is_whole(f"SELECT length(zeroblob({size})) AS a")


@row(
    "SQL server",
    "Bytes of a database role's name",
    "gateway.builtin.sql.role:_NAME_BYTES",
    "The query fails",
    says="role",
)
def role(size):
    return Role("{subject}").name(Caller("user", "x" * size))


async def fetched(pages, **arguments):
    async with sites() as start:
        site = await start()
        site.pages = pages
        server = {"builtin": "fetch", "egress": [site.host]}
        return text_of(await called(server, "fetch", url=f"{site.url}/0", **arguments))


@row(
    "Fetch server",
    "Bytes of a page, before and after decompression",
    "gateway.builtin.fetch.server:MAX_BYTES",
    "Cut, and it says so",
    key="max_bytes",
)
async def page(size):
    return await fetched({"/0": answer(b"x" * size)}, max_length=size) == "x" * size


@row(
    "Fetch server",
    "Characters of it in one result, unless the call asks for more",
    "gateway.builtin.fetch.server:PAGE_LENGTH",
    "Cut, with the place to read on from",
)
async def excerpt(size):
    return await fetched({"/0": answer(b"x" * size)}) == "x" * size


@row(
    "Fetch server",
    "Redirects",
    "gateway.builtin.fetch.server:MAX_REDIRECTS",
    "The call fails",
    says="redirects more than",
)
def redirects(count):
    return fetched({f"/{n}": answer(status=302, location=f"/{n + 1}") for n in range(count)})


@row(
    "Fetch server",
    "Links of a page",
    "gateway.builtin.fetch.html:_MAX_LINKS",
    "Later ones keep only their text",
)
def links(count):
    return readable("<a href=/a>a</a>" * count, "https://example.com/").count("](") == count


async def proxied(count, past, *, size=0):
    """Whether the last of `count` tunnels, with heads of `size` bytes, opens or gets `past`."""
    async with sites() as start, contextlib.AsyncExitStack() as stack:
        site = await start()
        proxy = EgressProxy(UrlGuard(allow_hosts=[site.host]))
        await proxy.start()
        stack.push_async_callback(proxy.close)
        url = urlsplit(proxy.url)
        login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        lines = f"Host: {site.host}\r\nProxy-Authorization: Basic {login}\r\nA: "
        lines = lines.ljust(size - len(site.host) - len("\r\n"), "x")
        for _ in range(count):
            reader, writer = await asyncio.open_connection("127.0.0.1", url.port)
            stack.callback(writer.close)
            writer.write(f"CONNECT {site.host} HTTP/1.1\r\n{lines}\r\n\r\n".encode())
            status = int((await reader.readline()).split()[1])
        assert status in (200, past)
        return status == 200


@row("Egress proxy", "Bytes of a target and headers", "egress.channel:MAX_HEAD_BYTES", "431")
def head(size):
    return proxied(1, 431, size=size)


@row(
    "Egress proxy",
    "Connections of one sandboxed server",
    "egress.proxy:EgressProxy(UrlGuard())._max_connections",
    "503",
)
def connections(count):
    return proxied(count, 503)


@row(
    "Egress proxy",
    "Addresses of one host that are tried, also by `fetch`",
    "egress.dialling:_MAX_ATTEMPTS",
    "The host is unreachable",
    says="did not accept",
)
async def addresses(count):
    """Nothing is dialled: a stand-in refuses all but the last."""
    with mock.patch.object(dialling, "_connect", side_effect=[*[OSError] * (count - 1), True]):
        return await dialling._connect_to_any(
            [ip_address(f"127.0.0.{n + 1}") for n in range(count)], 80
        )
