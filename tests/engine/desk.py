"""An engine in this process, with the controls that a person has over it."""

import contextlib

from mantlet.admin.callers import Callers
from mantlet.audit import AuditLog
from mantlet.config import load
from mantlet.engine import opened
from mantlet.model import Call, Caller, Refused
from tests.support.configs import scripted, write_config

HELD, DENIED = "flow.needs_approval", "policy.approval_denied"
CALLER = Caller("local:ada:editor", "ada", "editor")
LABELS = {"page": ["untrusted"], "notes": ["private"], "send": ["outward"]}


class Desk:
    def __init__(self, engine, store, callers):
        self.engine, self.store, self.callers = engine, store, callers
        self.holding = engine.holding

    async def call(self, tool, verdict=None, **arguments):
        """The rule that stops it, or "ok"."""
        listed = {"name": tool, "inputSchema": {"type": "object", "properties": {"to": {}}}}
        params = {"name": tool, "arguments": arguments}
        self.last = call = Call(CALLER, "s", "tools/call", tool, params, listed, verdict=verdict)
        try:
            await self.engine.admit(call)
            await self.engine.release(call, {"content": []})
        except Refused as refused:
            return refused.rule
        return "ok"

    async def read_both(self):
        assert [await self.call("page"), await self.call("notes")] == ["ok", "ok"]

    async def send(self, text="", to="a@other.test", verdict=None):
        return await self.call("send", verdict, to=to, text=text)

    async def held(self, text="", **more):
        assert await self.send(text, **more) == HELD
        return await self.holding.approvals.find(self.last.id)

    async def decide(self, text, approve):
        await self.holding.approvals.decide((await self.held(text)).id, approve, by="ada")

    async def allow_destination(self):
        await self.holding.approve_for(await self.held("another"), 1800, by="ada")

    async def sql(self, statement, *params):
        return await self.store.write(lambda tx: tx.execute(statement, params))


@contextlib.asynccontextmanager
async def desk_in(folder, state="state", **settings):
    server = scripted("handshake", tools={k: {"labels": v} for k, v in LABELS.items()})
    config = load(write_config(folder, {"s": server}, state=state, **settings))
    async with opened(config) as (engine, store):
        yield Desk(engine, store, Callers(store, await AuditLog.open(store), config.settings))
