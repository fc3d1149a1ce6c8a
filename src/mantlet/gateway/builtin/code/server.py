"""Takes an admitted call to its sandbox, and what the run has made back to the caller."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec import Struct

from mantlet.config.sandbox import WithholdBinary
from mantlet.gateway.builtin.code import definitions, inputs
from mantlet.gateway.builtin.code.definitions import OFFERS, Offer
from mantlet.gateway.builtin.code.links import Links
from mantlet.gateway.builtin.code.outputs import sort_outputs
from mantlet.gateway.builtin.code.provenance import Provenance
from mantlet.gateway.builtin.code.results import result_of
from mantlet.gateway.builtin.server import BuiltinServer, Tool, failure
from mantlet.guards.path.guard import PathJail
from mantlet.model import CALLER_ITSELF, Admission, Json, Refused
from mantlet.sandbox import watching
from mantlet.sandbox.contract import Job, Run
from mantlet.sandbox.pool import Pool
from mantlet.sandbox.sessions import Session, SessionKey, Sessions

_PATIENCE_SECONDS = 45
"""How long a call waits for its tier to be prepared. Many clients give up after 60 s."""


class _Runner(Struct, frozen=True):
    """What stands behind one tool."""

    offer: Offer
    pool: Pool
    jail: PathJail | None
    watcher: watching.Watcher


class CodeServer(BuiltinServer):
    """Has a tool for each kind of code, with a pool of sandboxes behind it."""

    def __init__(
        self,
        pools: Mapping[str, Pool],
        jails: Mapping[str, PathJail],
        sessions: Sessions,
        links: Links,
        withhold_binary: WithholdBinary,
        held: contextlib.AsyncExitStack,
    ) -> None:
        """`pools` and `jails` are by the name of a tool. Closing `held` closes the pools."""
        self._sessions, self._links, self._held = sessions, links, held
        self._withhold_binary = withhold_binary
        tools = [self._tool(name, pools[name], jails.get(name)) for name in OFFERS]
        super().__init__("mantlet-code", tools, links)

    async def close(self) -> None:
        self._links.close()
        self._sessions.close()
        await self._held.aclose()

    def _tool(self, name: str, pool: Pool, jail: PathJail | None) -> Tool:
        offer, idle_seconds = OFFERS[name], self._sessions.limits.idle_seconds
        runner = _Runner(offer, pool, jail, watching.Watcher(pool.tier.spec.limits))
        return Tool(
            name=name,
            description=definitions.description(offer, pool, jail, idle_seconds),
            input_schema=definitions.input_schema(offer, jail),
            output_schema=definitions.output_schema(offer),
            annotations={"readOnlyHint": True, "openWorldHint": False},
            handler=partial(self._answer, runner),
        )

    async def _answer(self, runner: _Runner, call: Admission) -> Json:
        request, offer, spec = call.request, runner.offer, runner.pool.tier.spec
        is_transform = offer.kind == "transform"
        options = {} if is_transform else request.arguments
        call.progress.notes["tier"] = runner.pool.name

        code: Any = request.arguments.get(offer.argument)  # the pool refuses all but text
        job = Job(offer.kind, code, request.arguments.get("input_data") if is_transform else None)

        # 1. Run it. A session answers for all that any of its calls was given.
        with self._session(call, options.get("session")) as session:
            source = session.facts.setdefault("source", Provenance()) if session else Provenance()
            source.add(call, has_host_files=bool(spec.inputs or options.get("project_files")))
            if session and source.size > spec.limits.memory_mb << 20:
                session.end("it was given more private values than `memory_mb` leaves room for")
            has_files = any(map(options.get, inputs.ARGUMENTS))
            load_files = partial(_load_files, runner, call, source) if has_files else None
            try:
                run = await _run(runner, job, session, call, load_files)
            except inputs.Unreadable as error:
                return failure(str(error))
        if session:
            source.pass_to(call)
            if options.get("end_session") is True and not run.session_ended:
                self._sessions.end(session.key)
                run.session_ended = "you asked for that"

        # 2. Decide what of its pictures and files may leave. The engine then checks all the text.
        outputs = await sort_outputs(
            run, request.caller.id, source, self._withhold_binary, self._links
        )
        counts = {
            "images": len(outputs.images),
            "links": len(outputs.links),
            "withheld": outputs.withheld,
        }
        call.progress.notes |= {word: count for word, count in counts.items() if count}
        return result_of(run, outputs, spec.limits, is_transform=is_transform)

    @contextlib.contextmanager
    def _session(self, call: Admission, name: Any) -> Iterator[Session | None]:
        request = call.request
        if name in (None, ""):
            yield None
            return
        # A call that no hook has announced uses its caller's own sessions.
        if request.candidates and CALLER_ITSELF not in request.candidates:
            raise Refused(
                "sandbox.session_unclear",
                "two conversations have announced this very call, so its session is not known. "
                "Nothing was run. Send it again with any small change, such as a comment.",
            )
        # A token in the name stays a token, since the refusal of another call may list the name.
        name = call.decision.sent.arguments.get("session", name)
        with self._sessions.use(SessionKey(request.caller.id, name, request.conversation)) as one:
            yield one


async def _load_files(runner: _Runner, call: Admission, source: Provenance) -> dict[str, bytes]:
    limits = runner.pool.tier.spec.limits
    files = await asyncio.to_thread(inputs.files_of, call, runner.jail, limits)
    source.add_labels(call)  # a project file may have brought one
    call.progress.notes |= {"files_in": len(files), "bytes_in": sum(map(len, files.values()))}
    return files


async def _run(
    runner: _Runner,
    job: Job,
    session: Session | None,
    call: Admission,
    load_files: Callable[[], Awaitable[dict[str, bytes]]] | None,
) -> Run:
    """Run a job, and note for the audit log what it used."""
    pool, progress = runner.pool, call.progress
    try:
        run = await pool.run(job, _PATIENCE_SECONDS, session=session, load_files=load_files)
    finally:
        if pool.tier.unenforced:  # known only once the tier is prepared
            progress.notes["unenforced"] = " ".join(pool.tier.unenforced)
    progress.notes |= watching.notes(run)
    progress.findings += runner.watcher.findings(run)
    if session:
        progress.notes["session"] = "new" if run.is_new_session else "continued"
    return run
