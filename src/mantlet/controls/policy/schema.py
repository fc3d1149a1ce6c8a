"""Mantlet's schema, with an entity type for each kind of record."""

import os
import re
from collections.abc import Mapping

import cedarpy

from mantlet.config.declared import Declared, DeclaredArgument
from mantlet.config.records import RecordSettings
from mantlet.config.text import read_text
from mantlet.model import Json, SetupError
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
_DECLARED_TYPES = {
    "string": "String",
    "integer": "Long",
    "boolean": "Bool",
    "decimal": "decimal",
    "strings": "Set<String>",
    "domains": "Set<String>",
}
_UNNAMEABLE = re.compile(r'["\\]|^$|^__(entity|extn|expr)$')
"""The last three mark other values in Cedar's JSON."""

_CEDARS_OWN = re.compile(
    "Action|Bool|Boolean|Entity|Extension|Long|Set|String|datetime|decimal|duration|ipaddr"
    "|true|false|if|then|else|in|is|like|has|principal|action|resource|context"
)
_DATA = "resource: [Table, "


def build(records: Mapping[str, RecordSettings], declared: Declared) -> cedarpy.Schema:
    text = read_text(os.path.join(os.path.dirname(__file__), "schema.cedarschema"))
    built_in = re.findall(r"^(?:entity|type) (\w+)", text, re.MULTILINE)
    for kind, record in records.items():
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", kind):
            raise _setup_error(kind, "a kind's name must be a letter, then letters, digits or _")
        if kind in built_in or _CEDARS_OWN.fullmatch(kind):
            raise _setup_error(kind, "the policy language already uses this name")
        text = text.replace(_DATA, f"{_DATA}{kind}, ") + _declaration(kind, record)
    claims = {name: _DECLARED_TYPES[kind] for name, kind in declared.claims}
    filled = {"claims": claims, "args": _nested(declared.arguments)}
    text = re.sub(
        r"\b(claims|args): \{\}", lambda at: f"{at[1]}: {_record(filled[at[1]])}", text, count=2
    )
    return cedarpy.Schema.from_str(text)


def _nested(arguments: tuple[DeclaredArgument, ...]) -> Json:
    """Cedar's type for each name. All tools share one context, so they must agree on it."""
    types: Json = {}
    for one in arguments:
        *outer, last = one.name.split(".")
        record, cedar = types, _DECLARED_TYPES[one.type]
        for key in outer:
            record = record.setdefault(key, {}) if type(record) is dict else record
        if type(record) is not dict or record.setdefault(last, cedar) != cedar:
            other = next(
                other
                for other in arguments
                if f"{one.name}.".startswith(f"{other.name}.")
                or other.name.startswith(f"{one.name}.")
            )
            raise SetupError(
                printable(
                    f'{other.tool} exposes {other.name} as "{other.type}", and {one.tool} exposes '
                    f'{one.name} as "{one.type}". A name in context.args has one type for all '
                    'tools. Give both one type ("decimal" takes whole numbers too, and "strings" '
                    "one string), or expose only one."
                )
            )
    return types


def _record(types: Json) -> str:
    """A call or a token may lack any attribute, so a rule must test each with `has`."""
    fields = []
    for name, cedar in types.items():
        if not name.isprintable() or _UNNAMEABLE.search(name):
            problem = f"a policy cannot name {name!r}. Remove it from `expose` or auth.claims."
            raise SetupError(printable(problem))
        fields.append(f'"{name}"?: {_record(cedar) if type(cedar) is dict else cedar}')
    return f"{{ {', '.join(fields)} }}"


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
