"""The config's JSON Schema, for editors. It is made from the Structs that the loader uses.

msgspec describes each plain value. Tables are walked here, for the reason given in `decoding`.
A key's description is the docstring beneath its field. A tag's is the docstring of its class.
"""

import ast
import inspect
import json
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import Any, get_args, get_origin

import msgspec
from msgspec import Struct

from mantlet.config.decoding import alternatives
from mantlet.config.servers import KINDS
from mantlet.config.settings import PlainArgument, ServerSettings, Settings
from mantlet.model import Json


def text() -> str:
    # Only keywords of draft 7, which more editors read than later drafts.
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Mantlet config"}
    return json.dumps(about | _table(Settings), indent=2) + "\n"


def _value(kind: Any) -> Json:
    members = alternatives(kind)
    if all(isinstance(member, type) and issubclass(member, Struct) for member in members):
        tables = [_table(member) for member in members]
        return tables[0] if len(tables) == 1 else {"anyOf": tables}
    if get_origin(members[0]) is dict:
        return {"type": "object", "additionalProperties": _value(get_args(members[0])[1])}
    return msgspec.json.schema(reduce(or_, members))


def _table(kind: type[Struct]) -> Json:
    described: dict[str, str] = {}
    for base in reversed(kind.__mro__[: kind.__mro__.index(Struct)]):
        described |= docstrings(base)
    keys: Json = {}
    required = []
    if tag_field := kind.__struct_config__.tag_field:
        keys[tag_field] = {
            "description": " ".join((kind.__doc__ or "").split()),
            "enum": [kind.__struct_config__.tag],
        }
        required.append(tag_field)
    for field in msgspec.structs.fields(kind):
        key = {"description": described.get(field.name, ""), **_value(field.type)}
        keys[field.encode_name] = key
        if field.required:
            required.append(field.encode_name)
        elif isinstance(field.default, str | int | float):
            key["default"] = field.default
    table: Json = {"type": "object", "properties": keys, "additionalProperties": False}
    if required:
        table["required"] = required
    if kind is PlainArgument:
        table["minProperties"] = 1
    if kind is ServerSettings:
        table["oneOf"] = [{"required": [word]} for word in KINDS]
    return table


def docstrings(kind: type) -> dict[str, str]:
    """By attribute, the string beneath it, which Python does not keep."""
    tree = ast.parse(inspect.getsource(inspect.getmodule(kind) or kind))
    own = next(
        node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == kind.__name__
    )
    found = {}
    for pair in pairwise(own.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(words))):
                found[name] = " ".join(words.split())
    return found
