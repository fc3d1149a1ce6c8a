"""What a person can see of callers and do to them. Gateways read the change at the next call."""

from collections.abc import Callable, Collection

from mantlet.audit import AuditLog
from mantlet.config.auth import KEY_HOLDERS
from mantlet.config.errors import ConfigError
from mantlet.config.expansion import expand
from mantlet.config.settings import Settings
from mantlet.controls import anomalies, flow
from mantlet.controls.flow.conversations import Conversation
from mantlet.engine import conversation_notes
from mantlet.engine.caller_state import CallerState, change, id_of_subject, load
from mantlet.identity import local_caller
from mantlet.model import Caller, Json, SetupError
from mantlet.store import Store, Transaction
from mantlet.system.text import printable, utc_time

_COLUMNS = "SELECT id, subject, client, seen FROM callers"
_SHOWN = 10
_NEVER = 0
"""In the column `seen`, for a caller who was suspended before any call."""
LISTED_CONVERSATIONS = 20
"""Of one caller, on a page or a terminal."""


class Changed(Exception):
    """The caller is no longer as the person saw it, so nothing was done."""


class Callers:
    """A change that is given `shown`, from `described`, raises `Changed` if that is out of date."""

    def __init__(self, store: Store, audit: AuditLog, settings: Settings) -> None:
        self._store = store
        self._audit = audit
        self._settings = settings

    async def described(self, *, with_shown: bool = False) -> list[Json]:
        """Every caller, the latest first. `shown` says, by action, what that would act on."""

        def read(tx: Transaction) -> list[Json]:
            entries = []
            for id, subject, client, seen in tx.execute(f"{_COLUMNS} ORDER BY seen DESC, id"):
                state = load(tx, id)
                conversations = _conversations(tx, id, state)
                listed = [
                    _describe(name, known, state.now)
                    | ({"shown": self._labels_shown(known.flow)} if with_shown else {})
                    for name, known in conversations.items()
                ]
                entries.append(
                    {
                        "id": id,
                        "subject": subject,
                        "client": client,
                        "last_seen": None if seen == _NEVER else utc_time(seen),
                        **flow.describe(state.flow, self._settings, state.now),
                        **anomalies.describe(state.baseline, state.now),
                        **({"conversations": listed} if listed else {}),
                        **({"shown": self._shown(state, conversations)} if with_shown else {}),
                    }
                )
            return entries

        return await self._store.read(read)

    async def suspend(
        self, name: str, by: str, shown: str | None = None, unseen: Caller | None = None
    ) -> Caller:
        """`unseen`, from `expected`, is who is meant if no caller has that name yet."""

        def edit(tx: Transaction, caller: Caller, state: CallerState) -> None:
            state.baseline.suspended = f"by {by}"
            state.baseline.episodes += 1

        return await self._change(name, "suspend", by, shown, edit, unseen=unseen)

    async def restore(self, name: str, by: str, shown: str | None = None) -> Caller:
        def edit(tx: Transaction, caller: Caller, state: CallerState) -> None:
            anomalies.restore(state.baseline)

        return await self._change(name, "restore", by, shown, edit)

    async def reset(
        self, name: str, by: str, shown: str | None = None, conversation: str | None = None
    ) -> Caller:
        """Clear the labels of one conversation, or else of the caller and all its conversations."""

        def edit(tx: Transaction, caller: Caller, state: CallerState) -> None:
            for key, known in state.recent.conversations.items() if state.recent else ():
                if conversation in (None, key):
                    flow.reset(known.flow)
            earlier = conversation_notes.read_earlier(tx, caller.id)
            kept = {key: read for key, read in earlier.items() if conversation not in (None, key)}
            conversation_notes.write_earlier(tx, caller.id, kept)
            if conversation is None:
                flow.reset(state.flow)
                if state.recent:
                    flow.reset(state.recent.attached)

        return await self._change(name, "reset", by, shown, edit, conversation)

    def _labels_shown(self, *states: flow.FlowState) -> str:
        return self._audit.digest([[labels.read, str(float(labels.marked))] for labels in states])

    def _shown(self, state: CallerState, conversations: dict[str, Conversation]) -> dict[str, str]:
        baseline = state.baseline
        alerts = sorted(name for name, alert in baseline.signals.items() if alert.until > state.now)
        facts = {
            "suspend": baseline.suspended,
            "restore": [baseline.suspended, baseline.episodes, alerts],
        }
        flows = (conversations[name].flow for name in sorted(conversations))
        shown = {action: self._audit.digest(fact) for action, fact in facts.items()}
        return shown | {"reset": self._labels_shown(state.flow, *flows)}

    async def _change(
        self,
        name: str,
        action: str,
        by: str,
        shown: str | None,
        edit: Callable[[Transaction, Caller, CallerState], None],
        conversation: str | None = None,
        unseen: Caller | None = None,
    ) -> Caller:
        def write(tx: Transaction) -> Caller:
            caller, seen = _find(tx, name, unseen)
            state = load(tx, caller.id)
            conversations = _conversations(tx, caller.id, state)
            if conversation is None:
                current = self._shown(state, conversations)[action]
            elif conversation in conversations:
                current = self._labels_shown(conversations[conversation].flow)
            elif shown is None:
                raise SetupError(
                    printable(f'{caller.id} has no conversation "{conversation}" with labels.')
                    + " See `mantlet callers list`."
                )
            else:
                raise Changed
            if shown not in (None, current):
                raise Changed
            change(tx, caller, lambda state: edit(tx, caller, state))
            # The caller itself has not been seen again.
            tx.execute("UPDATE callers SET seen = ? WHERE id = ?", (seen, caller.id))
            if action == "restore":
                _forget_unseen(tx, id_of_subject(caller.id))
            about = {"id": caller.id, "subject": caller.subject, "client": caller.client}
            fields = {"action": action, "caller": about, "by": by}
            if conversation:
                fields["conversation"] = conversation
            self._audit.append_in(tx, "caller", fields)
            return caller

        return await self._store.write(write)


CHANGES = {
    "suspend": (Callers.suspend, "Suspended {}."),
    "restore": (Callers.restore, "Restored {}."),
    "reset": (Callers.reset, "Cleared the labels of {}."),
}
"""Each change that a person can make, and what is said once it is made."""


async def suspended_among(store: Store, ids: Collection[str]) -> set[str]:
    """Those of these callers whose calls are all refused, approved or not."""
    return await store.read(lambda tx: {id for id in ids if load(tx, id).baseline.suspended})


def _conversations(tx: Transaction, caller_id: str, state: CallerState) -> dict[str, Conversation]:
    """Those that have something to clear, the latest first."""
    earlier = conversation_notes.read_earlier(tx, caller_id)
    every = {name: Conversation(flow.FlowState(read)) for name, read in earlier.items()}
    every |= state.recent.conversations if state.recent else {}
    return {
        name: known
        for name, known in reversed(every.items())
        if known.flow.read or known.flow.approved
    }


def _describe(name: str, conversation: Conversation, now: float) -> Json:
    read, approved = conversation.flow.read, conversation.flow.approved
    return {
        "id": name,
        "last_seen": utc_time(conversation.seen) if conversation.seen else None,
        "labels": sorted(read),
        "sources": dict(sorted(read.items())),
        "approved_destinations": sum(until > now for until in approved.values()),
    }


def expected(name: str, settings: Settings) -> Caller:
    """Who a subject will be once it calls. Without `[auth]`, `name` is a local client's."""
    if not name or not name.isprintable() or name.startswith(("oauth:", "local:")):
        raise SetupError("--unseen takes a subject as the policy spells it, and not an id.")
    if (auth := settings.auth) is None:
        return local_caller(name)
    from mantlet.identity.claims import caller_id

    owner = auth.owner_of(name)
    if owner == KEY_HOLDERS:
        return Caller(name, name)
    if owner not in auth.every_issuer:
        starts = ", ".join(f"{word}:" for word in (*auth.issuers, *[KEY_HOLDERS] * auth.api_keys))
        raise SetupError(printable(f"every subject of this config starts with one of: {starts}"))
    try:
        issuer = expand(auth.every_issuer[owner].issuer, ("auth", "issuer"))
    except ConfigError as error:
        raise SetupError(f"the issuer is part of a caller's id, but {error.problem}") from None
    subject = name.removeprefix(f"{owner}:") if owner else name
    return Caller(caller_id(issuer, subject, subject), name)


def _forget_unseen(tx: Transaction, caller_id: str) -> None:
    """Its row held nothing but a suspension."""
    tx.execute("DELETE FROM callers WHERE id = ? AND seen = ?", (caller_id, _NEVER))
    tx.memory.pop(("callers", caller_id), None)


def _find(tx: Transaction, name: str, unseen: Caller | None) -> tuple[Caller, int]:
    """An id comes first, so that no client can name itself after another caller's id."""
    name = name.encode(errors="replace").decode()
    if unseen:  # nor may a client's name draw away what is meant for a subject
        rows = tx.execute(f"{_COLUMNS} WHERE id = ? OR subject = ? ORDER BY id", (unseen.id, name))
    else:
        rows = tx.execute(f"{_COLUMNS} WHERE id = ?", (name,)) or tx.execute(
            f"{_COLUMNS} WHERE subject = ? OR client = ? ORDER BY id", (name, name)
        )
    rows = [row for row in rows if row[3] != _NEVER] or rows
    if unseen and not rows:
        return unseen, _NEVER
    if not name or not rows:
        raise unknown_caller(name)
    if len(rows) > 1:
        ids = ", ".join(row[0] for row in rows[:_SHOWN]) + ", ..." * (len(rows) > _SHOWN)
        raise SetupError(printable(f'{len(rows)} callers are called "{name}". Give an id: {ids}'))
    id, subject, client, seen = rows[0]
    return Caller(id, subject, client), seen


def unknown_caller(name: str) -> SetupError:
    return SetupError(
        f'no caller has the id, subject or client name "{printable(name)}". See `mantlet callers '
        "list`, and add -c FILE if the gateway's config names its own state. To suspend a caller "
        "who has not called yet, add --unseen."
    )
