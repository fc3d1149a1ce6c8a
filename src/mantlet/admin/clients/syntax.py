"""Decodes the two formats that clients use: JSON with comments and trailing commas, and TOML."""

import json
import re
import tomllib
from typing import Any

from mantlet.config.spans import JSON_COMMENT, JSON_STRING, Syntax

_COMMENTS = re.compile(rf"({JSON_STRING})|{JSON_COMMENT}", re.DOTALL)
_LAST_COMMAS = re.compile(rf"({JSON_STRING}|[\[{{]\s*+,)|,(?=\s*+[\]}}])", re.DOTALL)
_REMARK = re.compile(r"//.*|[_$]?comments?")
"""Keys that stand in for comments, and so are repeated."""


class Malformed(ValueError):
    """Its message quotes no value."""


def syntax_of(text: str) -> Syntax:
    return "json" if re.match(r'\s*+(?:[{/]|\[\s*+[{\]]|"\w+"\s*:|\Z)', text) else "toml"


def decode(text: str, syntax: Syntax) -> Any:
    if text.lstrip().startswith("```"):
        raise Malformed("starts with the ``` of a Markdown page")
    try:
        if syntax == "toml":
            return tomllib.loads(text)
        plain = _LAST_COMMAS.sub(_blank, _COMMENTS.sub(_blank, text))
        return json.loads(plain, object_pairs_hook=_once) if plain.strip() else {}
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise Malformed(
            f"not valid JSON: {cause} (at line {error.lineno}, column {error.colno})"
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise Malformed(f"not valid TOML: {error}") from None
    except RecursionError:
        raise Malformed("nested too deeply") from None
    except Malformed:
        raise
    except ValueError:
        raise Malformed("holds a number that is too long") from None


def _blank(match: re.Match[str]) -> str:
    if match[1] is not None:
        return match[1]
    if match[0].startswith("/*") and not match[0][2:].endswith("*/"):
        return match[0]
    return re.sub(r"[^\r\n]", " ", match[0])


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and not (_REMARK.fullmatch(key) and isinstance(value, str)):
            raise Malformed(f'the key "{key[:64]}" is given twice, so one of them is ignored')
        table[key] = value
    return table
