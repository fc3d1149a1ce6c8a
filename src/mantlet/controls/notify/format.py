"""What a notification says. It leaves the gateway, so it has names and ids, and no argument."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

from mantlet.config.console import ConsoleSettings, hold_page, tool_page
from mantlet.controls.approvals.headline import why
from mantlet.controls.pins import PinEntry
from mantlet.model import Decision, Json, Request, tool_of
from mantlet.system.text import counted, printable, utc_time

_NAME_LENGTH = 100
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_./-]")
_WITHHELD = {"changed": "has changed", "new": "is new", "flagged": "was flagged by the scanner"}


class Notice(NamedTuple):
    """A notification for the desktop, in plain text."""

    title: str
    body: str
    page: str
    """Of the console."""


def hold_event(
    call: Decision, hold: str, now: float, expires: float, console: ConsoleSettings | None
) -> Json:
    """A webhook's body. Slack shows its `text`, and ignores the rest."""
    caller, tool = call.request.caller, _tool(call.request)
    rules = list(dict.fromkeys(reason.rule for reason in call.holds))
    link = console.link(hold_page(hold)) if console else None
    review = f"<{_escaped(link)}|Review it>" if link else "Review it in `mantlet console`"
    teams = " and ".join(map(_code, call.approvers))
    needs = f" It needs approval from {teams}." if teams else ""
    return {
        "type": "approval.requested",
        "timestamp": utc_time(now),
        "text": (
            f"Mantlet is holding a call by {_code(caller.subject)} to {_code(tool)}, because "
            f"{_escaped(' and '.join(why(rules)))}.{needs} {review}. Its id is `{hold}`."
        ),
        "id": hold,
        "url": link,
        "caller": caller.subject,
        "server": call.request.server,
        "tool": tool,
        "rules": rules,
        "approvers": call.approvers,
        "expires": utc_time(expires),
    }


def hold_notice(request: Request, hold: str, rules: Sequence[str]) -> Notice:
    """For a call that waits for a person."""
    body = f"{_tool(request)} needs your approval ({hold}), because {' and '.join(why(rules))}."
    return Notice("Mantlet is holding a call", body, hold_page(hold))


def withheld_notice(entries: Sequence[PinEntry]) -> Notice:
    """For definitions of one kind and one server. It repeats no description."""
    first = entries[0]
    if first.kind == "command":
        body = f"{_name(first.server)} has a new version or command."
    elif first.kind == "instructions":
        body = f"The instructions of {_name(first.server)} need your review."
    else:
        others = counted(len(entries) - 1, f"other {first.kind}")
        also = f" It is withheld with {others}." if len(entries) > 1 else ""
        body = f"{_name(f'{first.server}/{first.name}')} {_WITHHELD[first.status]}.{also}"
    page = tool_page(first.server, first.name[:_NAME_LENGTH])
    what = {"command": "a server", "instructions": "instructions"}.get(
        first.kind, f"a {first.kind}"
    )
    return Notice(f"Mantlet is withholding {what}", body, page)


def _tool(request: Request) -> str:
    """A name that its server does not list is the model's own text, like an argument."""
    is_listed = request.definition is not None or request.is_agent_tool
    return _name(tool_of(request) if is_listed else f"{request.server}/{request.kind}")


def _name(name: str) -> str:
    """A server can give a tool any name, such as a sentence that tells the reader what to run."""
    return _NOT_IN_A_NAME.sub("?", name[:_NAME_LENGTH])


def _code(text: str) -> str:
    """Slack makes no link and no mention of what stands between backticks."""
    return "`" + _escaped(printable(text[:_NAME_LENGTH])).replace("`", "'") + "`"


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)  # &, < and >, which are all that Slack asks for
