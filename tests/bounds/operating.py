"""The operator's own files, the console, and the logs."""

import logging
import socket
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import aiohttp

from mantlet import config
from mantlet.admin.clients.reading import read_bytes
from mantlet.admin.console.server import serving
from mantlet.cli.common.lifecycle import _StderrLog
from mantlet.config.settings import ServerSettings, Settings
from mantlet.controls.policy.coverage import Coverage
from mantlet.mcp_calls import new_request
from mantlet.model import Caller
from mantlet.system import batch
from mantlet.telemetry.meter import Meter
from tests.bounds.rows import Row, row
from tests.support.configs import scripted, write_config

_FULL_DRAFT = "admin/learn/test_drafts.py::test_memory_is_bounded_and_the_loss_is_said"

ROWS = [
    Row(
        "Allow",
        "Changes for one call",
        "admin.allow.proposal:MAX_STEPS",
        "Nothing is changed",
        tested_by="admin/allow/test_allow.py::test_a_call_that_needs_too_many_changes_gets_none",
    ),
    Row(
        "Learn",
        "Entries of a draft",
        "admin.learn.uses:MAX_USES",
        "Left out, and it says so",
        tested_by=_FULL_DRAFT,
    ),
    Row(
        "Console",
        "Steps for each word when two definitions are compared, also by `pins diff`",
        "controls.pins.comparison:STEPS_PER_WORD",
        "All between the first and the last change is marked",
        tested_by="controls/pins/test_comparison.py"
        "::test_the_work_is_bounded_and_past_the_bound_no_word_is_lost",
    ),
    Row(
        "Console",
        "Entries that one page filters",
        "audit.paging:SEARCHED",
        "It offers to go further back",
        tested_by="admin/console/test_pages.py::test_pages_hold_every_call_of_every_chain_once",
    ),
]


@row(
    "Config",
    "Characters of a server's name",
    "config.servers:NAME_LENGTH",
    "Mantlet does not start",
    says="not a legal server name",
)
def server_name(size):
    return config.load(str(write_config(Path.cwd(), {"x" * size: scripted("handshake")})))


@row(
    "Config",
    "Bytes of a client's config",
    "admin.clients.reading:MOST_BYTES",
    "It is not read",
    says="is over",
)
def client_config(size):
    with open("client.json", "wb") as file:
        file.truncate(size)
    return len(read_bytes("client.json")) == size


@row("Console", "Bytes of a form", "admin.console.gate:BODY_BYTES", "413")
async def form(size):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with serving(None, listener) as access, aiohttp.ClientSession() as http:
            origin = f"http://{access.hosts[0]}"
            kind = "application/x-www-form-urlencoded"
            headers = {"Origin": origin, "Content-Type": kind}
            body = f"link={access.new_link()}&pad=".ljust(size, "x")
            sent = http.post(origin, data=body, headers=headers, allow_redirects=False)
            async with sent as response:
                assert response.status in (303, 413)
                return response.status == 303


def are_labels(names):
    meter = Meter(Settings(servers={"one": ServerSettings()}))
    calls = (new_request(Caller("user", "user"), "one", "tools/call", it, {}, {}) for it in names)
    return all(call.name in meter.begin(call) for call in calls)


@row(
    "Metrics",
    "Tools and prompts of one server",
    "telemetry.meter:MAX_NAMES",
    "Counted under one label",
)
def labels(count):
    return are_labels(map(str, range(count)))


@row(
    "Metrics",
    "Characters of a tool's name",
    "telemetry.meter:_NAME_LENGTH",
    "Counted under one label",
)
def label(size):
    return are_labels(["x" * size])


@row(
    "Log", "Lines that wait for stderr to be read", "cli.common.lifecycle:_QUEUED_LINES", "Dropped"
)
def log_lines(count):
    with mock.patch.object(_StderrLog, "_write"):  # as if nobody were reading
        handler = _StderrLog()
    line = logging.makeLogRecord({"msg": "line", "levelno": logging.INFO})
    for _ in range(count):
        handler.emit(line)
    return handler._lines.qsize() == count


@row(
    "Config",
    "Characters of the line that starts a batch file on Windows",
    "system.batch:_MAX_CHARACTERS",
    "The server is not started",
    says="too long for cmd.exe",
)
def batch_line(size):
    def line(word):
        return batch.command_line(["npx.cmd", word], "C:\\Windows", ())

    return line("x" * (size - len(line("x")) + 1))


@row(
    "Policy",
    "Tools of one server that the policy's names are compared with",
    "controls.policy.coverage:_LISTED_NAMES",
    "A misspelt name gets no warning",
)
def listed_names(count):
    coverage = Coverage(SimpleNamespace(settings=Settings()))
    policy = mock.Mock(**{"warnings.return_value": []})
    for n in range(count):
        coverage.note_listed(policy, "one", "tool", [str(n)], is_last=n == count - 1)
    return policy.warnings.called
