"""The echo server, with tools that give the gateway much to do.

`prepare` makes a large result and `export` returns it, so that making it is not timed. The other
tools take arguments that are costly to check, and do nothing.
"""

import echo
from documents import CONTACTS, contacts, document

CHOICES = [{"type": "integer", "minimum": n, "maximum": n} for n in range(300)]
SCHEMAS = {
    "prepare": {},
    "export": {},
    "numbers": {"values": {"type": "array", "items": {"anyOf": CHOICES}}},
    "store": {"data": {}},
    "query": {"sql": {"type": "string"}},
    "files": {"paths": {"type": "array"}},
    "shell": {"command": {"type": "string"}},
}
prepared = {}
plain_call = echo.call


def call(name, arguments, counts):
    if name == "export":
        return prepared
    if name == "prepare":
        kind, size = arguments["kind"], arguments["size"]
        made = contacts(kind, size, arguments["turn"]) if kind in CONTACTS else document(kind, size)
        prepared.clear()
        if isinstance(made, str):
            prepared["content"] = [{"type": "text", "text": made}]
        else:
            prepared.update(content=[], structuredContent=made)
    if name in SCHEMAS:
        return {"content": [{"type": "text", "text": "done"}]}
    return plain_call(name, arguments, counts)


if __name__ == "__main__":
    for name, properties in SCHEMAS.items():
        schema = {"type": "object", "properties": properties}
        echo.TOOLS.append({"name": name, "description": "Is heavy.", "inputSchema": schema})
    echo.call = call
    echo.main()
