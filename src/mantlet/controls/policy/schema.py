"""Mantlet's schema, with an entity type for each kind of record."""

import os
import re
from collections.abc import Mapping

import cedarpy

from mantlet.config.records import RecordSettings
from mantlet.config.text import read_text
from mantlet.model import SetupError
from mantlet.system.text import printable

# By an attribute's type in the config: Cedar's type for one value, and whether it is a set.
ATTRIBUTE_TYPES = {
    "string": ("String", False),
    "integer": ("Long", False),
    "boolean": ("Bool", False),
    "strings": ("String", True),
    "user": ("User", False),
    "users": ("User", True),
    "team": ("Team", False),
    "teams": ("Team", True),
}

_CEDARS_OWN = re.compile(
    "Action|Bool|Boolean|Entity|Extension|Long|Set|String|datetime|decimal|duration|ipaddr"
    "|true|false|if|then|else|in|is|like|has|principal|action|resource|context"
)
_DATA = "resource: [Table, "


def build(records: Mapping[str, RecordSettings]) -> cedarpy.Schema:
    text = read_text(os.path.join(os.path.dirname(__file__), "schema.cedarschema"))
    built_in = re.findall(r"^(?:entity|type) (\w+)", text, re.MULTILINE)
    for kind, record in records.items():
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", kind):
            raise _setup_error(kind, "a kind's name must be a letter, then letters, digits or _")
        if kind in built_in or _CEDARS_OWN.fullmatch(kind):
            raise _setup_error(kind, "the policy language already uses this name")
        text = text.replace(_DATA, f"{_DATA}{kind}, ") + _declaration(kind, record)
    return cedarpy.Schema.from_str(text)


def _declaration(kind: str, record: RecordSettings) -> str:
    """Attributes are declared as required, so that a rule need not guard each with `has`."""
    types = {"name": "String"}
    for name, given in record.attributes.items():
        if not name.isprintable() or re.search(r'["\\]', name):
            raise _setup_error(kind, f"a policy cannot name the attribute {name!r}")
        one, many = ATTRIBUTE_TYPES[given]
        types[name] = f"Set<{one}>" if many else one
    fields = ", ".join(f'"{name}": {cedar}' for name, cedar in types.items())
    return f"entity {kind} {{ {fields} }};\n"


def _setup_error(kind: str, problem: str) -> SetupError:
    return SetupError(printable(f"records.{kind}: {problem}. Rename it."))
