"""All that Mantlet knows of particular MCP clients. To add a client, add a row to `CLIENTS`.

`init`, `doctor` and `learn` find and read a client's config by its row, and the path guard holds
writes to the files that the row names. No other code may ask which client it has before it.
"""

from typing import Literal, NamedTuple

SETTINGS = "{settings}"
SETTINGS_FOLDERS = {
    "linux": (".config", "XDG_CONFIG_HOME"),
    "darwin": ("Library/Application Support", ""),
    "win32": ("AppData/Roaming", "APPDATA"),
}
"""By platform, what `{settings}` stands for in the home folder, and the variable that moves it."""
WORKSPACE = "${workspaceFolder}"
EACH_PROJECT = "*"
COMMON_KEYS: dict[str, tuple[tuple[str, ...], ...]] = {
    "json": (
        ("mcpServers",),
        ("servers",),
        ("mcp", "servers"),
        ("projects", EACH_PROJECT, "mcpServers"),
    ),
    "toml": (("mcp_servers",),),
}
"""Servers under these keys are read in any client's file, since people copy them between files."""
_SSE, _NEVER, _ALWAYS = "/sse$", "(?!)", ""


class VariableKeys(NamedTuple):
    """The keys of a client that expands nothing, in which an entry names its variables."""

    bearer: str
    """The variable that holds a remote server's token."""
    headers: str
    """A table of headers, each with the variable that holds it."""
    passed: str
    """The list of the only variables that a command is given."""


class Shape(NamedTuple):
    """How an entry says what to start. The defaults are the common way."""

    inside: str = ""
    """The key of the table that holds the rest, if the entry does not hold it itself."""
    command: str = "command"
    is_list: bool = False
    """Whether the command is a list of words, in place of a program and its `args`."""
    needs_args: bool = False
    """Whether `args` must be there even if it is empty."""
    env: str = "env"
    local_type: str = "stdio"
    remote_type: str = "http"


class HookSettings(NamedTuple):
    """Where and how a client is told to run `mantlet hook`."""

    word: str
    """The CLIENT of `mantlet hook CLIENT`."""
    file: str
    """In the home folder. The client counts as installed if this file's folder is there."""
    tool_events: tuple[str, ...]
    other_events: tuple[str, ...]
    """Those that are not about a tool, and so take no matcher."""
    is_grouped: bool = True
    """Whether an event lists groups, each with a matcher and its hooks, or the hooks themselves."""
    units_per_second: int = 1
    fail_closed: dict[str, object] = {}
    """The keys that make a hook that crashes block the call."""
    required: dict[str, object] = {}
    """What the file must have beside its hooks."""
    off_switches: dict[str, bool] = {}
    """Dotted keys, each with the value that keeps the hook from running."""
    off_list: str = ""
    """The dotted key of a list of commands that are not run."""
    switch_files: tuple[str, ...] = ()
    """Where switches are set, the strongest first. `./` is the project; else beside `file`."""
    trust_file: str = ""
    """Beside `file`: where the client notes which hooks the user trusts. It skips the others."""

    @property
    def events(self) -> tuple[str, ...]:
        return (*self.tool_events, *self.other_events)


class KnownClient(NamedTuple):
    """One client. The defaults describe the common layout, so a row says only what differs."""

    name: str
    short_name: str = "this client"

    # Its files. Writes to all of them are held.
    user_files: tuple[str, ...] = ()
    """Its configs in the home folder. Where one has a `*`, `settings_files` must cover it."""
    moved_by: tuple[str, str] = ("", "")
    """A variable, and the folder in the home folder that it stands in for."""
    project_file: str = ""
    more_project_files: tuple[str, ...] = ()
    endings: tuple[str, ...] = ()
    """Other ends of a path that show a config to be this client's."""
    general_file: str = ""
    """The config that has other settings too, and so may have no servers. Spaces part its names."""
    settings_files: dict[str, str] = {}
    """By folder, the other files and folders that say what it runs, with spaces between them."""
    hooks: HookSettings | None = None

    # The layout of a config.
    syntax: Literal["json", "toml"] = "json"
    keys: tuple[tuple[str, ...], ...] = (("mcpServers",),)
    """The keys that lead to each table of servers."""
    other_keys: tuple[str, ...] = ()
    """What a config may hold that is no MCP server, even if it looks like one."""

    # The keys of an entry. Most are recognised in the entries of every client.
    shape: Shape = Shape()
    nested_shape: Shape | None = None
    """Another way to write an entry, with a table inside it."""
    started_elsewhere: str = ""
    """If an entry may have neither a command nor a URL: what that means, and what to do."""
    telltale_keys: tuple[str, ...] = ()
    """Those that show a file of any name to be this client's."""
    url_keys: dict[str, str] = {"url": _SSE}
    """Those that mark a remote server, each with the paths at which the client takes it for SSE."""
    headers_key: str = "headers"
    allows_env_with_url: bool = True
    sign_in_keys: tuple[str, ...] = ()
    """Those with which the client itself signs in to a remote server."""
    disabled_by: tuple[str, bool] = ("disabled", True)
    env_keys: tuple[str, ...] = ()
    """Those beside `env` that give a command variables. They hold names, not values."""
    sandbox_keys: tuple[str, ...] = ()
    start_keys: dict[str, int] = {}
    """Those that set `start_seconds`, each with how many of its units make a second."""
    start_seconds: float = float("inf")
    """How long the client waits for a server to start."""

    # Variables and secrets.
    variable: str = "${NAME}"
    """How a config refers to a variable. Empty if the client expands none."""
    variable_keys: VariableKeys | None = None
    folder_variables: dict[str, str] = {"HOME": "~", "PWD": "."}
    """The variables that stand for the home folder, `~`, or for the open project, `.`."""
    project_folder: str = ""
    """What stands for the open project in an argument, if the client has one."""

    @property
    def project_files(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.project_file, *self.more_project_files)))

    @property
    def has_own_hook_file(self) -> bool:
        """Whether its hooks are in a file that holds no servers."""
        return self.hooks is not None and self.hooks.file not in self.user_files


OTHER = KnownClient(name="MCP client")
"""For a file in the common layout that does not show whose it is."""

_IN_EDITOR = "mcp.json settings.json profiles"
_EDITOR_FOLDERS = {"userHome": "~", "workspaceFolder": "."}
_OPENCODE = "opencode.json opencode.jsonc"
_DEVIN = "mcp_config.json mcp_config.local.json config.json config.local.json"
_CLINE = "User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json"

CLIENTS: tuple[KnownClient, ...] = (
    KnownClient(
        name="Claude Desktop",
        user_files=(
            "{settings}/Claude/claude_desktop_config.json",
            # An MSIX install reads a private copy of the roaming folder.
            "AppData/Local/Packages/*Claude*/LocalCache/Roaming/Claude/claude_desktop_config.json",
        ),
        moved_by=("LOCALAPPDATA", "AppData/Local"),
        endings=("claude_desktop_config.json",),
        general_file="claude_desktop_config.json",
        settings_files={"": "claude_desktop_config.json", "{settings}/Claude": "config.json"},
        variable="",
    ),
    KnownClient(
        name="Claude Code",
        user_files=(".claude.json",),
        moved_by=("CLAUDE_CONFIG_DIR", ".claude"),
        project_file=".mcp.json",
        general_file=".claude.json",
        settings_files={
            "": "managed-settings.json managed-mcp.json",
            ".claude": "settings.json settings.local.json .claude.json hooks plugins",
        },
        keys=(("mcpServers",), ("projects", EACH_PROJECT, "mcpServers")),
        hooks=HookSettings(
            word="claude-code",
            file=".claude/settings.json",
            tool_events=("PreToolUse", "PostToolUse", "PostToolUseFailure"),
            other_events=("UserPromptSubmit", "SessionStart"),
            fail_closed={"onFailure": "block"},
            off_switches={"disableAllHooks": True, "allowManagedHooksOnly": True},
            switch_files=(
                "/etc/claude-code/managed-settings.json",
                "/Library/Application Support/ClaudeCode/managed-settings.json",
                "./.claude/settings.local.json",
                "./.claude/settings.json",
                "settings.json",
            ),
        ),
        sign_in_keys=("oauth", "headersHelper"),
        project_folder=".",
    ),
    KnownClient(
        name="Cursor",
        user_files=(".cursor/mcp.json",),
        project_file=".cursor/mcp.json",
        settings_files={
            ".cursor": "hooks.json cli.json cli-config.json hooks",
            "{settings}/Cursor/User": _IN_EDITOR,
        },
        hooks=HookSettings(
            word="cursor",
            file=".cursor/hooks.json",
            tool_events=("preToolUse", "postToolUse", "postToolUseFailure"),
            other_events=("beforeSubmitPrompt",),
            is_grouped=False,
            fail_closed={"failClosed": True},
            required={"version": 1},
        ),
        sign_in_keys=("auth",),
        env_keys=("envFile",),
        variable="${env:NAME}",
        folder_variables=_EDITOR_FOLDERS,
        project_folder=WORKSPACE,
    ),
    KnownClient(
        name="VS Code",
        user_files=tuple(
            f"{editor}/User/{profile}mcp.json"
            for editor in ("{settings}/Code", "{settings}/Code - Insiders", ".vscode-server/data")
            for profile in ("", "profiles/*/")
        ),
        project_file=".vscode/mcp.json",
        settings_files={
            "": "*.code-workspace",
            ".vscode": "settings.json",
            ".vscode-server/data/User": _IN_EDITOR,
            ".vscode-server/data/Machine": "settings.json",
            "{settings}/Code/User": _IN_EDITOR,
            "{settings}/Code - Insiders/User": _IN_EDITOR,
            "{settings}/VSCodium/User": _IN_EDITOR,
        },
        keys=(("servers",), ("mcp", "servers")),
        other_keys=("inputs",),
        env_keys=("envFile",),
        sandbox_keys=("sandboxEnabled",),
        variable="${env:NAME}",
        folder_variables=_EDITOR_FOLDERS,
        project_folder=".",
    ),
    KnownClient(
        name="Windsurf",
        user_files=(".codeium/windsurf/mcp_config.json",),
        endings=("windsurf/mcp_config.json",),
        settings_files={
            ".codeium": "mcp_config.json hooks.json windsurf/hooks.json",
            ".windsurf": "mcp_config.json hooks.json",
            "{settings}/Windsurf/User": _IN_EDITOR,
        },
        telltale_keys=("serverUrl",),
        url_keys={"serverUrl": _SSE, "url": _SSE},
        variable="${env:NAME}",
    ),
    KnownClient(
        name="Codex CLI",
        short_name="Codex",
        user_files=(".codex/config.toml",),
        moved_by=("CODEX_HOME", ".codex"),
        project_file=".codex/config.toml",
        general_file="config.toml",
        settings_files={
            ".codex": "hooks.json hooks",
            "etc/codex": "config.toml managed_config.toml requirements.toml",
        },
        hooks=HookSettings(
            word="codex",
            file=".codex/hooks.json",
            tool_events=("PreToolUse", "PostToolUse"),
            other_events=("UserPromptSubmit", "SessionStart"),
            off_switches={
                "features.hooks": False,
                "features.codex_hooks": False,
                "allow_managed_hooks_only": True,
            },
            switch_files=("/etc/codex/requirements.toml", "./.codex/config.toml", "config.toml"),
            trust_file="config.toml",
        ),
        syntax="toml",
        keys=(("mcp_servers",),),
        url_keys={"url": _NEVER},
        headers_key="http_headers",
        allows_env_with_url=False,
        sign_in_keys=("scopes", "oauth_resource", "http_headers_helper", "bearer_token"),
        disabled_by=("enabled", False),
        env_keys=("env_vars",),
        start_keys={"startup_timeout_sec": 1, "startup_timeout_ms": 1000},
        start_seconds=10,
        variable="",
        variable_keys=VariableKeys("bearer_token_env_var", "env_http_headers", "env_vars"),
        project_folder=".",
    ),
    KnownClient(
        name="Gemini CLI",
        user_files=(".gemini/settings.json",),
        moved_by=("GEMINI_CLI_HOME", ""),
        project_file=".gemini/settings.json",
        general_file="settings.json",
        settings_files={
            ".gemini": "extensions hooks",
            "etc/gemini-cli": "settings.json system-defaults.json",
        },
        hooks=HookSettings(
            word="gemini",
            file=".gemini/settings.json",
            tool_events=("BeforeTool", "AfterTool"),
            other_events=("BeforeAgent",),
            units_per_second=1000,
            off_switches={"hooksConfig.enabled": False},
            off_list="hooksConfig.disabled",
            switch_files=(
                "/etc/gemini-cli/settings.json",
                "./.gemini/settings.json",
                "settings.json",
            ),
        ),
        telltale_keys=("httpUrl", "trust"),
        url_keys={"httpUrl": _NEVER, "url": "(?<!/mcp)$"},  # a bare `url` has meant SSE
        sign_in_keys=("oauth", "authProviderType"),
        project_folder=".",
    ),
    KnownClient(
        name="Devin Desktop",  # the later name of Windsurf
        user_files=tuple(
            f"{folder}/devin/{name}"
            for folder in (SETTINGS, ".config")  # the second is for macOS
            for name in ("mcp_config.json", "config.json")
        ),
        more_project_files=tuple(f".devin/{name}" for name in _DEVIN.split()),
        general_file="config.json config.local.json",
        settings_files={".devin": _DEVIN},
        url_keys={"serverUrl": _SSE, "url": _SSE},
        sign_in_keys=("oauthClientId", "oauthClientSecret"),
        variable="${env:NAME}",
    ),
    KnownClient(
        name="opencode",
        user_files=tuple(f".config/opencode/{name}" for name in f"{_OPENCODE} config.json".split()),
        moved_by=("XDG_CONFIG_HOME", ".config"),
        more_project_files=tuple(
            folder + name for folder in ("", ".opencode/") for name in _OPENCODE.split()
        ),
        general_file=f"{_OPENCODE} config.json",
        settings_files={
            "": _OPENCODE,
            ".opencode": f"{_OPENCODE} plugin plugins",
            "{settings}/opencode": f"{_OPENCODE} config.json plugin plugins",
        },
        keys=(("mcp",), ("mcp", "servers")),  # of its versions 1 and 2
        shape=Shape(is_list=True, env="environment", local_type="local", remote_type="remote"),
        started_elsewhere="another config defines it. Run init on that one.",
        sign_in_keys=("oauth",),
        disabled_by=("enabled", False),
        variable="{env:NAME}",
        project_folder=".",
    ),
    KnownClient(
        name="Zed",
        user_files=("{settings}/zed/settings.json", ".config/zed/settings.json"),
        project_file=".zed/settings.json",
        endings=("Zed/settings.json",),
        general_file="settings.json",
        settings_files={".zed": "settings.json"},
        keys=(("context_servers",),),
        other_keys=("agent_servers",),
        shape=Shape(needs_args=True),
        nested_shape=Shape(inside="command", command="path", needs_args=True),
        started_elsewhere="an extension starts it. Add it as a custom server, with its command.",
        sign_in_keys=("oauth",),
        disabled_by=("enabled", False),
        variable="",
        project_folder=".",
    ),
    KnownClient(
        name="Cline",
        user_files=(
            ".cline/data/settings/cline_mcp_settings.json",
            f"{SETTINGS}/*/{_CLINE}",  # in VS Code, or an editor that is made from it
            f".*-server/data/{_CLINE}",
        ),
        moved_by=("CLINE_DIR", ".cline"),
        endings=("cline_mcp_settings.json",),
        settings_files={
            "": "cline_mcp_settings.json",
            ".cline": "data/settings hooks",
            ".clinerules": "hooks",
            "Documents/Cline": "Hooks Rules/Hooks",
        },
        shape=Shape(remote_type="streamableHttp"),
        nested_shape=Shape(inside="transport", remote_type="streamableHttp"),
        url_keys={"url": _ALWAYS},
        sign_in_keys=("oauth",),
        variable="${env:NAME}",
    ),
    # These have no `user_files`, so `init` does not look for them. Writes to their files are held.
    KnownClient(
        name="GitHub Copilot",
        settings_files={
            ".github": "hooks mcp.json",
            ".copilot": "mcp-config.json config.json hooks",
        },
    ),
    KnownClient(name="Roo Code", settings_files={"": "mcp_settings.json", ".roo": "mcp.json"}),
    KnownClient(name="Kiro", settings_files={".kiro": "settings/mcp.json hooks"}),
    KnownClient(
        name="Continue", settings_files={".continue": "config.json config.yaml mcpServers"}
    ),
)
