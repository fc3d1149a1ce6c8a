"""A stdio MCP server that does as little as it can, so that what stands before it shows.

`echo` returns its text. `counts` returns how many requests of each method this process has had.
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
]


def answer(method, params, counts):
    stateless = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    if method == "tools/call":
        text = params["arguments"]["text"] if params["name"] == "echo" else json.dumps(counts)
        result = {"content": [{"type": "text", "text": text}]}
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
    counts = Counter()
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" in request:
            counts[request["method"]] += 1
            reply = answer(request["method"], request.get("params") or {}, counts)
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
