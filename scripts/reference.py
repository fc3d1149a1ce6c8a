"""Write the generated parts of docs/reference from the code.

.venv/bin/python scripts/reference.py

Each page has one part between two markers. The text around it is written by hand.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from mantlet import rules
from mantlet.cli import COMMANDS, parser_for
from mantlet.config import json_schema, profiles

ROOT = Path(__file__).resolve().parents[1]
START, END = "<!-- Generated from here. -->", "<!-- Generated up to here. -->"

FAMILIES = {
    "Paths and names": "path",
    "Shell commands": "shell",
    "A coding agent's own tools": "agent",
    "SQL": "sql",
    "URLs": "url",
    "Tools and their arguments": "schema tool",
    "The policy, records, approvals and the state": "policy",
    "Flow": "flow",
    "Private data": "dlp",
    "Changed and suspicious tools": "pin",
    "Anomalies": "anomaly",
    "Limits": "limit",
    "Sandboxes": "sandbox",
    "Tokens": "auth",
    "Messages and HTTP": "wire",
    "Findings of `doctor`": "server config hook package secret unguarded tools mode pins state",
}
HEADINGS = {family: heading for heading, names in FAMILIES.items() for family in names.split()}
TYPES = {
    "string": ("text", "texts"),
    "integer": ("integer", "integers"),
    "number": ("number", "numbers"),
    "boolean": ("`true` or `false`", "booleans"),
}
PLACEHOLDERS = {"records": "KIND", "tools": "TOOL", "args": "ARGUMENT", "resources": '"TEMPLATE"'}


def table(columns, rows):
    def cell(text):
        # Outside code, < would start a tag and * would start emphasis.
        escaped = re.sub(r"(`[^`]*`)|[<*]", lambda found: found[1] or "\\" + found[0], text)
        return " ".join(escaped.split()).replace("|", "\\|")

    lines = [f"| {' | '.join(map(cell, row))} |" for row in (columns, *rows)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]])


def grouped(columns, rows):
    """A table for each heading. Each row starts with its heading."""
    for heading in dict.fromkeys(row[0] for row in rows):
        yield f"## {heading}"
        yield table(columns, [row[1:] for row in rows if row[0] == heading])


def either(words):
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def sentence(text):
    return text[:1].upper() + text[1:].removesuffix(".") + "."


def rule_tables():
    rows = [
        (HEADINGS[rule.partition(".")[0]], f"`{rule}`", *sentences)
        for rule, sentences in rules.table().items()
    ]
    return grouped(("Rule", "Cause", "What you can do"), rows)


def limit_tables():
    sys.path.insert(0, str(ROOT))
    from tests.bounds.rows import GROUPS, rows_in

    rows = [
        (
            row.where,
            row.what,
            figure(row.value, is_bytes=row.what.startswith("Bytes")),
            f"`{row.key}`" if row.key else "",
            f"`{row.past}`" if row.past == row.rule else row.past,
        )
        for group in GROUPS
        for row in rows_in(group)
    ]
    return grouped(("What", "Limit", "Key", "Past it"), rows)


def figure(value, *, is_bytes):
    if value is None:
        return "None"
    for unit, size in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if is_bytes and value % size == 0:
            return f"{value // size:,} {unit}"
    return f"{int(value) if value == int(value) else value:,}"


def config_tables(schema=None, path=()):
    """The table of one section's keys, and then those of the sections inside it."""
    schema = schema or json.loads(json_schema.text())
    yield f"## `[{'.'.join(path)}]`" if path else "## Top level"
    if "anyOf" in schema:
        yield from guard_tables(schema["anyOf"], is_for_tools="tools" in path)
        return
    yield key_table(schema)
    for key, value in schema["properties"].items():
        each = value.get("additionalProperties") or {}
        if is_section(value):
            yield from config_tables(value, (*path, key))
        elif is_section(each):
            yield from config_tables(each, (*path, key, PLACEHOLDERS.get(key, "NAME")))


def guard_tables(variants, *, is_for_tools):
    """The keys that all guards share, and then each guard's own."""
    guards = {
        variant["properties"]["guard"]["enum"][0]: variant
        for variant in variants
        if "guard" in variant["properties"]
    }
    choices = either([f'`"{name}"`' for name in guards])
    if not is_for_tools:
        yield f"`guard` is {choices}, with the keys that it has for a tool's argument."
        return
    shared = set.intersection(*(set(guard["properties"]) for guard in guards.values()))
    yield f"`guard` is {choices}. Every guard takes these keys."
    yield key_table(guards["path"], shared - {"guard"})
    for name, guard in guards.items():
        yield f'### `guard = "{name}"`'
        yield guard["properties"]["guard"]["description"]
        if own := guard["properties"].keys() - shared:
            yield key_table(guard, own)


def is_section(schema):
    return "properties" in schema or any(map(is_section, schema.get("anyOf", ())))


def key_table(schema, only=None):
    rows = []
    for key, value in schema["properties"].items():
        default = f"`{json.dumps(value['default'])}`" if "default" in value else ""
        default = "required" if key in schema.get("required", ()) else default
        if only is None or key in only:
            rows.append((f"`{key}`", type_of(value), default, value["description"]))
    return table(("Key", "Type", "Default", "Meaning"), rows)


def type_of(schema, *, plural=False):
    match schema:
        case _ if is_section(schema):
            return "tables" if plural else "table"
        case {"anyOf": choices}:
            return either([type_of(choice, plural=plural) for choice in choices])
        case {"enum": choices}:
            return either([f"`{json.dumps(choice)}`" for choice in choices])
        case {"items": item}:
            return f"list{'s' * plural} of {type_of(item, plural=True)}"
        case {"additionalProperties": value}:
            return f"table{'s' * plural} of {type_of(value, plural=True)}"
    bounds = {"exclusiveMinimum": "above", "minimum": "from", "maximum": "up to"}
    said = [f"{words} {schema[bound]:,}" for bound, words in bounds.items() if bound in schema]
    return " ".join([TYPES[schema["type"]][plural], *said])


def command_tables():
    """argparse's own help is not used: it varies with Python's version and the terminal."""
    commands = parser_for(list(COMMANDS)).commands
    links = [(f"[`{name}`](#mantlet-{name})", sentence(COMMANDS[name])) for name in commands]
    yield table(("Command", "What it does"), links)
    for name, parser in commands.items():
        yield f"## `mantlet {name}`"
        about = parser.description.partition("\nexamples:")[0]
        yield from (" ".join(part.split()) for part in about.strip().split("\n\n"))
        if parser.usage:
            forms = (parser.usage % {"prog": parser.prog}).splitlines()
            yield "\n".join(f"- `{form.strip()}`" for form in forms)
        yield from argument_table(parser)
        for argument in parser.arguments:
            for action in getattr(argument, "_choices_actions", ()):
                yield f"### `mantlet {name} {action.dest}`"
                yield sentence(action.help)
                yield from argument_table(parser.commands[action.dest])


def argument_table(parser):
    rows = [
        (f"`{spelling(argument)}`", sentence(argument.help % vars(argument)))
        for argument in parser.arguments
        if argument.dest != "help"
        and argument.help != argparse.SUPPRESS
        and not isinstance(argument.choices, dict)
    ]
    if rows:
        yield table(("Argument", "Meaning"), rows)


def spelling(argument):
    value = argument.metavar or "|".join(argument.choices or ()) or argument.dest.upper()
    forms = {0: "", "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}
    forms[argparse.REMAINDER] = f"-- {value}..."
    return f"{', '.join(argument.option_strings)} {forms.get(argument.nargs, value)}".strip()


def catalogue_tables():
    entries = {name: profiles.named(name, auto=True) for name in profiles.names()}
    entries = {f"`{name}`": entry for name, entry in entries.items() if entry.title}
    yield "## Servers"
    rows = [
        (
            name,
            entry.title,
            code((entry.packages or entry.executables)[:1]),
            entry.version or "Not checked",
            code(entry.urls),
        )
        for name, entry in entries.items()
    ]
    yield table(("Profile", "Server", "Package", "Checked version", "Hosted at"), rows)
    yield "## What each gets"
    rows = [(name, *protection(entry), entry.gaps) for name, entry in entries.items()]
    yield table(("Profile", "Guards", "Labels", "Held tools", "Gaps"), rows)
    yield "## Hosts and sandboxes"
    rows = [
        (
            name,
            code(entry.hosts),
            f"No: it needs {entry.sandbox_would_lack}" if entry.sandbox_would_lack else "Yes",
        )
        for name, entry in entries.items()
    ]
    yield table(("Profile", "Hosts", "Sandboxed by `init`"), rows)


def protection(profile):
    """The kinds of guard and label that a profile uses, and the tools that it holds."""
    tools = profile.tools.values()
    guards = {guard.__struct_config__.tag for tool in tools for guard in tool.args.values()}
    labels = {label for tool in tools for label in tool.labels or ()}
    held = [
        f"`{name}`" + ("" if tool.destructive is True else f" (by {code(tool.destructive)})")
        for name, tool in sorted(profile.tools.items())
        if tool.destructive
    ]
    return ", ".join(sorted(guards)), ", ".join(sorted(labels)), ", ".join(held)


def code(words):
    return ", ".join(f"`{word}`" for word in words)


PARTS = {
    "catalogue": catalogue_tables,
    "config": config_tables,
    "commands": command_tables,
    "limits": limit_tables,
    "rules": rule_tables,
}


def file_of(name):
    return ROOT / "docs/reference" / f"{name}.md"


def page(name):
    """The page as it should be."""
    before, rest = file_of(name).read_text("utf-8").split(START)
    _, after = rest.split(END)
    return "\n\n".join([before + START, *PARTS[name](), END + after])


if __name__ == "__main__":
    for name in PARTS:
        file_of(name).write_text(page(name), "utf-8", newline="\n")
