"""The policy's part in a call and in a list. Without a policy, everything is permitted."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec.structs import replace

from mantlet.config import Config
from mantlet.controls.policy.coverage import Coverage
from mantlet.model import (
    NOTHING,
    Admission,
    Decision,
    Held,
    Json,
    Listing,
    Refused,
    Request,
    Resource,
    links_of,
    objects_at,
    tool_of,
)

if TYPE_CHECKING:
    from mantlet.controls.policy.authorizer import Policy

OfferKind = Literal["tool", "prompt", "resource"]

# By the kind of a request or of a listing. The other kinds need no permit of their own: lists are
# filtered item by item, and a task was judged as the call that started it.
_ABOUT: dict[str, OfferKind] = {
    "tool": "tool",
    "prompt": "prompt",
    "prompt_completion": "prompt",
    "resource": "resource",
    "resource_completion": "resource",
    "subscription": "resource",
    "template": "resource",
}


def offered(server: str, kind: OfferKind, name: str) -> Resource:
    """A tool, prompt or resource, as the policy is asked about it."""
    if kind == "resource" and name.rpartition("/")[0] == links_of(server):
        name = links_of(server)  # the rest is random, so no rule could name it
    return Resource(kind, f"{server}/{name}", "call" if kind == "tool" else "read")


def subject_of(request: Request) -> Resource | None:
    """The tool, prompt or resource that a request is about. An unknown one counts as a tool."""
    if kind := _ABOUT.get(request.kind):
        return offered(request.server, kind, request.name)
    return offered(request.server, "tool", request.method) if request.kind == "other" else None


FEW_RESOURCES = 32
"""The policy judges more than these in a thread, so that other calls go on meanwhile."""


class CallFacts(NamedTuple):
    """What the context says of the call in which a resource is touched."""

    tool: str = ""
    tool_labels: frozenset[str] = frozenset()
    args: Mapping[str, Any] | None = NOTHING

    @classmethod
    def of(cls, found: Decision) -> "CallFacts":
        """A request about a task has those of the call that started it."""
        if origin := found.request.origin:
            found = origin.decision
        return cls(tool_of(found.request), found.tool_labels, found.exposed)


NO_CALL = CallFacts()


class PolicyStage:
    """Asks the policy that is in force: the config's, unless another is `given`."""

    def __init__(self, config: Config, given: "Policy | None" = None) -> None:
        settings = config.settings
        self.coverage = Coverage(config)
        self.current = given
        """Replaced when its file changes."""
        if given is None and settings.policy is not None:
            from mantlet.controls.policy import authorizer  # loading Cedar takes time

            self.current = authorizer.Policy.load(
                settings.policy, settings.records, config.declared
            )

    @property
    def version(self) -> str:
        """Of the policy in force, or empty."""
        return "" if self.current is None else self.current.version

    def check(
        self, found: Decision, only_lists: Callable[[Request], bool]
    ) -> tuple[str, tuple[str, ...], tuple[Refused, ...]]:
        """The policy's version, the rules that permit the call, and its objections."""
        if (policy := self.current) is None:
            return "", (), ()
        subject = subject_of(found.request)
        touched = (subject, *found.resources) if subject else found.resources
        shallow = bool(found.resources) and only_lists(found.request)
        objections: tuple[Refused, ...] = ()
        try:
            try:
                return policy.version, policy.authorize(found, touched, shallow=shallow), ()
            except Held as held:
                objections = (held,)
                if found.mode == "report":
                    return policy.version, (), objections
            rules = policy.authorize(found, touched, approved=True, shallow=shallow)
        except Refused as refused:
            return policy.version, (), (*objections, refused)
        return policy.version, rules, objections

    def objection_to(
        self,
        call: Admission,
        touched: Sequence[Resource],
        records: Mapping[str, Json | None] | None = None,
    ) -> Refused | None:
        """Why the caller may not touch these without an approval, whichever tool it uses."""
        found = call.decision
        if gained := call.progress.caller_labels - found.caller_labels:
            found = replace(found, caller_labels=found.caller_labels | gained)
        try:
            if self.current is not None:
                self.current.authorize(found, touched, records=records)
        except Refused as refused:
            return refused
        return None

    def check_visible(self, found: Decision) -> None:
        """What a caller can never use is refused before its schema can describe it."""
        request = found.request
        is_named = request.kind in ("tool", "prompt")
        if self.current and is_named and self._hides(found, request.kind, request.name):
            subject = offered(request.server, _ABOUT[request.kind], request.name)
            self.current.authorize(found, [subject])

    def check_may_hear(self, found: Decision, uri: str) -> None:
        """A server may report a change to a part of what was subscribed to, and name that part."""
        if self._hides(found, "resource", uri):
            raise Refused("policy.not_permitted", "the caller may not know of this resource.")

    def listed(self, found: Decision, page: Json, listing: Listing) -> Json:
        """A list without what the caller can never use."""
        if listing.kind not in _ABOUT:
            return page
        items = objects_at(page, listing.member)
        if self.current and listing.kind in ("tool", "prompt"):
            names, is_last = (str(item.get(listing.key)) for item in items), listing.is_last
            self.coverage.note_listed(
                self.current, found.request.server, listing.kind, names, is_last=is_last
            )
        shown = [
            item for item in items if not self._hides(found, listing.kind, item.get(listing.key))
        ]
        return {**page, listing.member: shown}

    def _hides(self, found: Decision, kind: str, name: object) -> bool:
        if self.current is None or found.mode == "report":
            return False
        return not self.current.could_see(
            found.request.caller, found.request.server, _ABOUT[kind], str(name)
        )
