"""Gathers a page of the log by conversation."""

from dataclasses import dataclass, field

from mantlet.audit.format import labels_gained, labels_in
from mantlet.audit.stored import StoredEntry
from mantlet.model import object_at


@dataclass
class Group:
    """One conversation's entries, or a run of entries that belong to none. Newest first."""

    conversation: str | None
    subject: str = ""
    rows: list[StoredEntry] = field(default_factory=list)

    @property
    def labels(self) -> list[str]:
        """Those that it had after its newest call here."""
        calls = [row.entry for row in self.rows if row.entry.get("event") == "decision"]
        return sorted({*labels_in(calls[0]), *labels_gained(calls[0])}) if calls else []


def by_conversation(rows: list[StoredEntry]) -> list[Group]:
    """Each conversation stands where its newest entry does."""
    groups: list[Group] = []
    known: dict[tuple[str, str], Group] = {}
    for row in rows:
        if type(conversation := row.entry.get("conversation")) is str:
            # A client chooses the id, so one person cannot put calls among another's by it.
            key = conversation, str(object_at(row.entry, "caller").get("subject", ""))
            if key not in known:
                known[key] = Group(*key)
                groups.append(known[key])
            known[key].rows.append(row)
        elif groups and groups[-1].conversation is None:
            groups[-1].rows.append(row)
        else:
            groups.append(Group(None, rows=[row]))
    return groups
