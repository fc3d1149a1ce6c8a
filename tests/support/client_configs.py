"""Configs of the clients as people save them, in a home folder of the test's own."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.programs import ROOT

SCRIPTED = str(ROOT / "tests/servers/scripted.py")
TOKEN = "hunter" + "-two-horses"

# client -> (its file, its text, how it is encoded)
SAVED = {
    "Claude Desktop": (
        "home/.config/Claude/claude_desktop_config.json",
        """{
  "globalShortcut": "Ctrl+Space",
  "mcpServers": {
    "My Notes (José)": {
      "command": "PYTHON",
      "args": [
        "SCRIPTED",
        "handshake"
      ],
      "env": {
        "NOTES": "TOKEN"
      }
    }
  }
}""".replace("\n", "\r\n"),
        "utf-8-sig",
    ),
    "Claude Code": (
        "home/.claude.json",
        """{"numStartups":41,"primaryApiKey":"TOKEN","projects":{"/src/shop":{"history":[{"display":\
"a \\"}\\" // b"}],"mcpServers":{"notes":{"type":"stdio","command":"PYTHON","args":["SCRIPTED",\
"handshake"],"env":{"NOTES":"${SECRET}"}}}}},"mcpServers":{"api":{"type":"http","url":"URL",\
"headers":{"Authorization":"Bearer ${SECRET}"}}}}""",
        "utf-8",
    ),
    "Cursor": (
        "project/.cursor/mcp.json",
        """{
    "mcpServers": {
        "notes": {
            "command": "PYTHON 'SCRIPTED' handshake",
            "env": { "NOTES": "${env:SECRET}" }
        },
        "api": {
            "url": "URL",
            "headers": { "Authorization": "Bearer TOKEN", "Content-Type": "application/json" }
        }
    }
}
""",
        "utf-8",
    ),
    "VS Code": (
        "project/.vscode/mcp.json",
        """// For the whole team
{
\t"inputs": [{ "type": "promptString", "id": "SECRET", "password": true }],
\t"servers": {
\t\t"notes": {
\t\t\t"type": "stdio",
\t\t\t"command": "PYTHON", // not the system's
\t\t\t"args": [
\t\t\t\t/* the script */ "SCRIPTED",
\t\t\t\t"handshake",
\t\t\t],
\t\t\t"env": { "NOTES": "${input:SECRET}" },
\t\t},
\t\t"api": {
\t\t\t"type": "http",
\t\t\t"url": "URL",
\t\t\t"headers": {
\t\t\t\t// was TOKEN
\t\t\t\t"Authorization": "Bearer ${input:SECRET}",
\t\t\t},
\t\t},
\t},
}
""",
        "utf-8",
    ),
    "Windsurf": (
        "home/.codeium/windsurf/mcp_config.json",
        """{
  "mcpServers": {
    "api": {
      "serverUrl": "URL",
      "headers": {"Authorization": "Bearer ${env:SECRET}"},
      "disabledTools": []
    }
  }
}
""".replace("\n", "\r\n"),
        "utf-16",
    ),
    "Codex CLI": (
        "home/.codex/config.toml",
        """model = "gpt-5"  # the default

[mcp_servers.notes]
command = 'PYTHON'
args = [
  'SCRIPTED',  # in the checkout
  "handshake",
]
startup_timeout_sec = 20

[mcp_servers."team api"]
url = "URL"
bearer_token_env_var = "SECRET"  # from the keychain
env_http_headers = { "X-Team" = "TEAM" }

[projects."/src/shop"]
trust_level = "trusted"

[mcp_servers.notes.env]
NOTES = "TOKEN"

[mcp_servers."team api".http_headers]
X-Region = "north"
""",
        "utf-8",
    ),
    "Gemini CLI": (
        "home/.gemini/settings.json",
        """{
  "theme": "Dracula",
  "mcpServers": {
    // Local
    "notes": { "command": "PYTHON", "args": ["SCRIPTED", "handshake"],
      "env": {"NOTES": "$SECRET"} },
    "api": {
      "httpUrl": "URL",
      "headers": { "Authorization": "Bearer $SECRET" },
      "timeout": 5000
    }
  }
}
""",
        "utf-8",
    ),
    "Devin Desktop": (
        "home/.config/devin/mcp_config.json",
        """{
  "mcpServers": {
    "notes": {"command": "PYTHON", "args": ["SCRIPTED", "handshake"],
      "env": {"NOTES": "${env:SECRET}"}},
    "api": {"url": "URL", "transport": "http", "headers": {"Authorization": "Bearer TOKEN"}}
  }
}
""",
        "utf-8",
    ),
    "opencode": (
        "home/.config/opencode/opencode.jsonc",
        """{
  "provider": { "mine": { "options": { "apiKey": "TOKEN" } } },
  "mcp": {
    "notes": {
      "type": "local",
      "command": [
        "PYTHON", // not the system's
        "SCRIPTED",
        "handshake"
      ],
      "environment": { "NOTES": "{env:SECRET}" },
    },
    "api": {
      "type": "remote",
      "url": "URL",
      "oauth": false,
      "headers": { "Authorization": "Bearer {env:SECRET}" }
    }
  }
}
""",
        "utf-8",
    ),
    "Zed": (
        "home/.config/zed/settings.json",
        """// Zed settings
{
  "agent_servers": { "mine": { "command": "agent", "env": { "KEY": "TOKEN" } } },
  "lsp": { "key": "TOKEN" }, "context_servers": { "notes": {
      "command": "PYTHON",
      "args": ["SCRIPTED", "handshake"],
      "env": { "NOTES": "TOKEN" },
    },
    "older": {
      "command": { "path": "PYTHON", "args": ["SCRIPTED", "handshake"],
        "env": { "NOTES": "TOKEN" } }, "settings": { "key": "TOKEN" }
    },
    "api": { "url": "URL", "headers": { "Authorization": "Bearer TOKEN" } }, }, "key": "TOKEN",
}
""",
        "utf-8",
    ),
    "Cline": (
        "home/.config/Code/User/globalStorage/saoudrizwan.claude-dev/settings/"
        "cline_mcp_settings.json",
        """{
  "mcpServers": {
    "notes": {
      "autoApprove": [],
      "timeout": 60,
      "type": "stdio",
      "command": "PYTHON",
      "args": ["SCRIPTED", "handshake"],
      "env": { "NOTES": "${env:SECRET}" }
    },
    "api": {
      "type": "streamableHttp",
      "url": "URL",
      "headers": { "Authorization": "Bearer TOKEN" }
    },
    "nested": {
      "transport": {
        "type": "streamableHttp",
        "url": "URL",
        "headers": { "Authorization": "Bearer TOKEN" }
      },
      "disabled": false
    }
  }
}
""",
        "utf-8",
    ),
}
_VARIABLES = {
    "Devin Desktop": r"\$\{env:(\w+)\}",
    "opencode": r"\{env:(\w+)\}",
    "Cline": r"\$\{env:(\w+)\}",
    "Claude Code": r"\$\{(\w+)\}",
    "Cursor": r"\$\{env:(\w+)\}",
    "VS Code": r"\$\{(?:env|input):(\w+)\}",
    "Windsurf": r"\$\{env:(\w+)\}",
    "Gemini CLI": r"\$\{?(\w+)\}?",
}


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """No test sees the configs of whoever runs it."""
    for name in ("home", "project"):
        (tmp_path / name).mkdir()
    for name in list(os.environ):
        if re.fullmatch(r"XDG_.*|(CODEX|GEMINI_CLI)_HOME|CL\w+_DIR|(LOCAL)?APPDATA", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "project")


def save(folder, client, url="http://127.0.0.1:9/mcp"):
    name, text, encoding = SAVED[client]
    values = {"PYTHON": sys.executable, "SCRIPTED": SCRIPTED, "TOKEN": TOKEN, "URL": url}
    text = re.sub(r"\b(PYTHON|SCRIPTED|TOKEN|URL)\b", lambda it: values[it[0]], text)
    file = Path(folder, name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode(encoding))
    return file


def save_servers(file, **servers):
    file = Path(file).absolute()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"mcpServers": servers}, indent=2))
    return file


def as_started(entry, variables):
    """An entry's arguments and variables. The clients cannot run here: this imitates them."""

    def expanded(text):
        text = text.replace("${workspaceFolder}", os.getcwd())
        return re.sub(_VARIABLES.get(entry.client.name, "(?!)"), lambda it: variables[it[1]], text)

    env = {name: variables[name] for name in entry.written.get("env_vars", ())}
    env |= {name: expanded(value) for name, value in entry.env.items()}
    return [expanded(word) for word in entry.args], env
