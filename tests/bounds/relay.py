"""What the relay keeps for clients and servers.

Where the real thing takes thousands of processes, or a client that stalls at the right moment,
the part that counts is tried alone, with stand-ins for its neighbours.
"""

import contextlib
import os
import sys
from types import SimpleNamespace
from unittest import mock

from multidict import CIMultiDict
from yarl import URL

from mantlet.config.limits import Limits
from mantlet.config.settings import ServerSettings
from mantlet.gateway.client import RequestsInFlight
from mantlet.gateway.http.session import HttpSession
from mantlet.gateway.methods.notifications import Notifications, Subscriber
from mantlet.gateway.methods.request_state import RequestStates
from mantlet.gateway.upstream import catalog
from mantlet.gateway.upstream.cookies import Cookies
from mantlet.gateway.upstream.pending_request import PendingRequest
from mantlet.gateway.upstream.pool import ServerPool
from mantlet.gateway.upstream.process import ProcessLink
from mantlet.gateway.upstream.remote import Remote
from mantlet.gateway.upstream.supervisor import Server
from mantlet.gateway.upstream_call import UpstreamCall
from mantlet.model import Caller, Refused
from mantlet.protocol.jsonrpc import Notification, RpcError, RpcRequest
from mantlet.scan.quoting import quoted
from tests.bounds.gateways import over_stdio
from tests.bounds.rows import row
from tests.support.calls import new_admission
from tests.support.clients import HANDSHAKE, rule_of
from tests.support.configs import scripted
from tests.support.web import answer, sites

CALLER = Caller("user", "user")
NOTE = Notification("notifications/message", {})


def giving(value):
    async def give(*_):
        return value

    return give


@row("Gateway", "Requests under way for one client", "gateway.client:MAX_RUNNING", "limit.running")
def running(count):
    requests = RequestsInFlight()
    for n in range(count):
        try:
            requests.check_room(n)
        except RpcError as error:
            raise Refused(rule_of({"error": error.error}), "") from None
        requests.add(n, None)
    return True


@row(
    "Gateway",
    "Things that one client watches",
    "gateway.methods.notifications:_MAX_TOPICS",
    "limit.subscriptions",
)
async def topics(count):
    listener = Subscriber(mock.Mock(), mock.Mock(), set())
    live = SimpleNamespace(
        supervisor=mock.Mock(topics={}), subscriptions=SimpleNamespace(add=giving({}))
    )
    for n in range(count):
        await listener.watch(live, ("resource", str(n)))
    return len(listener.topics) == count


@row(
    "Gateway",
    "Open questions of one server",
    "gateway.upstream.connection:_OPEN_QUESTIONS",
    "The server gets an error",
)
def questions(count):
    # Each question takes a thread in the server, and their stacks count towards the cap.
    command = ["sh", "-c", 'ulimit -s 512 && exec "$@"', "sh", *scripted("handshake")["command"]]
    with over_stdio({"command": command}, limits={"concurrent_calls": 1000}) as client:
        for n in range(count):
            client.start("tools/call", {"name": "question", "arguments": {"tag": str(n)}})
        arrived = [client.expect(lambda it: "id" in it) for _ in range(count)]
        refused = [it for it in arrived if "method" not in it]
        assert all("No request is accepted now" in str(it) for it in refused)
        for question in (it for it in arrived if "method" in it):
            client.send({"id": question["id"], "result": {"action": "decline"}})
    return not refused


@row(
    "Gateway",
    "Calls of stateless clients that wait for input",
    "gateway.methods.request_state:_MAX_SUSPENDED",
    "The call fails",
    says="Too many calls",
)
async def bridges(count):
    rounds = RequestStates(os.urandom(32))
    bridge = SimpleNamespace(wait=giving((None, {"q": {}})), cancel=lambda: None)
    return all([await rounds._wait(bridge) for _ in range(count)])


@row(
    "Gateway",
    "Rounds of a call that asks a handshake client for input",
    "gateway.upstream_call:_MAX_ROUNDS",
    "The call fails",
    says="asked for input more",
)
async def rounds(count):
    asking = {"resultType": "input_required", "inputRequests": {"q": {}}}
    answers = mock.AsyncMock(side_effect=[*[asking] * (count - 1), {"content": []}])
    call = new_admission(CALLER, "one", "tools/call", "question", {})
    with mock.patch.multiple(UpstreamCall, _request=answers, _collect=giving({})):
        return await UpstreamCall(mock.Mock(), mock.Mock(), call, mock.Mock())._rounds(())


@row(
    "Gateway",
    "Connections to servers",
    "gateway.upstream.pool:_MAX_CONNECTIONS",
    "The request fails",
    says="has too many clients",
)
async def supervisors(count):
    server, client = Server("one", ServerSettings(shared=False), None, None), object()
    pool = ServerPool([server], mock.Mock(), one_client=True)
    return all(pool._add(("one", str(n), True), server, client) for n in range(count))


@row(
    "Gateway",
    "Redirects of one request to a server",
    "gateway.upstream.remote:_MAX_REDIRECTS",
    "The request fails",
)
async def server_redirects(count):
    async with sites() as start:
        site = await start()
        for n in range(count):
            site.pages[f"/{n}"] = answer(status=307, location=f"/{n + 1}", connection="close")
        remote = Remote(f"{site.url}/0", {}, None)
        try:
            async with await remote.open("GET", None, {}) as reply:
                return reply.status == 200
        finally:
            await remote.close()


@row(
    "Gateway",
    "Callers whose cookies one connection keeps",
    "gateway.upstream.cookies:_MAX_CALLERS",
    "Those that were used longest ago are forgotten",
)
async def callers_with_cookies(count):
    cookies, url = Cookies(), URL("http://localhost/")
    reply = SimpleNamespace(url=url, headers=CIMultiDict({"set-cookie": "a=b"}))
    for n in range(count):
        cookies.keep(Caller(str(n), ""), reply)
    return cookies.header(Caller("0", ""), url, "") == "a=b"


async def read_whole(*pages):
    async def request(_method, params, _timeout):
        at = int(params.get("cursor", 0))
        return {"tools": pages[at], **({"nextCursor": str(at + 1)} if pages[at + 1 :] else {})}

    connection = SimpleNamespace(name="one", request=request)
    return len([it async for it in catalog.pages(connection, "tools/list", 1)]) == len(pages)


@row(
    "Gateway",
    "Pages of a server's list",
    "gateway.upstream.catalog:_MAX_PAGES",
    "The listing fails",
    says="with more than",
)
def pages(count):
    return read_whole(*[[]] * count)


@row(
    "Gateway",
    "Items of that list",
    "gateway.upstream.catalog:_MAX_ITEMS",
    "The listing fails",
    says="with more than",
)
def items(count):
    return read_whole([{"name": "a"}] * (count - 1), [{"name": "b"}])


@row(
    "Gateway",
    "Undelivered notifications about one request",
    "gateway.upstream.pending_request:_QUEUED_NOTIFICATIONS",
    "Dropped",
)
async def about_a_request(count):
    pending = PendingRequest(1, None, None, None, None)
    for event in [*[NOTE] * count, RpcRequest(1, "ping", {})]:
        pending.put(event)
    return all([await pending.next(None) is NOTE for _ in range(count)])


@row(
    "Gateway",
    "Undelivered notifications about no request",
    "gateway.methods.notifications:_QUEUED",
    "Dropped",
)
async def about_nothing(count):
    notifications, supervisor = (
        Notifications(None, None),
        mock.Mock(),
    )
    with contextlib.closing(notifications):
        for _ in range(count):
            notifications.noticed(supervisor, NOTE)
        return notifications._queue.qsize() == count


@row(
    "Gateway",
    "Notifications that wait for a session's stream",
    "gateway.http.session:_WAITING_MESSAGES",
    "Dropped, also once they hold `message_bytes`",
)
async def for_a_session(count):
    session = HttpSession(
        "key", CALLER, {"protocolVersion": HANDSHAKE}, Limits().message_bytes, mock.Mock()
    )
    for _ in range(count):
        session.send(NOTE)
    return len(session._waiting) == count


def linked(receiver):
    """To a process that exits when its input ends."""
    command = [sys.executable, "-S", "-c", "input()"]
    limit = Limits().message_bytes
    return ProcessLink.start(receiver, name="one", command=command, env={}, cwd=None, limit=limit)


@row(
    "Gateway",
    "Bytes that a server has yet to read, in units of `message_bytes`",
    "gateway.upstream.process:_BACKLOG_MESSAGES",
    "Requests fail, and the rest is dropped",
)
async def backlog(count):
    receiver = mock.Mock()
    link = linked(receiver)
    with mock.patch.object(link, "_input", backlog=count * Limits().message_bytes):
        link.send(RpcRequest(1, "ping", {}))
    await link.close()
    return not receiver.failed.called


@row(
    "Gateway",
    "Bytes of a line on a server's stderr",
    "gateway.upstream.error_output:_LINE_BYTES",
    "Only its two ends are logged",
)
async def diagnostics(size):
    link = linked(mock.Mock())
    with mock.patch("mantlet.gateway.upstream.error_output.log") as log:
        link._errors._on_data(b"x" * size + b"\n")
    await link.close()
    return log.info.call_args.args[-1] == "x" * size


@row(
    "Gateway",
    "Lines in a burst on a server's stderr",
    "gateway.upstream.error_output:BURST_LINES",
    "50 a second are logged, and the rest are counted",
)
async def flood(count):
    with (
        mock.patch("mantlet.gateway.upstream.error_output.log") as log,
        mock.patch("mantlet.gateway.upstream.error_output.time", monotonic=lambda: 0),
    ):
        link = linked(mock.Mock())
        link._errors._on_data(b"x\n" * count)
        logged = log.info.call_count
    await link.close()
    return logged == count


@row(
    "Gateway",
    "Lines of a failed server's output that its client is shown",
    "scan.quoting:LINES",
    "Only the last ones, each cut at 240 characters",
)
def last_lines(count):
    return quoted(["~"] * count).count("~") == count
