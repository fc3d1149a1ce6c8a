"""One adapter for each client that has hooks, by the word that `mantlet hook` takes."""

from mantlet.hooks.adapters.claude_code import ClaudeCode
from mantlet.hooks.adapters.codex import Codex
from mantlet.hooks.adapters.cursor import Cursor
from mantlet.hooks.adapters.gemini import Gemini
from mantlet.hooks.event import Adapter

ADAPTERS: dict[str, Adapter] = {
    "claude-code": ClaudeCode(),
    "codex": Codex(),
    "gemini": Gemini(),
    "cursor": Cursor(),
}
