"""Puts real values back in place of tokens, where they may go. Report mode relaxes none of it."""

import contextlib
from typing import Any

from mantlet.dlp import tokens
from mantlet.dlp.redaction import placeholders, restored
from mantlet.dlp.vault import Vault
from mantlet.engine.judge import Judge
from mantlet.model import Call, Finding, Json, Refused, object_at
from mantlet.protocol import strict


async def restore(judge: Judge, vault: Vault, call: Call, message: Json) -> Json:
    """Return `message` with its tokens restored. Adds a hold if that needs a person's approval."""
    if not (found := placeholders(message)):
        return message
    entries = await vault.resolve(call.caller.id, set(found))
    if any(placeholder not in entries for placeholder in found):
        # Unknown, expired and another's must look alike.
        raise Refused(
            "dlp.unknown_token",
            "it holds a <REDACTED_...> placeholder that cannot be restored. Read the data again "
            "for a fresh token, and copy that exactly. A masked value can never be sent.",
        )

    server, tool = judge.servers[call.server], call.origin or call
    outward = "outward" in server.labels(tool)
    declared = server.restorable(call) if message is call.sent else {}
    sent_on = set()
    for place, part in _parts(message, declared):
        for token in placeholders({"arguments": part}):
            kind = entries[token].value.kind
            if kind == tokens.LOOK_ALIKE or (call.server in entries[token].servers and not outward):
                continue
            if kind not in declared.get(place, ()):
                raise Refused(
                    "dlp.not_restorable",
                    f"it holds a token ({kind}) that may only go back to where it came from. Leave "
                    "it out, or have the operator declare this argument with `restore`.",
                )
            sent_on.add(f"{kind} in {place}")
    if sent_on:
        reason = f"it would pass on private data ({', '.join(sorted(sent_on))})."
        call.holds.append(Finding("dlp.needs_approval", reason))
    call.restored |= {
        entry.value.text: (entry.value.kind, token) for token, entry in entries.items()
    }
    real = restored(message, lambda token: entries[token].value)
    for name, sent in object_at(message, "arguments").items():
        if type(sent) is str and sent in entries:
            real["arguments"][name] = _fitted(real["arguments"][name], call, name, name in declared)
    return real


def _fitted(value: Any, call: Call, name: str, is_passed_on: bool) -> Any:
    """A value that is a whole argument takes that argument's form, not the one it was found in."""
    properties = object_at(object_at(call.definition or {}, "inputSchema"), "properties")
    if type(value) is not str:
        return str(value) if object_at(properties, name).get("type") == "string" else value
    if is_passed_on and "\\" in value:  # it stood in JSON text
        with contextlib.suppress(Refused):
            escaped, value = value, strict.loads(f'"{value}"'.encode())
            call.restored[value] = call.restored[escaped]
    return value


def _parts(message: Json, declared: dict[str, tuple[str, ...]]) -> list[tuple[str, Any]]:
    """All of the message, cut so that each declared argument is a part under its own name."""
    parts: list[tuple[str, Any]] = [("", {k: v for k, v in message.items() if k != "arguments"})]

    def cut(value: Any, place: str) -> None:
        if place in declared or type(value) not in (dict, list):
            parts.append((place, value))
        elif type(value) is list:
            for item in value:
                cut(item, place)
        else:
            parts.append(("", list(value)))
            for key, member in value.items():
                cut(member, f"{place}.{key}" if place else key)

    cut(message.get("arguments"), "")
    return parts
