"""Restored values that a server may say again, with nothing around them to give them away."""

import json
import threading
import time
from collections import OrderedDict
from urllib.parse import quote

KEPT = 512


def spellings(text: str) -> set[str]:
    """What serializing, or a parser that folds case, may make of a value."""
    cases = {text, text.lower(), text.upper()}
    escaped = {
        json.dumps(case, ensure_ascii=only)[1:-1] for case in cases for only in (True, False)
    }
    return {*cases, *escaped, quote(text, safe="")}


class RecentValues:
    """The newest few, in this process's memory, for as long as their tokens would live.

    Safe to share between threads: the record of a large call is masked in one.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._kept: OrderedDict[tuple[str, str], tuple[dict[str, str], float]] = OrderedDict()
        self._lock = threading.RLock()  # a finalizer may log, and so come here, at any moment

    def add(self, caller_id: str, text: str, kind: str) -> None:
        spelt = dict.fromkeys(spellings(text), kind)
        with self._lock:
            self._kept.pop((caller_id, text), None)
            self._kept[caller_id, text] = spelt, time.monotonic() + self._seconds
            if len(self._kept) > KEPT:
                self._kept.popitem(last=False)

    def of(self, caller_id: str | None) -> dict[str, str]:
        """Each spelling with its kind: one caller's, or with `None` everyone's."""
        found: dict[str, str] = {}
        with self._lock:
            for key, (spelt, until) in list(self._kept.items()):
                if until < time.monotonic():
                    self._kept.pop(key, None)
                elif caller_id in (None, key[0]):
                    found |= spelt
        return found
