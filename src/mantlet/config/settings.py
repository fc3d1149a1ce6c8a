"""The config file as types. Once loaded, every path is absolute and every variable expanded."""

from typing import ClassVar, Literal

from mantlet.config.anomalies import AnomalySettings
from mantlet.config.audit import AuditSettings
from mantlet.config.auth import AuthSettings
from mantlet.config.credentials import OAuthSettings
from mantlet.config.dlp import Action, ApprovalSettings, DlpSettings
from mantlet.config.flow import FlowSettings
from mantlet.config.limits import Limits, ToolLimits
from mantlet.config.records import FilterSettings, RecordSettings
from mantlet.config.sandbox import SandboxKeys, TierName
from mantlet.config.section import Count, Seconds, Section
from mantlet.config.telemetry import TelemetrySettings

Label = Literal["untrusted", "private", "outward"]
Mode = Literal["enforce", "report"]


class GuardedArgument(Section, frozen=True, kw_only=True, tag_field="guard"):
    optional: bool = False
    """Let a call leave the argument out although its schema shows no default to check."""
    lift: tuple[str, ...] = ()
    """Rule ids that do not apply to this argument."""
    restore: tuple[str, ...] = ()


class PlainArgument(Section, frozen=True, kw_only=True):
    restore: tuple[str, ...]
    """The kinds of token that a person may let this argument carry, from any server."""


class PathArgument(GuardedArgument, frozen=True, kw_only=True, tag="path"):
    access: Literal["list", "read", "write", "write_inside"] = "write"
    """What the tool does with the path. Unless told, assume the worse."""
    cwd_argument: str = ""
    """The argument beside it that names the folder where a relative path starts."""


class NameArgument(GuardedArgument, frozen=True, kw_only=True, tag="name"):
    """A revision, a branch, or a file in a remote repository."""


class ShellArgument(GuardedArgument, frozen=True, kw_only=True, tag="shell"):
    allow: tuple[str, ...]
    cwd_argument: str = ""
    """The argument beside it that names the folder where the command runs."""


class SqlArgument(GuardedArgument, frozen=True, kw_only=True, tag="sql"):
    dialect: Literal["postgres", "sqlite", "mysql"]
    mode: Literal["read", "write"] = "read"
    allow_tables: tuple[str, ...] | None = None
    deny_tables: tuple[str, ...] = ()
    deny_columns: tuple[str, ...] = ()
    allow_functions: tuple[str, ...] = ()
    default_schema: str | None = None


class UrlArgument(GuardedArgument, frozen=True, kw_only=True, tag="url"):
    allow_hosts: tuple[str, ...] | None = None
    """By default the server's `egress`, or else any public host."""
    deny_hosts: tuple[str, ...] = ()


class RecordArgument(GuardedArgument, frozen=True, kw_only=True, tag="record"):
    type: str
    """A key of `[records]`."""
    access: Literal["read", "write"] = "read"


Argument = PathArgument | NameArgument | ShellArgument | SqlArgument | UrlArgument | RecordArgument


class ToolSettings(Section, frozen=True, kw_only=True):
    labels: tuple[Label, ...] | None = None
    destinations: tuple[str, ...] | None = None
    """The arguments that say where an outward tool sends."""
    limits: ToolLimits | None = None
    args: dict[str, Argument | PlainArgument] = {}
    """By argument name. `a.b` reaches into an object, and lists are checked item by item."""
    filter: FilterSettings | None = None
    sandbox: TierName | None = None
    """For a tool of the `code` server: a tier of its own."""


class ResourceSettings(Section, frozen=True, kw_only=True):
    labels: tuple[Literal["untrusted", "private"], ...] = ()
    """For flow control: what the caller has read with such a resource."""
    args: dict[str, NameArgument | RecordArgument] = {}
    """By the name of a variable in the template."""


class ServerSettings(SandboxKeys, frozen=True, kw_only=True):
    # Exactly one of these three says what the server is.
    command: tuple[str, ...] = ()
    url: str | None = None
    builtin: Literal["files", "sql", "fetch", "code"] | None = None

    env: dict[str, str] = {}
    cwd: str | None = None
    """Where `command` runs; the config file's folder by default."""
    headers: dict[str, str] = {}
    oauth: OAuthSettings | None = None
    profile: str | None = None
    """A shipped profile, or "none". Recognised by itself where it can be."""
    roots: tuple[str, ...] = ()
    egress: tuple[str, ...] | None = None
    """The hosts that the server may reach."""
    database: str | None = None
    """For the `sql` server: a postgresql:// URL or a SQLite file."""
    role: str | None = None
    """For the `sql` server: the database role to run each query as, such as "{subject}"."""
    max_rows: Count = 1000
    max_bytes: Count | None = None
    dlp: dict[str, Action] = {}
    trusted: bool = False
    """Whether its tools' annotations count."""
    pin: bool = True
    mode: Mode | None = None
    protocol: str | None = None
    """Speak only this revision to the server, whatever the client speaks."""
    shared: bool | None = None
    """One connection for all clients. By default a process is shared and a URL is not."""
    methods: tuple[str, ...] = ()
    """Request methods outside MCP to pass to this server, audited but unguarded."""
    timeout_seconds: Seconds | None = None
    start_seconds: Seconds = 60
    tools: dict[str, ToolSettings] = {}
    """By tool name. "*" stands for any tool whose schema has the argument."""
    resources: dict[str, ResourceSettings] = {}
    """By URI template. Once one has a guard, each URI of its scheme must fit one of these."""

    hints: ClassVar[dict[str, str]] = {
        "command": 'No shell splits it, so list each word: ["npx", "-y", "PACKAGE"].',
        "args": 'Put the arguments in command, after the program: ["npx", "-y", "PACKAGE"].',
        "type": "Remove it: command, url or builtin says what the server is.",
        "state": "Move it to the top of the file, above the first [header].",
        "policy": "Move it to the top of the file, above the first [header].",
    }

    @property
    def uses_records(self) -> bool:
        """Whether a guard or a filter of this server names a kind of record."""
        entries: list[ToolSettings | ResourceSettings]
        entries = [*self.tools.values(), *self.resources.values()]
        return any(tool.filter for tool in self.tools.values()) or any(
            isinstance(guard, RecordArgument) for entry in entries for guard in entry.args.values()
        )


class HttpSettings(Section, frozen=True, kw_only=True):
    drain_seconds: Seconds = 25
    """How long running calls may go on after SIGTERM."""
    allowed_hosts: tuple[str, ...] = ()
    """Values of `Host` to accept beside the loopback names."""
    allowed_origins: tuple[str, ...] = ()
    """Web pages that may call the endpoint, beside the endpoint's own origin."""


class Settings(Section, frozen=True, kw_only=True):
    state: str | None = None
    policy: str | None = None
    policy_tests: str | None = None
    mode: Mode = "enforce"
    auth: AuthSettings | None = None
    dlp: DlpSettings = DlpSettings()
    approvals: ApprovalSettings = ApprovalSettings()
    audit: AuditSettings = AuditSettings()
    telemetry: TelemetrySettings = TelemetrySettings()
    flow: FlowSettings = FlowSettings()
    anomalies: AnomalySettings = AnomalySettings()
    pins: str | None = None
    """A file of pins that a team has committed."""
    records: dict[str, RecordSettings] = {}
    limits: Limits = Limits()
    http: HttpSettings = HttpSettings()
    servers: dict[str, ServerSettings] = {}

    hints: ClassVar[dict[str, str]] = {"mcpServers": "Give each server a [servers.NAME] table."}
