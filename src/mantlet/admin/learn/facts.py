"""What the log shows of the arguments, claims and labels that a policy may read."""

import re
from decimal import Decimal

from mantlet.admin.learn.calls import Past, Shape
from mantlet.config import profiles
from mantlet.config.settings import PlainArgument, ServerSettings
from mantlet.controls.policy.exposed import ExposedArguments
from mantlet.dlp.tokens import PLACEHOLDER
from mantlet.model import Refused
from mantlet.protocol import strict

_STAND_IN = re.compile(rf'{PLACEHOLDER.pattern}|"\[\d+ characters\]"', PLACEHOLDER.flags)
_NUMERAL = re.compile(r"-?\d+\.\d+")


def logged_args(past: Past, server: ServerSettings, named: set[str]) -> bytes | None:
    """`context.args` as JSON. `None` if one was masked, left out or open to change by a guard.

    `named` are the arguments that any tool of the server exposes.
    """
    if not (named and past.shape.tool):
        return b"{}"
    try:
        arguments = strict.loads(past.arguments or b"{}")
        entries = profiles.arguments_of(server, past.shape.tool, named)
        types = profiles.exposed_by(entries)
        if type(arguments) is not dict:
            return None
        for name, kind in types.items():
            if kind == "decimal" and _NUMERAL.fullmatch(str(arguments.get(name))):
                arguments[name] = Decimal(arguments[name])  # the log keeps a fraction as text
            is_given = ExposedArguments({name: kind}, {}).read(arguments)
            if not (is_given and isinstance(entries[name], PlainArgument)):
                return None
        found = strict.dumps(ExposedArguments(types, {}).read(arguments))
    except Refused:
        return None
    return None if _STAND_IN.search(found.decode()) else found


def unknown_facts(call: Shape, args: bytes | None) -> set[str]:
    """Those of `conditions.FACTS` that the log does not show for this call."""
    claims = call.caller.claims
    is_known = {
        "args": args is not None,
        "claims": bool(claims) and not _STAND_IN.search(strict.dumps(claims).decode()),
        "tool_labels": False,
    }
    return {fact for fact, known in is_known.items() if not known}
