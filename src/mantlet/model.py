"""The values that every layer shares.

A call's life is told by four of them. A front door makes a `Request`. The engine judges it, which
gives a `Decision`, and records that, which gives an `Admission`. Only with the admission can a
`Result` be released.
"""

import os
import time
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import Any, Literal

from msgspec import Struct, field

Json = dict[str, Any]
"""A JSON object. Fractions are `Decimal`, so that they pass through unrounded."""

Action = Literal["call", "read", "write", "connect", "run"]
Outcome = Literal["allow", "deny", "hold"]
Mode = Literal["enforce", "report"]

Kind = Literal[
    "tool",  # runs a tool
    "prompt",  # gets a prompt
    "resource",  # reads a resource
    "subscription",  # watches a resource
    "prompt_completion",  # asks for the values that a prompt's argument may take
    "resource_completion",  # the same, for a resource's URI
    "task_read",  # looks at a call that goes on in the background
    "task_input",  # answers that call's question
    "task_cancel",  # stops that call
    "listing",  # reads what a server offers; it is recorded only if it is refused
    "ping",
    "session",  # sets the connection up, and touches nothing
    "notice",  # is no request: a server speaks unasked
    "other",  # anything else; the policy takes it for a tool
]
"""What a request does. The engine goes by this, and not by a front door's own methods."""


def object_at(parent: Json, key: str) -> Json:
    """`parent[key]` if it is an object; a peer can put anything there."""
    value = parent.get(key)
    return value if type(value) is dict else {}


def objects_at(parent: Json, key: str) -> list[Json]:
    """The objects in the list `parent[key]`."""
    value = parent.get(key)
    return [item for item in value if type(item) is dict] if type(value) is list else []


class Token:
    """The verified token that a caller came with. Its text is for exchanging, and never printed."""

    __slots__ = ("act", "client_id", "expires", "recheck", "text")

    def __init__(
        self,
        text: str,
        expires: float,
        client_id: str = "",
        act: str = "",
        recheck: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self.text = text
        self.expires = expires
        self.client_id = client_id
        """The OAuth client that it was issued to, or an API key's id."""
        self.act = act
        """The subject that acts on the caller's behalf, from the `act` claim."""
        self.recheck = recheck
        """For one that can be revoked. It raises `Refused` once the token is no longer good."""


ClaimValue = str | int | bool | tuple[str, ...]


class Caller(Struct, frozen=True, cache_hash=True):
    """Who a call is judged as."""

    id: str
    """What state is keyed on: two calls with one id share tasks, limits and tokens."""
    subject: str
    """The policy's `User`: the token's subject, or the OS user."""
    client: str = ""
    """The name that the MCP client gave itself. Nothing vouches for it."""
    teams: frozenset[str] = frozenset()
    scopes: frozenset[str] = frozenset()
    token: Token | None = None
    client_version: str = ""
    """As unverified as `client`, and only for the record."""
    claims: tuple[tuple[str, ClaimValue], ...] = ()
    """The name and value of each claim that `auth.claims` declares and the token has."""
    source: str = ""
    """The address that its HTTP request came from. It is only for the record."""


class Resource(Struct, frozen=True, order=True):
    """One thing that a call touches, such as `Resource("file", "/srv/a.md", "read")`."""

    kind: str
    name: str
    action: Action


class Finding(Struct, frozen=True, omit_defaults=True):
    """What one check objected to."""

    rule: str
    """A stable id, such as `path.outside_root`."""
    message: str
    """For the model: what was wrong, and what would be accepted."""
    detail: str = ""
    """For the operator only."""


CALLER_ITSELF = ""
"""In place of a conversation, for the labels that a caller has outside any."""


class Request(Struct, frozen=True):
    """What a caller asks of one server."""

    caller: Caller
    server: str
    kind: Kind
    name: str
    """The tool or prompt as its server names it, a resource's URI, or empty."""
    params: Json
    """All that would be forwarded. A tool's or a prompt's arguments are under "arguments"."""
    definition: Json | None = None
    """The tool or prompt as its server lists it."""
    method: str = ""
    """The front door's own word for the request. It is recorded and tells calls apart, and it is
    the name that the policy judges if the kind is "other".
    """
    origin: "Admission | None" = None
    """For a request about a task, the call that started the task."""
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    started_ns: int = field(default_factory=time.monotonic_ns)
    conversation: str = ""
    """Whose labels and approved destinations count, in place of the caller's."""
    candidates: tuple[str, ...] = ()
    """Set by the engine where it cannot tell the conversation: all that could be meant."""
    plain_get: str = ""
    """The URL of a request that does nothing but GET it."""
    is_agent_tool: bool = False
    """It is for one of a coding agent's own tools, which the client runs as it was sent."""

    @property
    def conversations(self) -> tuple[str, ...]:
        """Those that it counts for. Without any, it counts for its caller."""
        return (self.conversation,) if self.conversation else self.candidates

    @property
    def arguments(self) -> Json:
        """The tool's or the prompt's arguments."""
        arguments: Json = self.params.get("arguments") or {}
        return arguments


def tool_of(request: Request) -> str:
    """`SERVER/NAME` for a tool, or for a prompt, which may do a tool's work.

    Any other request goes by its method, since its name may be a URI with a private value in it.
    """
    is_named = request.kind in ("tool", "prompt")
    return f"{request.server}/{request.name if is_named else request.method}"


def links_of(server: str) -> str:
    """How the URI of each file that a `code` server's runs have made begins. An id follows."""
    return f"mantlet-file://{server}"


Restored = Mapping[str, tuple[str, str]]
"""The real values that have taken the place of tokens, each with its kind and its token."""

NOTHING: Mapping[str, Any] = MappingProxyType({})


class Decision(Struct, frozen=True):
    """What the checks have found out about a request. It denies until the last one has run."""

    sent: Request
    """As the caller sent it."""
    request: Request
    """As it was judged, and would be forwarded: with real values in place of its tokens."""
    mode: Mode = "enforce"
    policy_version: str = ""
    origin: Mapping[str, Any] = NOTHING
    """The config that judges it, and what else `mantlet allow` needs to judge it again."""
    outcome: Outcome = "deny"
    cause: Finding | None = None
    """Why it is denied, or the first reason why it is held."""
    holds: tuple[Finding, ...] = ()
    """Every reason why it needs a person's approval."""
    approvers: tuple[str, ...] = ()
    """The teams from each of which someone other than the caller must approve it."""
    reported: tuple[Finding, ...] = ()
    """The objections that report mode has let pass."""

    caller_labels: frozenset[str] = frozenset()
    """The kinds of content that the caller, or the request's conversation, has read."""
    signals: frozenset[str] = frozenset()
    """The anomalies that the caller has shown of late."""
    tool_labels: frozenset[str] = frozenset()
    exposed: Mapping[str, Any] | None = NOTHING
    """The policy's `context.args`, with real values. `None` if a task could not keep them."""
    resources: tuple[Resource, ...] = ()
    records: Mapping[str, Json | None] = NOTHING
    """The attributes of each record among the resources; `None` if there is no such record."""
    destinations: tuple[str, ...] = ()
    """Where an outward call sends."""
    is_given_url: bool = False
    """It only GETs a URL that its conversation's user or a fetched page gave."""
    policy_rules: tuple[str, ...] = ()
    """The Cedar rules that permit it."""

    size: int = 0
    """The bytes of `sent`'s parameters as JSON. Work on large ones is kept off the event loop."""
    supplied: frozenset[str] = frozenset()
    """Fingerprints of the private values that the caller itself has sent."""
    free_of: frozenset[str] = frozenset()
    """The kinds of private value that `sent` is known not to hold."""
    restored: Restored = NOTHING


class Progress(Struct):
    """What has happened to a call since its admission. It goes into the record of the result."""

    supplied: frozenset[str]
    restored: Restored
    caller_labels: frozenset[str]
    """These three start as in the decision, and grow with the call's questions and answers."""
    is_open: bool = False
    """The audit log has the call as allowed, and does not yet say how it ended."""
    resources: list[Resource] = []
    """What it has touched beyond what its arguments showed, as by a redirect."""
    findings: list[Finding] = []
    notes: Json = {}
    labels: set[str] = set()
    """What its results carry beyond its tool's labels, such as those of a sandbox's session."""
    earlier_values: Mapping[str, str] = NOTHING
    """Each spelling of the private values that earlier calls left where it reads, with its kind."""


class Admission(Struct, frozen=True):
    """The engine's word that a request may be forwarded. Only the engine makes one."""

    request: Request
    """What to forward."""
    decision: Decision
    approval: str
    """The id of the approval that has let a held call pass, or empty."""
    progress: Progress


class Listing(Struct, frozen=True):
    """Where in a message a server lists what it offers."""

    kind: Literal["tool", "prompt", "resource", "template", "task", "instructions"]
    member: str
    """The key of the list, or of the instructions."""
    key: str = "name"
    """What names an item."""
    is_first: bool = True
    is_last: bool = True
    """Among the pages of the list."""


class Result(Struct, frozen=True):
    """What a server has said, with what the front door knows of its shape."""

    message: Json
    status: Literal["ok", "error", "input_required", "interim"] = "ok"
    """`interim` is whatever comes before or beside an answer: progress, logs, questions."""
    tool_output: str | None = ""
    """The member that holds a tool's output; empty for the message itself; `None` for nowhere."""
    listing: Listing | None = None
    changed_resource: str | None = None
    """The URI whose change it announces."""


class Answer(Struct, frozen=True):
    """What a caller is about to receive, once every check has passed."""

    message: Json
    data: bytes
    """`message`, serialized."""
    status: str
    labels: frozenset[str]
    """What the caller has read by receiving it."""


class Refused(Exception):
    """A check said no. `rule` is a stable id, and the message names the remedy."""

    def __init__(self, rule: str, message: str, detail: str = "") -> None:
        super().__init__(rule, message, detail)
        self.rule = rule
        self.message = message
        self.detail = detail

    def __str__(self) -> str:
        return self.message

    @property
    def finding(self) -> Finding:
        """The refusal as a value, to record."""
        return Finding(self.rule, self.message, self.detail)

    @property
    def outcome(self) -> Outcome:
        """`"hold"` if a person's approval would let the call pass, and otherwise `"deny"`."""
        return "hold" if isinstance(self, Held) else "deny"


class Held(Refused):
    """Refused until a person approves."""

    approvers: tuple[str, ...] = ()
    """The teams that the policy wants that person to be from."""


class SetupError(Exception):
    """A mistake that the operator can mend. The command prints the message and exits with 2."""
