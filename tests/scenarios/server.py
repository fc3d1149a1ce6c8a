"""A stdio server whose tools are whatever a file says: python server.py TOOLS JOURNAL

No real server changes its tools or borrows a name on request. This one only notes its calls.
"""

import json
import sys
from pathlib import Path

tools, journal = map(Path, sys.argv[1:])


def answer(method, params):
    match method:
        case "initialize":
            about = {"serverInfo": {"name": tools.stem, "version": "1"}}
            about["capabilities"] = {"tools": {}}
            return {"result": {"protocolVersion": params["protocolVersion"], **about}}
        case "tools/list":
            return {"result": {"tools": json.loads(tools.read_text())}}
        case "tools/call":
            with journal.open("a") as file:
                print(json.dumps(params["arguments"]), file=file)
            return {"result": {"content": [{"type": "text", "text": "Done."}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for message in map(json.loads, sys.stdin):
    if "id" in message:
        reply = answer(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
