"""A whole gateway in this process, whose parts can be made to fail, before a server's journal."""

import asyncio
import contextlib
import functools
import importlib
import inspect
import itertools
import json
import pkgutil
import socket
import sqlite3
import threading
from unittest import mock

from mantlet.config import load
from mantlet.gateway import setup
from mantlet.gateway.http.server import HttpServer
from mantlet.identity.bearer import Authenticator
from tests.support.clients import HttpClient
from tests.support.configs import scripted, write_config
from tests.support.tokens import Issuer

GUARDS = {
    "path": {"guard": "path", "access": "read"},
    "name": {"guard": "name"},
    "shell": {"guard": "shell", "allow": ["ls"]},
    "sql": {"guard": "sql", "dialect": "postgres"},
    "url": {"guard": "url"},
    "record": {"guard": "record", "type": "Note"},
}
TOOLS = {
    **{kind: {"args": {"it": guard}} for kind, guard in GUARDS.items()},
    "send": {"labels": ["outward"]},
    "forward": {"labels": ["outward"], "args": {"to": {"restore": ["email"]}}},
    "search": {"filter": {"type": "Note", "items": "notes", "id": "id"}},
}
LABELLED = {tool: {"labels": ["untrusted"]} for tool in ("work", "question")}
CAUSE = "the injected fault"


class Rig:
    def __init__(self, folder, mode):
        self.folder, self.issuer, self._seen = folder, Issuer(folder), 0
        (folder / "root").mkdir()
        (folder / "lookups.py").write_text("def note(id):\n    return {}\n")
        listed = json.dumps([{"name": name, "inputSchema": {}} for name in TOOLS])
        server = scripted("handshake", "--tools", listed, "--journal", folder / "journal")
        self.config = write_config(
            folder,
            {"one": {**server, "tools": TOOLS | LABELLED, "roots": ["root"]}},
            policy="permit (principal, action, resource);",
            mode=mode,
            state="state",
            auth=self.issuer.settings,
            records={"Note": {"function": "lookups.py:note", "attributes": {}}},
            limits={"calls_per_minute": 10_000, "identical_calls": 10_000},
            dlp={"actions": {"email": "tokenize"}},
        )

    @contextlib.contextmanager
    def running(self):
        with socket.create_server(("127.0.0.1", 0)) as listener, asyncio.Runner() as runner:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            loop, stack = runner.get_loop(), contextlib.AsyncExitStack()
            serving = loop.create_task(runner.run(self._front(stack)).serve(listener))
            thread = threading.Thread(target=runner.run, args=[asyncio.wait([serving])])
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            thread.start()
            try:
                with HttpClient(url, headers=self.issuer.headers("someone")) as self.client:
                    self.client.open()
                    self.client.listed()
                    yield self
            finally:
                loop.call_soon_threadsafe(serving.cancel)
                thread.join()
                runner.run(stack.aclose())

    async def _front(self, stack):
        config = load(self.config)
        built = await stack.enter_async_context(setup.running(config, one_client=False))
        auth = Authenticator(config.settings.auth, built.store)
        stack.push_async_callback(auth.close)
        self.engine = built.engine
        self.engine._checks.flow.idle_seconds = 0  # so that each test earns its own labels
        return HttpServer(built.gateway, config.settings, auth, built.is_ready)

    def ask(self, method, params):
        """The reply, and all else that came with it. Every question is answered with a yes."""
        request, heard = self.client.start(method, params), []
        while "method" in (message := self.client.expect(lambda _: True)):
            heard.append(message)
            if "id" in message:
                self.client.send({"id": message["id"], "result": {"action": "accept"}})
        self.client.hang_up(request)
        return message, heard

    def received(self):
        """All that the server has been sent."""
        return (self.folder / "journal").read_text()

    def records(self):
        """Those of calls that have been written since the last look."""
        rows = self._query("SELECT seq, record FROM audit WHERE seq > ? ORDER BY seq", self._seen)
        self._seen = rows[-1][0] if rows else self._seen
        records = [json.loads(text) for _, text in rows]
        return [it for it in records if it["event"] in ("decision", "result")]

    def is_chain_whole(self):
        rows = self._query("SELECT hash, json_extract(record, '$.prev') FROM audit ORDER BY seq")
        return all(first[0] == second[1] for first, second in itertools.pairwise(rows))

    def _query(self, sql, *params):
        with contextlib.closing(sqlite3.connect(self.folder / "state" / "mantlet.db")) as db:
            return db.execute(sql, params).fetchall()

    @contextlib.contextmanager
    def replacing(self, target, wrap):
        """`target` is `module:name`, or a name as `engine.py` writes it."""
        if ":" in target:
            module, _, dotted = target.partition(":")
            owner = pkgutil.resolve_name(f"mantlet.{module}")
        elif target.startswith("checks."):
            owner, dotted = self.engine._checks, target.removeprefix("checks.")
        elif target.startswith("self."):
            owner, dotted = self.engine, target.removeprefix("self.")
        else:
            owner, dotted = importlib.import_module("mantlet.engine.engine"), target
        *path, name = dotted.split(".")
        owner = functools.reduce(getattr, path, owner)
        built = self.engine._checks.servers["one"]._tools  # they keep their guards' methods
        built.clear()
        with mock.patch.object(owner, name, wrap(getattr(owner, name))):
            yield
        built.clear()

    @contextlib.contextmanager
    def failing(self, target, *, when=lambda *_: True, error=RuntimeError):
        """Make `target` raise whenever `when` accepts the stack and the arguments.

        Gives a list, with the functions that were on the stack each time that it has raised.
        """
        raised = []

        def wrap(original):
            def fault(*arguments, **options):
                stack = _stack()
                if when(stack, arguments):
                    raised.append(stack)
                    raise error(CAUSE)
                return original(*arguments, **options)

            return fault

        with self.replacing(target, wrap):
            yield raised


def _stack():
    """Innermost first, from the caller of the caller on."""
    frame, names = inspect.currentframe().f_back, []
    while frame := frame.f_back:
        names.append(frame.f_code.co_qualname)
    return names
