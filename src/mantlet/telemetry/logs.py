"""How a line of our own log reads: as text, or as one JSON object."""

import json
import logging
import os
from contextvars import ContextVar
from datetime import UTC, datetime

from mantlet.model import SetupError
from mantlet.system.text import printable

VARIABLE = "MANTLET_LOG_FORMAT"

trace_fields: ContextVar[dict[str, str] | None] = ContextVar("trace_fields", default=None)
"""Emptied when its span ends, since a task that a call started may outlive the call."""


class _Format:
    """A process has one stderr, and so one format."""

    is_json = False


def choose_format(configured: str = "text") -> None:
    """The environment overrides the config."""
    chosen = os.environ.get(VARIABLE) or configured
    if chosen not in ("text", "json"):
        raise SetupError(f"{VARIABLE} is {chosen[:32]!r}. Set it to text or json.")
    _Format.is_json = chosen == "json"


def is_json() -> bool:
    return _Format.is_json


def render(record: logging.LogRecord) -> str:
    """Whole lines. The record has been masked already, by the filter on our logger."""
    level, message = record.levelname.lower(), printable(record.getMessage())
    if record.exc_info:
        record.exc_text = logging.Formatter().formatException(record.exc_info)
    cause = [printable(line) for line in (record.exc_text or "").splitlines()]
    if not is_json():
        prefix = f"{level}: " if record.levelno >= logging.WARNING else ""
        return "\n".join([f"mantlet: {prefix}{message}", *cause, ""])
    time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
    fields = {"time": time.replace("+00:00", "Z"), "level": level, "message": message}
    if cause:
        fields["exception"] = "\n".join(cause)
    return json.dumps(fields | (trace_fields.get() or {})) + "\n"
