"""The words that every other layer shares: who calls, what a call touches, and why not."""

import os
import time
from typing import Any, Literal

from msgspec import Struct, field

Json = dict[str, Any]
"""A JSON object. Fractions are `Decimal`, so that they pass through unrounded."""

Action = Literal["call", "read", "write", "connect", "run"]
Outcome = Literal["allow", "deny", "hold"]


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

    __slots__ = ("act", "client_id", "expires", "text")

    def __init__(self, text: str, expires: float, client_id: str = "", act: str = "") -> None:
        self.text = text
        self.expires = expires
        self.client_id = client_id
        """The OAuth client that it was issued to."""
        self.act = act
        """The subject that acts on the caller's behalf, from the `act` claim."""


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


class Call(Struct):
    """One request on its way to one server. The pipeline fills in the fields after `origin`."""

    caller: Caller
    server: str
    method: str
    name: str
    """The tool or prompt as its server names it, a resource's URI, or empty."""
    params: Json
    """What is forwarded. A guard that normalises an argument writes it back here."""
    definition: Json | None = None
    """The tool or prompt as its server lists it."""
    origin: "Call | None" = None
    """For a request about a task, the call that started the task."""
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    started_ns: int = field(default_factory=time.monotonic_ns)
    resources: list[Resource] = []
    attributes: dict[str, Json | None] = {}
    """Of each record among the resources, by its name; `None` if there is no such record."""
    findings: list[Finding] = []
    """Objections that did not stop the call, as in report mode."""
    permits: list[str] = []
    """The policy rules that allowed it."""
    sent: Json = {}
    """`params` as the client sent them."""
    supplied: set[str] = set()
    """Fingerprints of the private values that the caller itself has sent with it."""
    free_of: frozenset[str] = frozenset()
    """The kinds of private value that `sent` is known not to hold."""
    restored: dict[str, tuple[str, str]] = {}
    """The real values that have taken the place of its tokens, each with its kind and token."""
    carries: frozenset[str] = frozenset()
    """Its tool's labels."""
    destinations: list[str] = []
    """Where an outward call sends."""
    labels: frozenset[str] = frozenset()
    """Its caller's labels: the kinds of content that it has read."""
    signals: frozenset[str] = frozenset()
    """The anomalies that its caller has shown of late."""
    holds: list[Finding] = []
    """Why it needs a person's approval."""
    verdict: tuple[str, bool] | None = None
    """An approval's id, and the answer to it that the client has brought along."""
    approval: str = ""
    """The id of the approval that lets it pass."""
    notes: Json = {}
    """What one of our own servers adds to the record of the result."""
    policy: str = ""
    """The version of the policy that judged it."""
    recorded: tuple[int, int] = (0, 0)
    """How many of its resources and findings the record of intent holds."""
    is_open: bool = False
    """The audit log has it as allowed, and does not yet say how it ended."""

    @property
    def arguments(self) -> Json:
        arguments: Json = self.params.get("arguments") or {}
        return arguments

    def start_again(self) -> None:
        """Forget what the pipeline has found, so that it judges the call afresh."""
        self.params = self.sent
        self.resources, self.findings, self.permits, self.holds = [], [], [], []
        self.attributes, self.restored = {}, {}


class Answer(Struct, frozen=True):
    """What a client is about to receive for a call."""

    message: Json
    data: bytes
    """`message`, serialized."""
    is_error: bool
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
        return Finding(self.rule, self.message, self.detail)


class Held(Refused):
    """Refused until a person approves."""


class SetupError(Exception):
    """A mistake that the operator can mend. The command prints the message and exits with 2."""
