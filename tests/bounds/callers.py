"""What one caller may do, and what it shows to be that caller."""

import contextlib
import json
from pathlib import Path

import aiohttp

from mantlet.admin import api_keys
from mantlet.config.auth import AuthSettings
from mantlet.config.oauth import OAuthSettings
from mantlet.config.settings import Settings
from mantlet.controls.approvals.ledger import CannotDecide
from mantlet.controls.flow import state, urls
from mantlet.controls.limits import LimitsStage, Usage
from mantlet.controls.policy import uris
from mantlet.identity import discovery
from mantlet.identity.jose import Signed
from mantlet.identity.keys import FileKeys
from mantlet.identity.token_endpoint import TokenEndpoint
from mantlet.mcp_calls import new_request
from mantlet.model import Answer, Caller, Refused
from tests.bounds.rows import Row, row
from tests.controls.approvals.test_ledger import held, opened
from tests.support.token_endpoint import token_endpoint
from tests.support.tokens import Issuer, b64
from tests.support.web import answer, sites

NOW = 1_800_000_000.0
_WHEN_SET = (
    "controls/limits/test_stage.py::test_a_caller_that_keeps_trying_gets_in_when_it_was_told"
)


def call_of(number):
    return new_request(
        Caller("user", "user"), "one", "tools/call", "echo", {"arguments": {"n": number}}
    )


def calling(numbers):
    limiter, usage = LimitsStage(Settings()), Usage()
    for call in map(call_of, numbers):
        limiter.count(usage, call, None, NOW)
        limiter.answered(usage, call, Answer({"content": []}, b"{}", "ok", frozenset()), NOW)
    return True


ROWS = [
    Row(
        "Caller",
        "Bytes of results, as JSON, in any 60 seconds",
        "config.limits:Limits().bytes_per_minute",
        "limit.bytes",
        key="limits.bytes_per_minute",
        tested_by=_WHEN_SET,
    ),
    Row(
        "Caller",
        "Calls of one tool in any 60 seconds",
        "config.limits:ToolLimits().calls_per_minute",
        "limit.tool_rate",
        key="tools.TOOL.limits.calls_per_minute",
        tested_by=_WHEN_SET,
    ),
    Row(
        "Caller",
        "Bytes of one tool's results in any 60 seconds",
        "config.limits:ToolLimits().bytes_per_minute",
        "limit.tool_bytes",
        key="tools.TOOL.limits.bytes_per_minute",
        tested_by=_WHEN_SET,
    ),
    Row(
        "Caller",
        "Calls of one tool under way",
        "config.limits:ToolLimits().concurrent_calls",
        "limit.tool_concurrency",
        key="tools.TOOL.limits.concurrent_calls",
        tested_by="controls/limits/test_gateways.py::test_a_tools_own_limits_leave_the_others_alone",
    ),
]


@row(
    "Caller",
    "Calls in any 60 seconds",
    "config.limits:Limits().calls_per_minute",
    "limit.rate",
    key="limits.calls_per_minute",
)
def rate(count):
    return calling(range(count))


@row(
    "Caller",
    "Calls under way in one process, or in all if the key is set",
    "config.limits:int(Limits().concurrent_calls)",
    "limit.concurrency",
    key="limits.concurrent_calls",
)
def concurrency(count):
    limiter = LimitsStage(Settings())
    return all(limiter.enter(call_of(n)) for n in range(count))


@row(
    "Caller",
    "The same call with the same result, in any 60 seconds",
    "config.limits:Limits().identical_calls",
    "limit.loop",
    key="limits.identical_calls",
)
def loop(count):
    return calling([0] * count)


@row(
    "Caller",
    "Different calls in a cycle that counts as a loop",
    "controls.limits.loops:LONGEST_CYCLE",
    "Only the rate bounds it",
)
def cycle(count):
    try:
        return not calling([*range(count)] * 31)
    except Refused as refused:
        return refused.rule == "limit.loop"


@row(
    "Caller",
    "Calls that wait for approval",
    "controls.approvals.ledger:MAX_PENDING",
    "limit.approvals",
)
async def pending(count):
    async with opened(Path("state").absolute()) as approvals:
        return all([await approvals.request(held(), str(n)) for n in range(count)])


@row(
    "Caller",
    "Characters of a comment on an approval",
    "controls.approvals.ledger:MAX_COMMENT",
    "Nothing is decided",
)
async def comment(size):
    async with opened(Path("state").absolute()) as approvals:
        id = (await approvals.request(held(), str(size))).id
        with contextlib.suppress(CannotDecide):
            await approvals.decide(id, True, by="ada", comment="x" * size)
        return (await approvals.find(id)).status == "approved"


@row(
    "Caller",
    "Destinations that are approved for a while",
    "controls.flow.state:MAX_APPROVED",
    "The first to expire needs approval again",
)
def destinations(count):
    flow = state.FlowState()
    for n in range(count):
        state.approve(flow, [f"{n}.example.com"], 60 + n, NOW)
    return state.is_approved(flow, "0.example.com", NOW)


_PAST = "engine/test_conversations.py::test_"
_TOO_MANY = _PAST + "conversations_past_the_limits_keep_labels_and_then_are_forgotten"
ROWS += [
    Row(
        "Caller",
        "Recent conversations",
        "controls.flow.conversations:MAX_RECENT",
        "The longest unused keeps only its labels",
        tested_by=_TOO_MANY,
    ),
    Row(
        "Caller",
        "Earlier conversations whose labels are kept",
        "controls.flow.conversations:MAX_EARLIER",
        "The longest unused starts clean if it is resumed",
        tested_by=_TOO_MANY,
    ),
    Row(
        "Caller",
        "MCP calls that hooks have announced",
        "controls.flow.announcements:MAX_ANNOUNCED",
        "The oldest counts for every live conversation",
        tested_by=_PAST + "a_call_whose_announcement_was_pushed_out_is_no_cleaner",
    ),
    Row(
        "Caller",
        "URLs that the model sends in one conversation",
        "controls.flow.urls:MAX_URLS",
        "A page's links no longer pass the flow rule",
        tested_by=_PAST + "a_flood_of_sent_urls_pushes_none_out",
    ),
]


@row(
    "Caller",
    "URLs from prompts and pages in one conversation",
    "controls.flow.urls:MAX_URLS",
    "The oldest no longer passes the flow rule",
)
def given_urls(count):
    known = urls.KnownUrls()
    known.add_given(map(str, range(count)))
    return "0" in known.given


@row(
    "Caller",
    "URLs in one prompt or page",
    "controls.flow.urls:MAX_IN_A_TEXT",
    "The others do not pass the flow rule",
)
def urls_in_a_text(count):
    return len(urls.urls_in([f"https://example.com/{n}" for n in range(count)])) == count


@row(
    "Identity",
    "Characters of a token or a DPoP proof",
    "identity.jose:MAX_LENGTH",
    "Not authenticated",
    says="is longer than",
)
def token(size):
    start = b64(b'{"alg":"ES256"}') + "." + b64(b'{"a":1}') + "."
    return Signed(start.ljust(size, "A"), ["ES256"]).claims


@row(
    "Identity",
    "Bytes of a document from the issuer",
    "identity.keys:MAX_BYTES",
    "It is not used",
    says="sent more than",
)
async def issuer_document(size):
    async with sites() as start, aiohttp.ClientSession() as session:
        site = await start()
        site.pages["/"] = answer(b" " * size)
        return len(await discovery._get(session, site.url)) == size


@row(
    "Identity",
    "Bytes of a file of keys",
    "identity.keys:MAX_BYTES",
    "It is not used",
    says="larger than",
)
def key_file(size):
    issuer = Issuer(".")
    issuer.file.write_text(json.dumps(issuer.jwks).ljust(size))
    return FileKeys(str(issuer.file)).current


@row(
    "Identity",
    "Keys in the issuer's set",
    "identity.keys:MAX_KEYS",
    "The set is not used",
    says="Remove the retired ones",
)
def keys(count):
    issuer = Issuer(".")
    issuer.file.write_text(json.dumps({"keys": issuer.jwks["keys"] * count}))
    return len(FileKeys(str(issuer.file)).current) == count


@row(
    "Identity",
    "Days that an API key lasts",
    "admin.api_keys:MAX_DAYS",
    "It is not created",
    says="a key lasts from",
)
def key_days(days):
    key = api_keys.draft(AuthSettings(api_keys=True), "nightly", [], [], days * 86400)
    return key.expires - key.created == days * 86400


@row(
    "Identity",
    "Bytes of a token endpoint's answer",
    "identity.token_endpoint:_ANSWER_BYTES",
    "The call fails",
    says="too long an answer",
)
async def token_answer(size):
    with token_endpoint() as endpoint:
        endpoint.answer = 200, b'{"access_token": "made-up"}'.rjust(size)
        client = {"client_id": "id", "client_secret": "none"}
        settings = OAuthSettings(grant="client_credentials", token_url=endpoint.url, **client)
        return await TokenEndpoint(settings, endpoint.url).ask(None)


@row(
    "Policy",
    "Characters of a URI whose name a rule reads",
    "controls.policy.uris:MAX_LENGTH",
    "Denied",
    says="is longer than",
)
def uri(size):
    return uris.readings("note://a/".ljust(size, "x"))


@row(
    "Policy",
    "Readings of that URI",
    "controls.policy.uris:MAX_READINGS",
    "Denied",
    says="too many ways",
)
def readings(count):
    return uris.readings("note://a/%" + "25" * (count - 2) + "41")


_STEPS = "identity/sign_in/test_steps.py::test_"
ROWS += [
    Row(
        "Identity",
        "Bytes of an answer in a sign-in",
        "identity.sign_in.web:_ANSWER_BYTES",
        "The sign-in fails",
        tested_by=_STEPS + "too_long_an_answer_is_not_read",
    ),
    Row(
        "Identity",
        "Sign-ins that one call offers",
        "gateway.methods.sign_in:_OFFERS",
        "The call fails, and says how to sign in",
        tested_by="identity/sign_in/test_commands.py::"
        "test_a_call_makes_two_offers_however_much_the_server_wants",
    ),
    Row(
        "Identity",
        "Calls of `mantlet_sign_in` in a minute, for one caller and server in one process",
        "gateway.methods.sign_in:CHECKS_A_MINUTE",
        "limit.sign_in",
        tested_by="identity/sign_in/test_commands.py::"
        "test_the_sign_in_tool_is_recorded_and_bounded",
    ),
]
