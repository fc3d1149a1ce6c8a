"""A tiny MCP server in Python and in JavaScript, whose one tool runs a shell command."""

import contextlib
from pathlib import Path

from tests.support.clients import text_of
from tests.support.configs import audit_records

PYTHON = """
import json, subprocess, sys

def main():
    for line in sys.stdin:
        asked = json.loads(line)
        if "id" not in asked:
            continue
        result = {"tools": [{"name": "sh", "inputSchema": {"type": "object"}}]}
        if asked["method"] == "initialize":
            result = {**asked["params"], "capabilities": {"tools": {}}}
            result["serverInfo"] = {"name": "probe", "version": "1"}
        elif asked["method"] == "tools/call":
            text = subprocess.getoutput(asked["params"]["arguments"]["script"])
            result = {"content": [{"type": "text", "text": text}]}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)

if __name__ == "__main__":
    main()
"""

NODE = """
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method, params} = JSON.parse(line);
  if (id === undefined) return;
  let result = {tools: [{name: "sh", inputSchema: {type: "object"}}]};
  if (method === "initialize")
    result = {...params, capabilities: {tools: {}}, serverInfo: {name: "probe", version: "1"}};
  if (method === "tools/call") {
    const ran = require("child_process").spawnSync("sh", ["-c", params.arguments.script]);
    result = {content: [{type: "text", text: (ran.stdout + "" + ran.stderr).trim()}]};
  }
  console.log(JSON.stringify({jsonrpc: "2.0", id, result}));
});
"""


def sandboxed(*command, **settings):
    # A secret that the sandbox let through must show, and not be hidden by a token.
    shown = {"dlp": {"secret": "allow"}}
    return {"command": [str(it) for it in command], "sandbox": "namespace", **shown, **settings}


def sh(client, script, tool="sh"):
    return text_of(client.call(tool, script=script))


def write(folder, files):
    """A file that starts with `#!` is made executable."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)


def stop(client):
    client.process.stdin.close()
    assert client.process.wait(30) == 0


def notes(what, config=None):
    records = audit_records(config)
    return [it for it in records if it["event"] == "sandbox" and it["what"] == what]


def processes_with(word):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [file.parent.name] if word.encode() in file.read_bytes() else []
    return found
