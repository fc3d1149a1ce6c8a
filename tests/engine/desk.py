"""An engine in this process, with the controls that a person has over it."""

import contextlib

from mantlet.admin.callers import Callers
from mantlet.audit import AuditLog
from mantlet.config import load
from mantlet.controls.approvals.stage import Verdict
from mantlet.engine import open_engine
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, Refused, Result
from tests.support.configs import scripted, write_config

HELD, DENIED = "flow.needs_approval", "policy.approval_denied"
CALLER = Caller("local:ada:editor", "ada", "editor")
LABELS = {"page": ["untrusted"], "notes": ["private"], "send": ["outward"]}


class Desk:
    def __init__(self, engine, store, callers):
        self.engine, self.store, self.callers = engine, store, callers
        self.approvals = engine._approvals

    async def call(self, tool, verdict=None, **arguments):
        """The rule that stops it, or "ok"."""
        listed = {"name": tool, "inputSchema": {"type": "object", "properties": {"to": {}}}}
        params = {"name": tool, "arguments": arguments}
        call = new_request(CALLER, "s", "tools/call", tool, params, listed)
        try:
            admission = await self.engine.admit(call, verdict and Verdict(*verdict))
            await self.engine.release(admission, Result({"content": []}))
        except Refused as refused:
            self.last = refused
            return refused.rule
        return "ok"

    async def read_both(self):
        assert [await self.call("page"), await self.call("notes")] == ["ok", "ok"]

    async def send(self, text="", to="a@other.test", verdict=None):
        return await self.call("send", verdict, to=to, text=text)

    async def held(self, text="", **more):
        assert await self.send(text, **more) == HELD
        return await self.approvals.ledger.find(self.last.approval.id)

    async def decide(self, text, approve):
        await self.approvals.ledger.decide((await self.held(text)).id, approve, by="ada")

    async def allow_destination(self):
        await self.approvals.approve_for(await self.held("another"), 1800, by="ada")

    async def sql(self, statement, *params):
        return await self.store.write(lambda tx: tx.execute(statement, params))


@contextlib.asynccontextmanager
async def desk_in(folder, state="state", guards=None, **settings):
    """`guards` are on the arguments of `send`, with the folder `p` as the root."""
    server = scripted("handshake", tools={k: {"labels": v} for k, v in LABELS.items()})
    if guards:
        server["tools"]["send"]["args"], server["roots"] = guards, ["p"]
    config = load(write_config(folder, {"s": server}, state=state, **settings))
    async with open_engine(config) as (engine, store):
        yield Desk(engine, store, Callers(store, await AuditLog.open(store), config.settings))
