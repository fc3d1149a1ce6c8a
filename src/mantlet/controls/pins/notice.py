"""Tells the model that tools are withheld or gone, in the one place where it would miss them."""

from mantlet.controls.pins import rows
from mantlet.controls.pins.rows import PinGroup
from mantlet.model import Json
from mantlet.store import Transaction
from mantlet.system.text import counted

TOOL = "mantlet_notice"
OVER = "nothing waits for review any more, so this notice is gone. List the tools again"
_TO_REVIEW = "The user can review that by running"


def text(tx: Transaction, tools: PinGroup, command: str) -> str:
    """Empty if nothing waits. It repeats nothing that the server wrote, not even a name."""
    offers = [row.offered for row in rows.read(tx, tools).values() if row.offered is not None]
    gone = offers.count(rows.GONE)
    if any(row.offered for row in rows.read(tx, tools._replace(kind="command")).values()):
        facts = ["has a new version or command, so all of its tools are withheld"]
    else:
        facts = [f"no longer offers {counted(gone, 'tool')}"] if gone else []
        if withheld := len(offers) - gone:
            facts.append(f"has {counted(withheld, 'tool')} withheld as new, changed or flagged")
    if not facts:
        return ""
    return (
        f"The server {tools.server} {' and '.join(facts)}. {_TO_REVIEW} `{command}` in a terminal "
        "of their own."
    )


def tool(notice: str, advice: str = "") -> Json:
    """A client shows a tool's description to the model, and often its title to the person."""
    if advice:
        notice = notice.partition(_TO_REVIEW)[0] + advice
    return {
        "name": TOOL,
        "title": "Some tools are withheld or gone" + ("" if advice else ": run `mantlet pins`"),
        "description": f"A notice from Mantlet, and no tool to call. {notice} Tell the user so.",
        "inputSchema": {"type": "object", "properties": {}},
    }
