"""Runs one guard as the engine does."""

from mantlet.guards.contract import ServerScope
from mantlet.guards.fitting import fit
from mantlet.guards.totals import gathering_writes
from mantlet.model import Refused


def verdict(settings, value, beside=None, tool="tool", **scope):
    """ "pass", "hold RULE" or "deny RULE". What is not denied must go on as it was written."""
    (fitted,) = fit({"value": settings}, ServerScope(**scope))
    try:
        with gathering_writes() as writes:
            forwarded, touched = fitted.check(value, beside or {})
    except Refused as refused:
        return f"{refused.outcome} {refused.rule}"
    assert forwarded == value
    held = fitted.hold and fitted.hold(tool, touched, writes)
    return f"hold {held.rule}" if held else "pass"
