"""How much the HTTP server holds at once, and how much of that one subject may have."""

import contextlib
import sys

from mantlet.gateway.http.errors import HttpError
from mantlet.model import Refused

MAX_CONNECTIONS = 8192
_SHARES = 8
_RETRY = {"retry-after": "1"}


class SubjectQuota:
    """Counts one kind of thing, in all and for each subject."""

    def __init__(self, rule: str, things: str, total: int, shares: int) -> None:
        self._rule = rule
        self._things = things
        self._total = total
        self._share = total // shares
        self._taken = 0
        self._by_subject: dict[str, int] = {}

    def has_room(self, subject: str) -> bool:
        return self._taken < self._total and self._by_subject.get(subject, 0) < self._share

    def check(self, subject: str) -> None:
        if not self.has_room(subject):
            own = self._by_subject.get(subject, 0) >= self._share
            who = f"you have {self._share}" if own else "the gateway has too many"
            refused = Refused(self._rule, f"{who} {self._things}. Try again when one has ended.")
            raise HttpError.refusing(429 if own else 503, refused, headers=_RETRY)

    def take(self, subject: str) -> None:
        self.check(subject)
        self._taken += 1
        self._by_subject[subject] = self._by_subject.get(subject, 0) + 1

    def give_back(self, subject: str) -> None:
        self._taken -= 1
        if left := self._by_subject.pop(subject) - 1:
            self._by_subject[subject] = left


class HttpCapacity:
    """The quotas. Calls and sessions together take less than requests may, so that a subject who
    has used up both can still cancel a call or answer a question."""

    def __init__(self, connections: int, *, many_subjects: bool) -> None:
        shares = _SHARES if many_subjects else 1
        self.connections = connections
        self.requests = SubjectQuota("limit.requests", "HTTP requests open", connections, shares)
        self.calls = SubjectQuota("limit.running", "requests under way", connections // 2, shares)
        self.sessions = SubjectQuota("limit.sessions", "sessions in use", connections // 4, shares)


def claim_descriptors() -> int:
    """How many connections this process can afford. As many again stay free for the servers."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    wanted = 2 * MAX_CONNECTIONS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return MAX_CONNECTIONS
    raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    return soft // 2
