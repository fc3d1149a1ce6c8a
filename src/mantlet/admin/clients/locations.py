"""Where each client keeps its servers."""

import glob
import os
import re
import sys
from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct


class Client(StrEnum):
    CLAUDE_DESKTOP = "Claude Desktop"
    CLAUDE_CODE = "Claude Code"
    CURSOR = "Cursor"
    VS_CODE = "VS Code"
    WINDSURF = "Windsurf"
    CODEX = "Codex CLI"
    GEMINI = "Gemini CLI"
    OTHER = "MCP client"
    """A file in the common `mcpServers` layout that does not show whose it is."""


class Location(Struct, frozen=True):
    client: Client
    file: str


_IN_PROJECT = {
    ".mcp.json": Client.CLAUDE_CODE,
    ".cursor/mcp.json": Client.CURSOR,
    ".vscode/mcp.json": Client.VS_CODE,
    ".codex/config.toml": Client.CODEX,
    ".gemini/settings.json": Client.GEMINI,
}
_ENDINGS = {
    **_IN_PROJECT,
    "claude_desktop_config.json": Client.CLAUDE_DESKTOP,
    ".claude.json": Client.CLAUDE_CODE,
    "windsurf/mcp_config.json": Client.WINDSURF,
}


def find(project: str | None = None) -> list[Location]:
    """The configs that exist for this user and for `project`, by default the current folder."""
    folder = os.path.abspath(project or ".")
    in_project = ((client, os.path.join(folder, name)) for name, client in _IN_PROJECT.items())
    found: dict[str, Location] = {}
    for client, file in (*_of_user(), *in_project):
        if os.path.exists(file):
            found.setdefault(os.path.realpath(file), Location(client, os.path.abspath(file)))
    return list(found.values())


def client_of(file: str) -> Client | None:
    path = file.replace("\\", "/")
    return next((client for end, client in _ENDINGS.items() if path.endswith(f"/{end}")), None)


def project_of(file: str) -> str | None:
    """The folder that `file` is the project config of, if it is one."""
    for name in _IN_PROJECT:
        if match := re.fullmatch(rf"(.+)/{re.escape(name)}", file.replace("\\", "/")):
            folder = os.path.normpath(match[1])
            return None if folder == os.path.expanduser("~") else folder
    return None


def _of_user() -> Iterator[tuple[Client, str]]:
    home = os.path.expanduser("~")

    def folder(variable: str, default: str = "") -> str:
        return os.path.expanduser(os.environ.get(variable) or os.path.join(home, default))

    settings = {
        "darwin": f"{home}/Library/Application Support",
        "win32": folder("APPDATA", "AppData/Roaming"),
    }.get(sys.platform, folder("XDG_CONFIG_HOME", ".config"))
    # An MSIX install reads a private copy of the roaming folder.
    packaged = _matching(folder("LOCALAPPDATA", "AppData/Local"), "Packages/*Claude*/LocalCache")
    for roaming in (settings, *(f"{it}/Roaming" for it in packaged)):
        yield Client.CLAUDE_DESKTOP, f"{roaming}/Claude/claude_desktop_config.json"
    yield Client.CLAUDE_CODE, f"{folder('CLAUDE_CONFIG_DIR')}/.claude.json"
    yield Client.CURSOR, f"{home}/.cursor/mcp.json"
    editors = (f"{settings}/Code", f"{settings}/Code - Insiders", f"{home}/.vscode-server/data")
    for editor in editors:
        for profile in (f"{editor}/User", *_matching(editor, "User/profiles/*")):
            yield Client.VS_CODE, f"{profile}/mcp.json"
    yield Client.WINDSURF, f"{home}/.codeium/windsurf/mcp_config.json"
    yield Client.CODEX, f"{folder('CODEX_HOME', '.codex')}/config.toml"
    yield Client.GEMINI, f"{folder('GEMINI_CLI_HOME')}/.gemini/settings.json"


def _matching(folder: str, pattern: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))
