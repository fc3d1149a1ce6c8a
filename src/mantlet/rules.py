"""What each rule id means, and what the operator can do about it. The text is in rules.toml."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import NamedTuple


class RuleHelp(NamedTuple):
    """Why a rule id is given, and what the operator can change."""

    cause: str
    remedy: str


@cache
def table() -> dict[str, RuleHelp]:
    """By rule id. The file is read on first use, so never while a call is decided."""
    families = tomllib.loads(files("mantlet").joinpath("rules.toml").read_text("utf-8"))
    return {
        f"{family}.{name}": RuleHelp(**sentences)
        for family, members in families.items()
        for name, sentences in members.items()
    }


def remedy(rule: str | None) -> str | None:
    """None if there is no such rule, as when another version wrote the audit record."""
    found = table().get(rule or "")
    return found.remedy if found else None
