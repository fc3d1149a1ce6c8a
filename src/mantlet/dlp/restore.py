"""Puts real values back in place of tokens, where they may go. Report mode relaxes none of it."""

import contextlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from mantlet.dlp import tokens
from mantlet.dlp.redaction import placeholders, restored
from mantlet.dlp.vault import Vault, VaultEntry
from mantlet.dlp.walk import has_few_values
from mantlet.model import Decision, Finding, Json, Refused, Restored, object_at
from mantlet.protocol import strict
from mantlet.system.threads import off_loop_if

_FEW_VALUES, _INLINE_BYTES = 256, 16 * 1024

Places = Mapping[str, tuple[str, ...]]
"""The kinds of token that may be passed on in each argument, once a person approves."""
ANY_ARGUMENT = "*"
"""In `Places`, the kinds that every argument of a tool that is not outward may be given."""


async def restore_tokens(
    vault: Vault, found: Decision, message: Json, declared: Places
) -> tuple[Json, Restored, tuple[Finding, ...]]:
    """`message` with its tokens restored, the values, and a hold if any would be passed on."""
    is_large = not has_few_values(message, _FEW_VALUES) or found.size > _INLINE_BYTES
    if not (wanted := await off_loop_if(is_large, lambda: set(placeholders(message)))):
        return message, {}, ()
    entries = await vault.resolve(found.request.caller.id, wanted)
    if len(entries) < len(wanted):
        # Unknown, expired and another's must look alike.
        raise Refused(
            "dlp.unknown_token",
            "it holds a <REDACTED_...> placeholder that cannot be restored. Read the data again "
            "for a fresh token, and copy that exactly. A masked value can never be sent.",
        )
    return await off_loop_if(is_large, partial(_put_back, entries, found, message, declared))


def _put_back(
    entries: Mapping[str, VaultEntry], found: Decision, message: Json, declared: Places
) -> tuple[Json, Restored, tuple[Finding, ...]]:
    request = found.request
    outward = "outward" in (request.origin.decision if request.origin else found).tool_labels
    anywhere = () if outward else declared.get(ANY_ARGUMENT, ())
    sent_on = set()
    for place, part in _parts(message, declared):
        for token in placeholders({"arguments": part}):
            kind = entries[token].value.kind
            if kind == tokens.LOOK_ALIKE or (
                request.server in entries[token].servers and not outward
            ):
                continue
            if kind not in declared.get(place, ()) and not (place and kind in anywhere):
                raise Refused(
                    "dlp.not_restorable",
                    f"it holds a token ({kind}) that may only go back to where it came from. Leave "
                    "it out, or have the operator declare this argument with `restore`.",
                )
            sent_on.add(f"{kind} in {place}")

    values = {entry.value.text: (entry.value.kind, token) for token, entry in entries.items()}
    real = restored(message, lambda token: entries[token].value)
    properties = object_at(object_at(request.definition or {}, "inputSchema"), "properties")
    for name, sent in object_at(message, "arguments").items():
        if type(sent) is str and sent in entries:
            value = real["arguments"][name]
            real["arguments"][name] = fitted = _fitted(
                value, object_at(properties, name), name in declared
            )
            if type(value) is str:
                values[fitted] = values[value]
    reason = f"it would pass on private data ({', '.join(sorted(sent_on))})."
    return real, values, (Finding("dlp.needs_approval", reason),) if sent_on else ()


def _fitted(value: Any, schema: Json, is_passed_on: bool) -> Any:
    """A value that is a whole argument takes that argument's form, not the one it was found in."""
    if type(value) is not str:
        return str(value) if schema.get("type") == "string" else value
    if is_passed_on and "\\" in value:  # it stood in JSON text
        with contextlib.suppress(Refused):
            return strict.loads(f'"{value}"'.encode())
    return value


def _parts(message: Json, declared: Places) -> list[tuple[str, Any]]:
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
