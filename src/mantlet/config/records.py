"""The `[records]` tables: kinds of record, and where their attributes come from."""

from typing import Literal

from mantlet.config.section import Section

AttributeType = Literal["string", "integer", "boolean", "strings", "user", "users", "team", "teams"]


class RecordSettings(Section, frozen=True, kw_only=True):
    attributes: dict[str, AttributeType] = {}


class FilterSettings(Section, frozen=True, kw_only=True):
    type: str


def resolve(name: str, record: RecordSettings, folder: str) -> RecordSettings:
    return record
