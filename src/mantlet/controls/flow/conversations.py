"""What each of a caller's conversations has read. A conversation's labels do not expire."""

import hashlib
import re

from msgspec import Struct, field

from mantlet.controls.flow.announcements import Announcement
from mantlet.controls.flow.state import FlowState, add_labels
from mantlet.system.clock import Clock

MAX_RECENT = 64
"""Conversations of one caller that are read with every call. Others keep only their labels."""
MAX_EARLIER = 4096
"""Those others, as far as they have labels. Beyond that, the longest unused is forgotten."""
RECENT_SECONDS = 24 * 3600
ATTACHED_SECONDS = 60
"""How long before a user's message the client may have read what is attached to it."""
_PLAIN_NAME = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class Conversation(Struct, omit_defaults=True):
    """One conversation of a caller."""

    flow: FlowState = field(default_factory=FlowState)
    seen: float = 0
    """When a hook last named it. Nothing else keeps it live, so it goes idle without hooks."""


class Recent(Struct, omit_defaults=True):
    """A caller's recent conversations. This is a stored format."""

    conversations: dict[str, Conversation] = {}
    """The longest unused comes first."""
    announced: list[Announcement] = []
    attached: FlowState = field(default_factory=FlowState)
    """The labels of prompts and resources that the client has just read for someone's message."""
    clock: Clock = field(default_factory=Clock)

    def read_clock(self) -> None:
        """Follow a jump of the clock, if there has been one."""
        if jump := self.clock.read():
            self.attached.move(jump)
            for conversation in self.conversations.values():
                conversation.flow.move(jump)
                conversation.seen += jump.restrictions
            for call in self.announced:
                call.at += jump.restrictions

    def live(self, idle_seconds: float) -> list[str]:
        """Those that a call may come from, if no hook has announced it."""
        since = self.clock.at - idle_seconds
        return [name for name, known in self.conversations.items() if known.seen > since]

    def see(self, name: str, idle_seconds: float) -> None:
        """A hook has named this one."""
        now, conversation = self.clock.at, self.conversations.pop(name)
        was_live = now - conversation.seen < idle_seconds
        if not was_live and now - self.attached.active < ATTACHED_SECONDS:
            add_labels(conversation.flow, self.attached.read, now)
        conversation.seen = now
        self.conversations[name] = conversation

    def retire(self, idle_seconds: float) -> dict[str, Conversation]:
        """Take out the conversations that are too old or too many, and drop old announcements."""
        since = self.clock.at - max(RECENT_SECONDS, idle_seconds)
        self.announced = [call for call in self.announced if call.at > since]
        too_many = len(self.conversations) - MAX_RECENT
        return {
            name: self.conversations.pop(name)
            for position, (name, known) in enumerate(list(self.conversations.items()))
            if position < too_many or known.seen <= since
        }


def name_of(conversation: str) -> str:
    """The client's id for a conversation, or its hash if that is not fit to store and show."""
    if _PLAIN_NAME.fullmatch(conversation):
        return conversation
    return hashlib.sha256(conversation.encode(errors="surrogatepass")).hexdigest()[:32]
