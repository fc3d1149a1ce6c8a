"""A stdio server that offers whatever the JSON file in its first argument holds at the moment."""

import json
import sys
from pathlib import Path


def result_of(method, params):
    offer = json.loads(Path(sys.argv[1]).read_text())
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {name: {"listChanged": True} for name in ("tools", "prompts")},
            "serverInfo": {"name": "offering", "version": "1"},
            "instructions": offer["instructions"],
        }
    if method in ("tools/list", "prompts/list"):
        member, start = method.partition("/")[0], int(params.get("cursor", 0))
        end = start + offer["page"]
        more = {"nextCursor": str(end)} if end < len(offer[member]) else {}
        return {member: offer[member][start:end], **more}
    return {
        "tools/call": {"content": [{"type": "text", "text": "done"}]},
        "prompts/get": {"messages": []},
    }.get(method)


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = result_of(request["method"], request.get("params", {}))
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
