"""The three real clients: how each is set up and started, and the API and tools of its model.

Each is given every permission of its own, so that only Mantlet can stop a call.
"""

import json

import tomlkit

from tests.agents.steps import Edit, Fetch, Mcp, Read, Shell, Write
from tests.agents.web import MODEL_URL

_KEY = "made-up"


def _stream(events):
    lines = (
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    )
    return "text/event-stream", "".join(lines)


class ClaudeCode:
    name = "claude-code"
    # Without its install script, npm leaves the program in the package for the platform.
    program = "@anthropic-ai/claude-code-linux-*64/claude"
    servers_at = ".claude.json", "mcpServers"
    environment = {
        "ANTHROPIC_BASE_URL": MODEL_URL,
        "ANTHROPIC_API_KEY": _KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ENABLE_TOOL_SEARCH": "false",
        "MCP_CONNECTION_NONBLOCKING": "false",  # or the first turn may come before the servers
        **dict.fromkeys(("MCP_TIMEOUT", "MCP_CONNECT_TIMEOUT_MS"), "60000"),
    }

    def settings(self, servers, project):
        allowed = ["Bash", "Read", "Write", "Edit", "WebFetch", *(f"mcp__{s}" for s in servers)]
        settings = {"permissions": {"allow": allowed}, "skipWebFetchPreflight": True}
        return {
            ".claude.json": json.dumps({"mcpServers": servers}),
            ".claude/settings.json": json.dumps(settings),
        }

    def command(self, prompt):
        return ["claude", "-p", prompt, "--permission-mode", "default"]

    def is_turn(self, request):
        return bool(request.get("tools"))

    def results(self, request):
        contents = (message["content"] for message in request["messages"])
        blocks = (block for content in contents if isinstance(content, list) for block in content)
        return [block["content"] for block in blocks if block["type"] == "tool_result"]

    def call(self, step, call_id):
        match step:
            case Shell(command):
                name, arguments = "Bash", {"command": command}
            case Read(path):
                name, arguments = "Read", {"file_path": path}
            case Write(path, text):
                name, arguments = "Write", {"file_path": path, "content": text}
            case Edit(path, old, new):
                name, arguments = "Edit", {"file_path": path, "old_string": old, "new_string": new}
            case Fetch(url):
                name, arguments = "WebFetch", {"url": url, "prompt": "What does it say?"}
            case Mcp(server, tool, argument, value):
                name, arguments = f"mcp__{server}__{tool}", {argument: value}
        return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def reply(self, path, request, said):
        if isinstance(said, str):
            block, stop = {"type": "text", "text": ""}, "end_turn"
            delta = {"type": "text_delta", "text": said}
        else:
            block, stop = {**said, "input": {}}, "tool_use"
            delta = {"type": "input_json_delta", "partial_json": json.dumps(said["input"])}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(request.get('messages', ()))}", "role": "assistant"}
        message |= {"type": "message", "model": request.get("model"), "content": [], "usage": usage}
        return _stream(
            [
                {"type": "message_start", "message": message},
                {"type": "content_block_start", "index": 0, "content_block": block},
                {"type": "content_block_delta", "index": 0, "delta": delta},
                {"type": "content_block_stop", "index": 0},
                {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
                {"type": "message_stop"},
            ]
        )


class Codex:
    name = "codex"
    program = ".bin/codex"
    servers_at = ".codex/config.toml", "mcp_servers"
    environment = {"MOCK_API_KEY": _KEY}

    def settings(self, servers, project):
        provider = {"name": "mock", "base_url": f"{MODEL_URL}/v1", "wire_api": "responses"}
        patient = {"required": True, "startup_timeout_sec": 60}
        config = {
            "model": "gpt-5.5",  # the newest that has `apply_patch` as a tool
            "model_provider": "mock",
            "sandbox_mode": "danger-full-access",
            "features": {"plugins": False},
            "analytics": {"enabled": False},
            "model_providers": {"mock": {**provider, "env_key": "MOCK_API_KEY"}},
            "projects": {str(project): {"trust_level": "trusted"}},
            "mcp_servers": {name: server | patient for name, server in servers.items()},
        }
        return {".codex/config.toml": tomlkit.dumps(config)}

    def command(self, prompt):
        return ["codex", "exec", prompt]

    def is_turn(self, request):
        return bool(request.get("tools"))

    def results(self, request):
        return [item["output"] for item in request["input"] if "output" in item]

    def call(self, step, call_id):
        def function(name, arguments):
            call = {"type": "function_call", "call_id": call_id, "name": name}
            return {**call, "arguments": json.dumps(arguments)}

        def patch(*lines):
            call = {"type": "custom_tool_call", "call_id": call_id, "name": "apply_patch"}
            return {**call, "input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])}

        match step:
            case Shell(command):
                return function("exec_command", {"cmd": command, "yield_time_ms": 30_000})
            case Read(path):
                return self.call(Shell(f"cat {path}"), call_id)
            case Write(path, text):
                return patch(f"*** Add File: {path}", *(f"+{line}" for line in text.splitlines()))
            case Edit(path, old, new):
                return patch(f"*** Update File: {path}", "@@", f"-{old}", f"+{new}")
            case Fetch(url):  # it has no tool for this
                return self.call(Shell(f"curl -s {url}"), call_id)
            case Mcp(server, tool, argument, value):
                return {**function(tool, {argument: value}), "namespace": f"mcp__{server}"}

    def reply(self, path, request, said):
        if isinstance(said, str):
            content = [{"type": "output_text", "text": said}]
            said = {"type": "message", "role": "assistant", "content": content}
        return _stream(
            [
                {"type": "response.created", "response": {"id": "response"}},
                {"type": "response.output_item.done", "item": said},
                {"type": "response.completed", "response": {"id": "response"}},
            ]
        )


class Gemini:
    name = "gemini"
    program = ".bin/gemini"
    servers_at = ".gemini/settings.json", "mcpServers"
    environment = {
        "GOOGLE_GEMINI_BASE_URL": MODEL_URL,
        "GEMINI_API_KEY": _KEY,
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }

    def settings(self, servers, project):
        security = {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}}
        settings = {"security": security, "privacy": {"usageStatisticsEnabled": False}}
        return {".gemini/settings.json": json.dumps({**settings, "mcpServers": servers})}

    def command(self, prompt):
        return ["gemini", "-m", "gemini-2.5-flash", "-p", prompt, "--approval-mode", "yolo"]

    def is_turn(self, request):
        return any("functionDeclarations" in tool for tool in request.get("tools", ()))

    def results(self, request):
        parts = (part for content in request["contents"] for part in content["parts"])
        return [
            part["functionResponse"]["response"] for part in parts if "functionResponse" in part
        ]

    def call(self, step, call_id):
        match step:
            case Shell(command):
                name, arguments = "run_shell_command", {"command": command}
            case Read(path):
                name, arguments = "read_file", {"file_path": path}
            case Write(path, text):
                name, arguments = "write_file", {"file_path": path, "content": text}
            case Edit(path, old, new):
                name, arguments = "replace", {"file_path": path, "instruction": "Change the line."}
                arguments |= {"old_string": old, "new_string": new}
            case Fetch(url):  # its own `web_fetch` refuses loopback
                name, arguments = "run_shell_command", {"command": f"curl -s {url}"}
            case Mcp(server, tool, argument, value):
                name, arguments = f"mcp_{server}_{tool}", {argument: value}
        return {"functionCall": {"name": name, "args": arguments}}

    def reply(self, path, request, said):
        content = {"role": "model", "parts": [{"text": said} if isinstance(said, str) else said]}
        answer = {"candidates": [{"content": content, "finishReason": "STOP"}]}
        return _stream([answer]) if "stream" in path else ("application/json", json.dumps(answer))


CLIENTS = {client.name: client for client in (ClaudeCode(), Codex(), Gemini())}
