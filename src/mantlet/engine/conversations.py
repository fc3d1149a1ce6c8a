"""Gives each request its conversation, so that labels are not shared by all that a caller does.

| The request                          | It is judged by, and its result labels                |
|--------------------------------------|-------------------------------------------------------|
| Names a conversation                 | That conversation                                     |
| Is a call that hooks have announced  | Every conversation that announced that very call      |
| Is about a task                      | The same as the call that started the task            |
| Is anything else, a list or a notice | The caller itself, and each of its live conversations |

A caller that no hook has spoken for has no conversations, and nothing here does any I/O for it.
"""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from mantlet.controls.flow import FlowStage, announcements, urls
from mantlet.controls.flow.conversations import name_of
from mantlet.controls.flow.state import add_labels
from mantlet.controls.flow.urls import KnownUrls
from mantlet.engine import conversation_notes
from mantlet.engine.caller_state import CallerState, CallerStates, change, conversation_in
from mantlet.engine.refusal import as_refusal
from mantlet.model import CALLER_ITSELF, Caller, Decision, Json, Request
from mantlet.store import Store, StoreError, Transaction
from mantlet.store.contract import T


class Conversations:
    """Hooks call `expect`, `note_urls` and `continues`. A failure is raised as `Refused`."""

    def __init__(
        self, store: Store, states: CallerStates, flow: FlowStage, digest: announcements.Digest
    ) -> None:
        self._store, self._states, self._flow, self._digest = store, states, flow, digest

    async def expect(self, caller: Caller, conversation: str, tool: str, arguments: Json) -> None:
        """The client is about to call an MCP tool, which it names `tool`, in this conversation."""
        digest = announcements.digest_of(arguments, self._digest)

        def edit(tx: Transaction, state: CallerState) -> None:
            name = self._states.see_in(tx, caller, state, conversation)
            announcements.announce(state.recent_or_new().announced, name, tool, digest, state.now)

        if conversation:
            await self._change(caller, edit)

    async def note_urls(self, caller: Caller, conversation: str, text: str) -> None:
        """The user has written `text`. The conversation is live, and may GET the URLs in it."""
        digests = self._digests(urls.urls_in(text))

        def edit(tx: Transaction, state: CallerState) -> None:
            name = self._states.see_in(tx, caller, state, conversation)
            if digests:
                _edit_urls(tx, caller, name, lambda known: known.add_given(digests))

        if conversation:
            await self._change(caller, edit)

    async def continues(self, caller: Caller, conversation: str, earlier: str | None) -> None:
        """A conversation has the content of an `earlier` one, as a fork has, and so its labels.

        `None` says that the hook cannot tell which. It then gets those of all recent ones.
        """

        def edit(tx: Transaction, state: CallerState) -> None:
            name = self._states.see_in(tx, caller, state, conversation)
            recent = state.recent_or_new().conversations
            for source in [name_of(earlier)] if earlier else list(recent):
                read = conversation_in(tx, caller, state, source).flow.read
                add_labels(recent[name].flow, read, state.now)

        if conversation:
            await self._change(caller, edit)

    # The engine's own steps.

    async def place(
        self, request: Request, state: CallerState, *, is_repeat: bool
    ) -> tuple[Request, CallerState]:
        """The request with its conversations, and a state in which all of those are recent."""
        names = (request.origin.request if request.origin else request).conversations
        if names and CALLER_ITSELF not in names:
            names = tuple(map(name_of, names))
        elif state.recent is None:
            return request, state
        else:
            announced, is_sure = await self._announcers(request, state, is_repeat)
            live = () if is_sure else (CALLER_ITSELF, *self._flow.live(state.recent))
            names = tuple(sorted({*names, *announced, *live}))
        if len(names) == 1:
            request = replace(request, conversation=names[0], candidates=())
        else:
            request = replace(request, conversation="", candidates=names)

        def resume(tx: Transaction, state: CallerState) -> CallerState:
            for name in filter(None, names):
                conversation_in(tx, request.caller, state, name)
            return state

        recent = state.recent.conversations if state.recent else {}
        if any(name not in recent for name in filter(None, names)):
            state = await self._change(request.caller, resume)
        return request, state

    async def was_given(self, request: Request) -> bool:
        """Whether this is a plain GET of a URL that its conversation's user or a page gave."""
        if not (request.conversation and request.plain_get):
            return False
        known = await self._store.read(
            lambda tx: conversation_notes.read_urls(tx, request.caller.id, request.conversation)
        )
        return self._digests([urls.spelling(request.plain_get)])[0] in known.given

    async def note_sent(self, request: Request) -> None:
        """Remember the URLs that the model is sending, which a later result may only repeat."""
        digests = self._digests(urls.urls_in(request.params, urls.MAX_URLS))
        await self._note(request, digests, KnownUrls.add_sent)

    async def note_links(self, call: Decision, page: Json) -> None:
        """Remember the URLs that a fetched page has given to one conversation."""
        await self._note(call.sent, self._digests(urls.links_in(page, call)), KnownUrls.add_links)

    async def _announcers(
        self, request: Request, state: CallerState, is_repeat: bool
    ) -> tuple[list[str], bool]:
        announced = state.recent_or_new().announced
        if request.kind != "tool" or not any(call.names(request.name) for call in announced):
            return [], False
        digest = announcements.digest_of(request.arguments, self._digest)
        continues = is_repeat or "requestState" in request.params
        return await self._change(
            request.caller,
            lambda _, state: announcements.take(
                state.recent_or_new().announced, request, digest, state.now, continues=continues
            ),
        )

    async def _note(
        self, request: Request, digests: list[str], add: Callable[[KnownUrls, list[str]], None]
    ) -> None:
        def edit(tx: Transaction, state: CallerState) -> None:
            for name in filter(None, request.conversations):
                conversation_in(tx, request.caller, state, name)
                _edit_urls(tx, request.caller, name, lambda known: add(known, digests))

        if digests:
            await self._change(request.caller, edit)

    async def _change(self, caller: Caller, edit: Callable[[Transaction, CallerState], T]) -> T:
        try:
            return await self._store.write(
                lambda tx: change(tx, caller, lambda state: edit(tx, state))
            )
        except StoreError as error:
            raise as_refusal(error) from None

    def _digests(self, found: Iterable[str]) -> list[str]:
        return [self._digest(["url", url])[:16] for url in found]


def _edit_urls(
    tx: Transaction, caller: Caller, name: str, edit: Callable[[KnownUrls], None]
) -> None:
    known = conversation_notes.read_urls(tx, caller.id, name)
    edit(known)
    conversation_notes.write_urls(tx, caller.id, name, known)
