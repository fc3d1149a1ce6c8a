"""A stdio MCP server that does as little as it can, so that what stands before it shows.

`echo` returns its text, and `document` a large one. `counts` returns how many requests of each
method this process has had. `echo.py N` lists N more tools, each of which echoes too.
"""

import json
import sys
from collections import Counter

STATELESS = "2026-07-28"
INFO = {"name": "echo", "version": "1"}
CAPABILITIES = {"tools": {}}
CACHEABLE = {"ttlMs": 3_600_000, "cacheScope": "public"}
TOOLS = [
    {
        "name": "echo",
        "description": "Returns the text.",
        "inputSchema": {
            "type": "object",
            "properties": {"text": {"type": "string"}},
            "required": ["text"],
            "additionalProperties": False,
        },
    },
    {"name": "counts", "description": "Counts requests.", "inputSchema": {"type": "object"}},
    {"name": "document", "description": "Returns a long text.", "inputSchema": {"type": "object"}},
]


def call(name, arguments, counts):
    if name != "document":
        text = json.dumps(counts) if name == "counts" else arguments["text"]
        return {"content": [{"type": "text", "text": text}]}
    from documents import STRUCTURED, document, rows

    kind, size, turn = arguments["kind"], arguments["size"], arguments["turn"]
    if kind == STRUCTURED:
        return {"content": [{"type": "text", "text": str(turn)}], "structuredContent": rows(size)}
    return {"content": [{"type": "text", "text": document(kind, size) + " " * (turn % 64)}]}


def answer(method, params, counts):
    stateless = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    if method == "tools/call":
        result = call(params["name"], params.get("arguments"), counts)
    elif method == "tools/list":
        result = {"tools": TOOLS, **(CACHEABLE if stateless else {})}
    elif method == "initialize":
        version = params["protocolVersion"]
        result = {"protocolVersion": version, "capabilities": CAPABILITIES, "serverInfo": INFO}
    elif method == "server/discover":
        result = {"supportedVersions": [STATELESS], "capabilities": CAPABILITIES, **CACHEABLE}
        result["_meta"] = {"io.modelcontextprotocol/serverInfo": INFO}
    elif method == "ping":
        result = {}
    else:
        return {"error": {"code": -32601, "message": "Method not found"}}
    return {"result": {**result, "resultType": "complete"} if stateless else result}


def main():
    for number in range(int(sys.argv[1]) if sys.argv[1:] else 0):
        TOOLS.append({**TOOLS[0], "name": f"echo_{number}", "description": f"Is tool {number}."})
    counts = Counter()
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" in request:
            counts[request["method"]] += 1
            reply = answer(request["method"], request.get("params") or {}, counts)
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
