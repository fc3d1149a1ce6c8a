"""The `[servers.NAME]` tables. `server_setup` takes one from there to what the gateway runs."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from mantlet.config import sandbox
from mantlet.config.dlp import Action
from mantlet.config.errors import ConfigError
from mantlet.config.oauth import OAuthSettings
from mantlet.config.resources import ResourceSettings
from mantlet.config.sandbox import SandboxKeys
from mantlet.config.section import Count, Seconds
from mantlet.config.tools import ToolSettings
from mantlet.guards.contract import ServerScope
from mantlet.guards.record import RecordArgument
from mantlet.model import Mode

NAME_LENGTH = 32
NAME_RULE = (
    f'Use 1 to {NAME_LENGTH} letters, digits, "-" and "_", with no "__" and no "_" at the end.'
)

KINDS = ("command", "url", "builtin")
EVERY_ENTRY = "*"
"""In the user's own config, the name of the table that holds for every server."""

# The kinds of server, or the built-in servers, that a key applies to.
# A key that is not listed applies to all.
_APPLIES_TO = {
    "env": ("command",),
    "cwd": ("command",),
    "headers": ("url",),
    "profile": ("command", "url"),
    "infer": ("command", "url"),
    "protocol": ("command", "url"),
    "shared": ("command", "url"),
    "methods": ("command", "url"),
    "resources": ("command", "url"),
    "start_seconds": ("command", "url"),
    "egress": ("command", "fetch"),
    "oauth": ("url",),
    "account": ("url",),
    "api_key_header": ("url",),
    "database": ("sql",),
    "role": ("sql",),
    "max_rows": ("sql",),
    "max_bytes": ("sql", "fetch"),
    **dict.fromkeys(SandboxKeys.__struct_fields__, ("code",)),
    **dict.fromkeys(("sandbox", *sandbox.FOR_COMMANDS), ("code", "command")),
}


class ServerSettings(SandboxKeys, frozen=True, kw_only=True):
    """One server: how to reach it, and what holds for its calls."""

    command: tuple[str, ...] = ()
    """The program that starts a stdio server, followed by each of its arguments. No shell is
    involved. Give exactly one of `command`, `url` and `builtin`."""
    url: str | None = None
    """The address of a Streamable HTTP server. Give exactly one of `command`, `url` and
    `builtin`."""
    builtin: Literal["files", "sql", "fetch", "code"] | None = None
    """The name of one of Mantlet's own servers. Give exactly one of `command`, `url` and
    `builtin`."""

    env: dict[str, str] = {}
    """The environment variables for `command`. They are added to a minimal environment, not to
    yours."""
    cwd: str | None = None
    """The folder where `command` runs. The default is the config file's folder, or the first root
    if the server has `roots` and a shell guard."""
    headers: dict[str, str] = {}
    """The HTTP headers to send with every request to `url`."""
    oauth: OAuthSettings | None = None
    """This table says how Mantlet gets the token that it sends to `url`."""
    account: Literal["oauth", "api_key"] | None = None
    """Set this to have each caller use an account of their own, which they connect on a page of
    `mantlet serve` by signing in or by storing an API key. It needs `auth.browser`."""
    api_key_header: str = ""
    """The header that carries a person's API key, such as `X-Api-Key`. By default the key is sent
    as `Authorization: Bearer KEY`."""
    profile: str | None = None
    """The name of a ready-made set of guards for a known server, `"auto"` or `"none"`. `"auto"`
    chooses from the whole catalogue and turns `infer` on. By default Mantlet recognises only the
    filesystem, git, fetch, GitHub and PostgreSQL servers."""
    infer: bool | None = None
    """Whether to work out guards, labels and destructive tools from the definitions of the tools
    that no profile knows, and to use the newer rules of a profile that has older ones. By default
    it is on only with `profile = "auto"`."""
    roots: tuple[str, ...] = ()
    """The folders that paths must stay in. They bind only arguments that have a path or shell
    guard. A run of the `code` server may be given files from them, as `project_files`. While one
    is missing, paths in it are refused, and `mantlet check` reports it."""
    egress: tuple[str, ...] | None = None
    """The hosts that a `command` or the `fetch` server may reach. A command without a `sandbox` is
    only pointed at a proxy, which it can ignore."""
    database: str | None = None
    """The database of the `sql` server, as a `postgresql://` URL or the path of a SQLite file."""
    role: str | None = None
    """The PostgreSQL role that the `sql` server runs each query as. `"{subject}"` stands for the
    caller's name. The default is the role that logs in."""
    max_rows: Count = 1000
    """The most rows that the `sql` server returns for one query."""
    max_bytes: Count | None = None
    """The most bytes in one result. The default is 1 MiB for the `sql` server and 5 MiB for the
    `fetch` server."""
    dlp: dict[str, Action] = {}
    """What happens to each kind of private data from this server, such as `{ email = "allow" }`. It
    wins over `dlp.actions`."""
    trusted: bool = False
    """Whether to believe the annotations of this server's tools, and take flow labels from them
    where the config and the profile give none."""
    pin: bool = True
    """Whether to withhold a definition that the server has changed until a person accepts it."""
    mode: Mode | None = None
    """Whether to enforce or only report objections to this server's calls. The default is the
    top-level `mode`."""
    protocol: str | None = None
    """The only MCP revision to speak to this server, whatever the client speaks. By default the
    revision is negotiated."""
    shared: bool | None = None
    """Whether all clients share one connection to the server. By default a `command` is shared and
    a `url` is not."""
    methods: tuple[str, ...] = ()
    """The request methods outside MCP to pass to this server. They are audited, but no guard checks
    them."""
    timeout_seconds: Seconds | None = None
    """How many seconds a request may go without progress, 120 by default. For the `sql` and `fetch`
    servers it limits a whole call, 30 by default. For the `code` server it limits one run, 10 by
    default."""
    start_seconds: Seconds = 60
    """How many seconds the server may take to start. The default is 600 for an entry with
    `--user-config` and no sandbox whose launcher, such as `npx`, may have to install it first."""
    tools: dict[str, ToolSettings] = {}
    """Each table here holds the guards, labels and limits of the tool that it names. The name `"*"`
    stands for any tool that has the guarded argument."""
    resources: dict[str, ResourceSettings] = {}
    """Each table here holds the guards and labels of the resources that fit a URI template. Once a
    template has a guard, every URI of its scheme must fit one of the templates."""

    hints: ClassVar[dict[str, str]] = {
        "command": 'No shell splits it, so list each word: ["npx", "-y", "PACKAGE"].',
        "args": 'Put the arguments in command, after the program: ["npx", "-y", "PACKAGE"].',
        "type": "Remove it: command, url or builtin says what the server is.",
        "state": "Move it to the top of the file, above the first [header].",
        "policy": "Move it to the top of the file, above the first [header].",
    }

    def scope(self, protected: Sequence[str] = ()) -> ServerScope:
        """What this server's guards are told about it."""
        return ServerScope(
            roots=self.roots,
            cwd=self.cwd,
            egress=self.egress,
            profile=self.profile,
            protected=protected,
            command=self.command,
            builtin=self.builtin,
            infer=bool(self.infer),
            shares_home=bool(self.command) and not (self.sandbox or "HOME" in self.env),
        )

    @property
    def is_for_entry(self) -> bool:
        """Whether this only tunes a client's entry, which says what the server is."""
        return not (self.command or self.url or self.builtin)

    @property
    def uses_records(self) -> bool:
        """Whether a guard or a filter of this server names a kind of record."""
        entries: list[ToolSettings | ResourceSettings]
        entries = [*self.tools.values(), *self.resources.values()]
        return any(tool.filter for tool in self.tools.values()) or any(
            isinstance(guard, RecordArgument) for entry in entries for guard in entry.args.values()
        )


def is_legal_name(name: str) -> bool:
    """Whether `NAME__TOOL` can be split again in only one way."""
    return (
        re.fullmatch(r"[A-Za-z0-9_-]*[A-Za-z0-9-]", name) is not None
        and len(name) <= NAME_LENGTH
        and "__" not in name
    )


def applies(word: str, kind: str) -> bool:
    """Whether a key is for this kind of server: "command", "url" or a built-in server's name."""
    return word not in _APPLIES_TO or kind in _APPLIES_TO[word]


def kind_of(written: Mapping[str, object]) -> str | None:
    """What a server's table says that it is, as `applies` takes it."""
    kind = next((word for word in written if word in KINDS), None)
    return str(written[kind]) if kind == "builtin" else kind


def check_shape(
    name: str, written: Mapping[str, object], *, is_users: bool = False, needs_kind: bool = True
) -> None:
    """The checks that need neither the environment nor the disk. `written` is its table.

    In the user's own config, a table may leave it to a client's entry to say what the server is.
    """
    key = ("servers", name)
    kinds = [word for word in written if word in KINDS]
    if not is_legal_name(name) and not (is_users and name == EVERY_ENTRY):
        raise ConfigError(key, f"not a legal server name. {NAME_RULE}")
    if name == EVERY_ENTRY and kinds:
        raise ConfigError((*key, kinds[0]), "cannot hold for every server. Remove it.")
    if needs_kind and not kinds and not is_users:
        raise ConfigError(key, "does not say what the server is. Add command, url or builtin.")
    if len(kinds) > 1:
        raise ConfigError((*key, kinds[1]), f"cannot stand beside {kinds[0]}. Keep one of them.")
    kind = kind_of(written)
    check_keys(name, written, *((kind,) if kind else ("command", "url")))


def check_keys(name: str, written: Mapping[str, object], *kinds: str) -> None:
    """Each key must apply to one of these kinds of server."""
    for word in written:
        if not any(applies(word, kind) for kind in kinds):
            shown = " or ".join(kind if kind in KINDS else f"builtin {kind}" for kind in kinds)
            raise ConfigError(
                ("servers", name, word), f"does not apply to a {shown} server. Remove it."
            )
