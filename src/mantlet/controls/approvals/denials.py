"""Knows a call again that a person has denied, whatever has become of the reasons to hold it."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct

from mantlet.model import Decision, Json, Refused

Digest = Callable[[object], str]

_OF_ONE_ROUND = ("_meta", "requestState", "inputResponses")
_LOOKUPS = 2000
"""How many of one call's strings are looked up on the disk."""
_PATH_LENGTH = 4096


class Denial(Struct):
    """One denied call of one caller."""

    until: float
    calls: list[str]
    """Its `call_digests`. Earlier versions did not store them."""
    shown: str
    """Its `shown_digest`, for these `rules`."""
    rules: list[str]


def call_digests(call: Decision, digest: Digest) -> list[str]:
    """Of the call alone: as it was sent, as it would be forwarded, and in its one spelling."""
    forms = call.sent.params, call.request.params, _Spelling(call).params()
    return sorted({digest(_asked(call, params)) for params in forms})


def shown_digest(
    call: Decision, params: Json, digest: Digest, rules: Iterable[str], *, continuing: bool
) -> str:
    """Of all that the person was shown: the values, what they touch, and why it matters."""
    touched = [(resource.kind, resource.name, resource.action) for resource in call.resources]
    return digest([*_asked(call, params), touched, sorted(set(rules)), continuing])


def check(denials: Sequence[Denial], call: Decision, digest: Digest, now: float) -> None:
    """Refuse a call that is among the denials. Nothing is changed."""
    if not denials or not (live := [denial for denial in denials if denial.until > now]):
        return
    own = set(call_digests(call, digest))
    for rules in {tuple(denial.rules) for denial in live if not denial.calls}:
        for params in (call.request.params, _Spelling(call).params()):
            own |= {shown_digest(call, params, digest, rules, continuing=c) for c in (False, True)}
    if any(denial.shown in own or not own.isdisjoint(denial.calls) for denial in live):
        raise declined()


def declined() -> Refused:
    """What a denied call is told."""
    return Refused("policy.approval_denied", "a person has declined it. Do not repeat it.")


def _asked(call: Decision, params: Json) -> list[object]:
    lasting = {key: value for key, value in params.items() if value and key not in _OF_ONE_ROUND}
    return [call.request.server, call.request.method, call.request.name, lasting]


class _Spelling:
    """Writes a call in one way: without nulls, and with one name for each thing that it touches.

    A value changes only if it leads to a file, host or record that a guard has found in the call.
    """

    def __init__(self, call: Decision) -> None:
        self._params = call.request.params
        self._files, self._hosts, records = (
            {resource.name for resource in call.resources if resource.kind == kind}
            for kind in ("file", "host", "record")
        )
        self._record_ids = {name.partition("/")[2] for name in records}
        # On Windows, merely looking at a path on another drive may connect to another machine.
        self._drives = {os.path.splitdrive(file)[0] for file in self._files}
        self._lookups = 0

    def params(self) -> Json:
        return {**self._params, "arguments": self._value(self._params.get("arguments"), [])}

    def _value(self, value: Any, folders: list[str]) -> Any:
        if type(value) is dict:
            # A working folder is forwarded by its real path, beside the paths that start in it.
            folders = [text for text in value.values() if type(text) is str and text in self._files]
            members = ((key, member) for key, member in sorted(value.items()) if member is not None)
            return {key: self._value(member, folders) for key, member in members}
        if type(value) is list:
            return [self._value(item, folders) for item in value]
        if type(value) is int and str(value) in self._record_ids:
            return str(value)
        if type(value) is not str or not value or value in self._files:
            return value
        return self._file(value, folders) or self._url(value) or value

    def _file(self, text: str, folders: list[str]) -> str | None:
        for folder in [""] if os.path.isabs(text) else folders:
            if self._lookups >= _LOOKUPS or len(text) > _PATH_LENGTH:
                break
            if os.path.splitdrive(path := os.path.join(folder, text))[0] in self._drives:
                self._lookups += 1
                with contextlib.suppress(OSError, ValueError):
                    if (real := os.path.realpath(path)) in self._files:
                        return real
        return None

    def _url(self, text: str) -> str | None:
        if not (self._hosts and text.startswith(("http://", "https://"))):
            return None
        from yarl import URL

        with contextlib.suppress(ValueError):
            url = URL(text)
            if self._hosts & {url.raw_host, f"[{url.raw_host}]"}:
                return f"{url.origin()}{url.raw_path_qs}#{url.raw_fragment}".removesuffix("#")
        return None
