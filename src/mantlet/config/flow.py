"""The `[flow]` table, and the labels that flow control goes by."""

import re
from typing import Literal, get_args

from mantlet.config.errors import ConfigError
from mantlet.config.section import Seconds, Section

ReadLabel = Literal["untrusted", "private"]
"""What a caller can have read. Every other list of labels is made from this and `Label`."""
Label = Literal[ReadLabel, "outward"]
READ_LABELS: tuple[str, ...] = get_args(ReadLabel)
LABELS: tuple[str, ...] = get_args(Label)

_DOMAIN = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*"
_FORMS = (
    rf"(?:\*\.)?{_DOMAIN}|\[[0-9a-f:]+\]",  # a host
    rf"(?:\*|[a-z0-9._+'-]+)@{_DOMAIN}",  # an address
    r"[\w.-]+/[^*\s]+",  # a tool
    r"[\w.-]+:(?!//)[^*]+(?:/\*)?",  # a place that only its server knows
)


class FlowSettings(Section, frozen=True, kw_only=True):
    """Where a caller may still send after reading untrusted and private content."""

    trusted_destinations: tuple[str, ...] = ()
    """The places that a call may send to without being held. Each is a host, an email address,
    `SERVER/TOOL` or `SERVER:PLACE`."""
    idle_seconds: Seconds = 3600
    """Mantlet forgets that a caller has read untrusted or private content after this many seconds
    without a call."""


def check(flow: FlowSettings) -> None:
    for n, entry in enumerate(flow.trusted_destinations):
        has_port = re.fullmatch(r"(?:localhost|[\w-]*\.[\w.-]*):\d+", entry)
        if has_port or not any(
            re.fullmatch(form, entry, re.ASCII | re.IGNORECASE) for form in _FORMS
        ):
            raise ConfigError(
                ("flow", "trusted_destinations", n),
                f"{entry!r} is no destination. Write a host with no scheme or port (example.com, "
                "*.example.com), an address (*@example.com), SERVER/TOOL or SERVER:PLACE.",
            )
