"""From an event to its answer. The engine admits a call first, and releases its result."""

import asyncio
import contextlib
import hashlib
import os
import time
from collections import deque
from collections.abc import AsyncIterator
from typing import NamedTuple

from msgspec.structs import replace

from mantlet.config import Config
from mantlet.controls.approvals.stage import Pending, Verdict
from mantlet.controls.flow.stage import RULE as FLOW_RULE
from mantlet.engine import Engine, open_engine
from mantlet.engine.refusal import as_refusal
from mantlet.guards.command.places import Places
from mantlet.hooks import fired, tokens
from mantlet.hooks.adapters import ADAPTERS
from mantlet.hooks.confinement import Confinement
from mantlet.hooks.event import Adapter, Event, as_text, parse
from mantlet.hooks.rules import AgentRules, Survey, SurveyedRequest, surveyed
from mantlet.hooks.start_folders import note_start, start_folder
from mantlet.hooks.tools import tool_named
from mantlet.identity.local import local_caller
from mantlet.model import Admission, Json, Refused, Result
from mantlet.protocol import strict
from mantlet.store import Store
from mantlet.system.text import printable

_REMEMBERED_CALLS = 256
_TRUST = " To stop such questions about a host, the user can add it to `flow.trusted_destinations`."
_RUN_CONFINED = (
    "Mantlet confines this agent's commands, so nothing has run. Run exactly this command in its "
    "place:\n"
)


class _Started(NamedTuple):
    """A call whose result is yet to come."""

    key: str
    request: SurveyedRequest
    approval: str = ""
    """The hold that the client is asking its user about. Without one, the call is admitted."""


@contextlib.asynccontextmanager
async def open_hooks(config: Config) -> AsyncIterator["Hooks"]:
    """A judge for the events of every client."""
    config = replace(config, settings=replace(config.settings, servers={}))
    async with open_engine(config) as (engine, store):
        yield Hooks(config, engine, store)


class Hooks:
    """Judges by one config. Any number of events may be answered at once."""

    def __init__(
        self, config: Config, engine: Engine, store: Store, earlier: "Hooks | None" = None
    ) -> None:
        """After a reload, it takes the results of the calls that `earlier` has seen start."""
        for client in ADAPTERS:
            engine.servers.add(client, AgentRules(client, config))
        self._config, self._engine, self._store = config, engine, store
        self._places = Places(config.protected, config.settings.hooks.readable)
        self._started: deque[_Started] = (
            earlier._started if earlier else deque(maxlen=_REMEMBERED_CALLS)
        )
        self._fired: dict[str, float] = {}
        self.has_lost_state = False
        """Whether the state has failed. One that was replaced works only if it is opened anew."""

    async def answer(self, client: str, event: bytes) -> bytes:
        """What the hook is to print. Any fault denies the call, or withholds its result."""
        adapter, read = ADAPTERS.get(client, ADAPTERS["claude-code"]), None
        try:
            sent = parse(event)
            if (moment := adapter.events.get(sent["hook_event_name"])) is None:
                return adapter.silence
            read = adapter.read(moment, sent)
            await self._note_fired(client)
            answer = await self._judge(client, read)
        except Exception as error:
            refused = as_refusal(error)
            self.has_lost_state |= refused.rule == "policy.state_unavailable"
            answer = _refusal(adapter, read, refused)
        return adapter.silence if answer is None else strict.dumps(answer)

    async def _judge(self, client: str, event: Event) -> Json | None:
        adapter, conversations = ADAPTERS[client], self._engine.conversations
        caller = local_caller(adapter.caller_name)
        if event.moment in ("start", "prompt"):
            await note_start(self._store, event)
        if event.moment == "start":
            if event.is_fork:
                await conversations.continues(caller, event.conversation, None)
            return None
        if event.moment == "prompt":
            await conversations.note_urls(caller, event.conversation, as_text(event.output))
            return None
        if event.tool.startswith(adapter.mcp_prefix):  # its gateway judges it
            if event.moment == "before":
                await conversations.expect(caller, event.conversation, event.tool, event.arguments)
            return None
        if not event.roots:
            project = self._places.project_of(await start_folder(self._store, event))
            event = replace(event, roots=(project,))
        confined = None
        if self._config.settings.hooks.exec:
            wrapper = Confinement(
                client, event, self._places.projects(event.roots, event.cwd), self._config.file
            )
            if within := wrapper.unwrapped(event):
                event = within
            else:
                confined = wrapper.wrapped(event)
        if event.moment == "before":
            return await self._before(client, event, confined)
        return await self._after(client, event)

    async def _before(self, client: str, event: Event, confined: Json | None) -> Json | None:
        """`confined` are the arguments that the tool must run with, if not its own."""
        adapter, engine, key = ADAPTERS[client], self._engine, _key(event)
        rewritten = confined and adapter.rewrite(confined)
        if confined and not rewritten:
            return adapter.deny(_RUN_CONFINED + confined["command"])
        request = await self._request(client, event)
        if event.call_id:  # so that any process can find the admission again
            request = replace(request, id=key)

        # A command can read and send in one go, so what it reads counts before it is judged.
        if request.survey.labels >= {"private", "outward"}:
            await self._label_private(request)
        try:
            admission = await engine.admit(request)
        except Pending as held:
            if held.approval.teams or not (event.can_ask and engine.may_ask_at_client):
                engine.desktop.tell_of_hold(request, held)
                raise
            self._started.append(_Started(key, request, held.approval.id))
            return adapter.ask(_question(held), confined)
        # The output of a command that goes on in the background reaches the model with no event.
        if tool_named(event.tool).takes in ("command", "keystrokes"):
            if not self._config.settings.hooks.exec:
                await engine.release(admission, Result({}, "interim"))
            elif "private" in request.survey.labels:
                # The proxy labels what is fetched. Labelled here, `curl` would hold itself there.
                await self._label_private(request)
        await engine.admissions.hand_over(admission)
        self._started.append(_Started(key, request))
        return rewritten

    async def _label_private(self, request: SurveyedRequest) -> None:
        reading = replace(request, survey=Survey(frozenset({"private"})))
        await self._engine.release(self._engine.admit_notice(reading), Result({}, "interim"))

    async def _after(self, client: str, event: Event) -> Json | None:
        engine, message = self._engine, {"output": event.output}
        if admission := await self._admission(client, event):
            if not event.can_mask:
                admission.progress.notes["maskable"] = False
            result = Result(message, "error" if event.moment == "failed" else "ok")
        else:  # it has run all the same, and the model is about to read its result
            request = await self._request(client, event)
            who = {"subject": request.caller.subject, "client": request.caller.client}
            await engine.note("unjudged", {"caller": who, "server": client, "name": event.tool})
            admission, result = engine.admit_notice(request), Result(message, "interim")
        shown = await engine.release(admission, result)
        if shown == message or not event.can_mask:
            return None
        return ADAPTERS[client].mask(shown["output"], tokens.NOTICE)

    async def _admission(self, client: str, event: Event) -> Admission | None:
        """That of the call whose result this is, if it had one or its user has agreed to it."""
        key, engine = _key(event), self._engine
        started = next((call for call in reversed(self._started) if call.key == key), None)
        if started is None:
            return await engine.admissions.take_over(
                key, local_caller(ADAPTERS[client].caller_name)
            )
        self._started.remove(started)
        request, admission = started.request, None
        if started.approval:  # the client runs the tool only if its user has said yes
            with contextlib.suppress(Refused):
                request = replace(request, id=os.urandom(8).hex())
                admission = await engine.admit(request, Verdict(started.approval, approve=True))
        else:
            admission = await engine.admissions.take_over(request.id, request.caller)
        if admission and request.survey.unread:
            admission.progress.notes["unread"] = len(request.survey.unread)
        return admission

    async def _request(self, client: str, event: Event) -> SurveyedRequest:
        caller, settings = local_caller(ADAPTERS[client].caller_name), self._config.settings.hooks
        return await asyncio.to_thread(surveyed, caller, client, event, self._places, settings)

    async def _note_fired(self, client: str) -> None:
        if time.monotonic() >= self._fired.get(client, 0):
            self._fired[client] = time.monotonic() + fired.NOTE_SECONDS
            await fired.note_fired(self._store, client)


def _key(event: Event) -> str:
    """The same before and after a call, between which Gemini fills in numbers and flags."""
    texts = {name: value for name, value in event.arguments.items() if type(value) is str}
    call = event.conversation, event.tool, event.call_id or texts
    return hashlib.sha256(strict.canonical(call)).hexdigest()[:16]


def _question(held: Pending) -> str:
    """For the person. If there is none, the client shows it to the model."""
    reasons = held.approval.details.reasons if held.approval.details else [held.finding]
    remedy = _TRUST if any(reason.rule == FLOW_RULE for reason in reasons) else ""
    return printable(
        f"Mantlet asks, because {' Also, '.join(reason.message for reason in reasons)} If nobody "
        f"can answer here, the user can run `mantlet approvals approve {held.approval.id}`.{remedy}"
    )


def _refusal(adapter: Adapter, event: Event | None, refused: Refused) -> Json | None:
    why = printable(f"({refused.rule}): {refused}")
    if event is None or event.moment == "before":
        verb = "is holding" if refused.outcome == "hold" else "refused"
        return adapter.deny(f"Mantlet {verb} this call {why}")
    if event.moment in ("prompt", "start") or not event.can_mask:
        return None  # a prompt that is not noted only means that fewer URLs pass
    return adapter.withhold(
        event.output, f"The tool has run, but Mantlet withheld its output {why}"
    )
