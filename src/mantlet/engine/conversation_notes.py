"""Where conversations are stored: in notes, since an older gateway would drop them from a caller's
row. Each caller has one note of recent conversations and one of the labels of earlier ones, and
each recent conversation has one of its URLs.
"""

from mantlet.controls.flow.conversations import MAX_EARLIER, Conversation, Recent
from mantlet.controls.flow.state import FlowState, Labels
from mantlet.controls.flow.urls import KnownUrls
from mantlet.store import Transaction, notes


def recent_note(caller_id: str) -> str:
    """The name of the note that is read together with the caller's row."""
    return f"conversations/recent/{caller_id}/1"


def _earlier_note(caller_id: str) -> str:
    return f"conversations/earlier/{caller_id}/1"


def _urls_note(caller_id: str, name: str) -> str:
    return f"conversations/urls/{caller_id}/{name}/1"


def write_recent(tx: Transaction, caller_id: str, recent: Recent) -> None:
    """Once no conversation is recent, the note goes, and the caller's calls cost what they did."""
    if recent.conversations:
        notes.write(tx, recent_note(caller_id), recent)
    else:
        notes.delete(tx, recent_note(caller_id))


def read_earlier(tx: Transaction, caller_id: str) -> dict[str, Labels]:
    """By conversation, the longest unused first."""
    return notes.read(tx, _earlier_note(caller_id), dict[str, Labels]) or {}


def write_earlier(tx: Transaction, caller_id: str, earlier: dict[str, Labels]) -> None:
    """Store as many as are kept."""
    if earlier:
        notes.write(tx, _earlier_note(caller_id), dict(list(earlier.items())[-MAX_EARLIER:]))
    else:
        notes.delete(tx, _earlier_note(caller_id))


def resume(tx: Transaction, caller_id: str, name: str) -> Conversation:
    """A conversation that is not recent, with any labels that it had, to make it recent again."""
    earlier = read_earlier(tx, caller_id)
    if labels := earlier.pop(name, {}):
        write_earlier(tx, caller_id, earlier)
    return Conversation(FlowState(read=labels))


def retire(tx: Transaction, caller_id: str, retired: dict[str, Conversation]) -> None:
    """Keep only the labels of these, each with its first source."""
    earlier = read_earlier(tx, caller_id)
    for name, conversation in retired.items():
        notes.delete(tx, _urls_note(caller_id, name))
        if read := conversation.flow.read:
            earlier[name] = {label: sources[:1] for label, sources in read.items()}
    write_earlier(tx, caller_id, earlier)


def read_urls(tx: Transaction, caller_id: str, name: str) -> KnownUrls:
    """Without those that have expired."""
    urls = notes.read(tx, _urls_note(caller_id, name), KnownUrls) or KnownUrls()
    urls.read_clock()
    return urls


def write_urls(tx: Transaction, caller_id: str, name: str, urls: KnownUrls) -> None:
    """Only for a recent conversation, or nothing would ever delete the note."""
    notes.write(tx, _urls_note(caller_id, name), urls)
