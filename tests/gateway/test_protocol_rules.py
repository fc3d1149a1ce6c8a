"""Rules of the specification that the conformance suite does not try.

What surrounds each rule is mocked, since a real peer cannot be made to hit these moments.
"""

import asyncio
import contextlib
from unittest.mock import MagicMock, Mock

import pytest

from mantlet.gateway.client import McpSession, RequestsInFlight
from mantlet.gateway.http.capacity import SubjectQuota
from mantlet.gateway.http.mailbox import Mailbox
from mantlet.gateway.http.sessions import Sessions
from mantlet.gateway.methods.notifications import Notifications, Subscriber
from mantlet.gateway.upstream.connection import ServerConnection
from mantlet.model import Caller
from mantlet.protocol import headers, revisions, translate
from mantlet.protocol.jsonrpc import Notification
from mantlet.store import open_store

CALLER = Caller("id", "sales-user")


class Recorded:
    """Stands in for a connection's link and for its keeper."""

    def __init__(self):
        self.sent, self.notices = [], []
        self.noticed = self.notices.append

    def send(self, message, call=None):
        self.sent.append(message.method)

    def cancel(self, request, notice):
        self.sent.append(notice and notice.method)


def connected():
    ends = Recorded()
    return ServerConnection("one", lambda _: ends, ends, private=True), ends


async def test_initialize_is_never_cancelled():
    connection, ends = connected()
    for method in ("initialize", "tools/list"):
        connection.finish(connection.start(method, {}))
    assert ends.sent == ["initialize", None, "tools/list", "notifications/cancelled"]


async def test_progress_ends_with_its_request_unless_that_became_a_task():
    connection, ends = connected()
    connection.finish(connection.start("tools/call", {"_meta": {"progressToken": 1}}))
    late = {"progressToken": 1, "progress": 1}
    of_task = {**late, "_meta": {revisions.RELATED_TASK: {"taskId": "t"}}}
    for params in (late, of_task):
        connection.received(Notification("notifications/progress", params))
    assert [notice.params for notice in ends.notices] == [of_task]


async def test_a_question_that_was_never_sent_is_not_cancelled():
    sent = []
    asking = asyncio.create_task(McpSession("key", CALLER, {}, sent.append).ask("roots/list", {}))
    await asyncio.sleep(0)
    asking.cancel()
    await asyncio.wait([asking])
    assert sent == []


async def test_a_client_that_has_left_is_asked_nothing():
    sent = []
    session = McpSession("key", CALLER, {}, sent.append)
    session.close()
    async with asyncio.timeout(5):
        assert (await session.ask("roots/list", {})).error["message"] == "The client has left."
    assert sent == []


@pytest.mark.parametrize(("declared", "takes_tools"), [({}, False), ({"tools": {}}, True)])
def test_sampling_with_tools_needs_its_own_capability(declared, takes_tools):
    session = McpSession("key", CALLER, {"capabilities": {"sampling": declared}}, print)
    assert session.can_answer("sampling/createMessage", {})
    assert session.can_answer("sampling/createMessage", {"tools": [{}]}) == takes_tools


async def test_true_is_not_the_id_1():
    running, task = RequestsInFlight(), asyncio.create_task(asyncio.Event().wait())
    running.add(1, task)
    running.cancel_one({"requestId": True})
    assert not task.cancelling()
    running.cancel_one({"requestId": 1})
    assert task.cancelling()


@pytest.mark.parametrize("ttl", [-1, "5", None, True])
def test_a_time_to_live_is_a_number_and_not_negative(ttl):
    result = translate.result_for(revisions.STATELESS, "tools/list", {"ttlMs": ttl})
    assert (type(result["ttlMs"]), result["ttlMs"]) == (int, 0)


async def test_a_session_gives_back_the_quota_that_it_took(tmp_path):
    quota = SubjectQuota("limit.sessions", "sessions", total=2, shares=2)
    with contextlib.closing(open_store(str(tmp_path))) as store:
        mailbox = Mailbox(store)
        sessions = Sessions(Mock(store=store), mailbox, 1000, quota)
        opened = await sessions.open(CALLER, {})
        opened.session.caller = Caller(CALLER.id, "renamed")
        sessions.close_all()
        await mailbox.close()
    assert quota.has_room(CALLER.subject)


async def test_news_that_was_being_checked_does_not_follow_a_cancellation():
    async def release(admission, result):
        notifications.remove(gone)
        return result.message

    supervisor = Mock(server=Mock(engine=MagicMock(release=release)))
    notifications, heard = Notifications(Mock(), lambda *_: True), asyncio.Queue()
    gone, kept = (Subscriber(Mock(), lambda _, n=n: heard.put_nowait(n), {"tools"}) for n in "ab")
    notifications.add(gone)
    notifications.add(kept)
    notifications.noticed(supervisor, Notification("notifications/tools/list_changed", {}))
    assert (await heard.get(), heard.empty()) == ("b", True)
    notifications.close()


@pytest.mark.parametrize(("kinds", "valid"), [(["string", "null"], True), (["number"], False)])
def test_a_list_of_types_does_not_hide_one_that_cannot_be_a_header(kinds, valid):
    schema = {"properties": {"a": {"type": kinds, "x-mcp-header": "A"}}}
    assert headers.are_well_declared({"inputSchema": schema}) == valid
