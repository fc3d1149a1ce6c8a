"""Knows a call again that a person has denied, whatever has become of the reasons to hold it."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from mantlet.model import Decision, Json, Refused

Digest = Callable[[object], str]

_OF_ONE_ROUND = ("_meta", "requestState", "inputResponses")


class Denial(Struct):
    """One denied call of one caller."""

    until: float
    calls: list[str]
    """Its `call_digests`. Earlier versions did not store them."""
    shown: str
    """Its `shown_digest`, for these `rules`."""
    rules: list[str]


def call_digests(call: Decision, digest: Digest) -> list[str]:
    """Of the call alone: as it was sent, and as it would be forwarded, with its real values."""
    return sorted({digest(_asked(call, one.params)) for one in (call.sent, call.request)})


def shown_digest(call: Decision, digest: Digest, rules: Iterable[str], *, continuing: bool) -> str:
    """Of all that the person was shown: the values, what they touch, and why it matters."""
    touched = [(it.kind, it.name, it.action) for it in call.resources]
    return digest([*_asked(call, call.request.params), touched, sorted(set(rules)), continuing])


def check(denials: Sequence[Denial], call: Decision, digest: Digest, now: float) -> None:
    """Refuse a call that is among the denials. Nothing is changed."""
    if not denials or not (live := [it for it in denials if it.until > now]):
        return
    own = set(call_digests(call, digest))
    for rules in {tuple(it.rules) for it in live if not it.calls}:
        own |= {shown_digest(call, digest, rules, continuing=it) for it in (False, True)}
    if any(it.shown in own or not own.isdisjoint(it.calls) for it in live):
        raise declined()


def declined() -> Refused:
    """What a denied call is told."""
    return Refused("policy.approval_denied", "a person has declined it. Do not repeat it.")


def _asked(call: Decision, params: Json) -> list[object]:
    lasting = {key: it for key, it in params.items() if it and key not in _OF_ONE_ROUND}
    return [call.request.server, call.request.method, call.request.name, lasting]
