"""The config file as types. Once loaded, every path is absolute and every variable expanded."""

from collections.abc import Sequence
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
from mantlet.guards.contract import GuardSettings, Scope
from mantlet.guards.name import NameArgument
from mantlet.guards.record import RecordArgument
from mantlet.model import Mode

Label = Literal["untrusted", "private", "outward"]


class PlainArgument(Section, frozen=True, kw_only=True):
    """An entry of a tool's `args` that names no guard."""

    restore: tuple[str, ...]
    """The kinds of private data, such as `"email"`, whose tokens may be turned back into their
    values in this argument once a person approves. An entry with only this key needs no guard."""


class ToolSettings(Section, frozen=True, kw_only=True):
    labels: tuple[Label, ...] | None = None
    """What flow control should know about the tool: it returns `"untrusted"` content, returns
    `"private"` content, or sends data `"outward"`."""
    destinations: tuple[str, ...] | None = None
    """The names of the arguments that say where an outward tool sends, such as `["to", "cc"]`."""
    limits: ToolLimits | None = None
    """This table limits each caller's use of this tool, beside the top-level `limits`. Under `"*"`
    it counts all of the server's tools together."""
    args: dict[str, GuardSettings | PlainArgument] = {}
    """Each entry guards the argument that it names. A name such as `"options.file"` reaches into an
    object, and a list is checked item by item. An argument with no entry gets no guard."""
    filter: FilterSettings | None = None
    """This table makes Mantlet take the records that the caller may not read out of the tool's
    result."""
    sandbox: TierName | None = None
    """The sandbox tier for this tool of the `code` server. The default is the server's tier."""


class ResourceSettings(Section, frozen=True, kw_only=True):
    labels: tuple[Literal["untrusted", "private"], ...] = ()
    """What flow control should know about these resources: they hold `"untrusted"` content,
    `"private"` content or both."""
    args: dict[str, NameArgument | RecordArgument] = {}
    """Each entry guards the variable of the URI template that it names."""


class ServerSettings(SandboxKeys, frozen=True, kw_only=True):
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
    profile: str | None = None
    """The name of a ready-made set of guards for a known server, or `"none"`. By default Mantlet
    chooses one if it recognises the server."""
    roots: tuple[str, ...] = ()
    """The folders that paths must stay in. They must exist, and they bind only arguments that have
    a path or shell guard."""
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
    """How many seconds the server may take to start."""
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

    def scope(self, protected: Sequence[str] = ()) -> Scope:
        """What this server's guards are told about it."""
        return Scope(
            roots=self.roots,
            cwd=self.cwd,
            egress=self.egress,
            profile=self.profile,
            protected=protected,
        )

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
    """How many seconds running calls may go on after Mantlet receives SIGTERM."""
    allowed_hosts: tuple[str, ...] = ()
    """The values of the `Host` header to accept, beside the loopback names."""
    allowed_origins: tuple[str, ...] = ()
    """The origins of web pages that may call the endpoint, beside the endpoint's own."""


class Settings(Section, frozen=True, kw_only=True):
    state: str | None = None
    """The folder that holds the audit log, approvals and everything else that Mantlet stores, or a
    `postgresql://` URL that several gateways share. The default is the variable `MANTLET_STATE`, or
    else your user's state folder."""
    policy: str | None = None
    """The path of a Cedar policy file. Without one, the local caller may do whatever the guards
    allow."""
    policy_tests: str | None = None
    """The path of a file of calls and their expected decisions, which `mantlet check` runs."""
    mode: Mode = "enforce"
    """With `"enforce"`, Mantlet refuses what the guards or the policy object to. With `"report"`,
    it records the objection and lets the call through, but still protects its own files."""
    auth: AuthSettings | None = None
    """This table says whose tokens `mantlet serve` accepts. It needs a `policy`."""
    dlp: DlpSettings = DlpSettings()
    """This table says what counts as private data, and what happens to it."""
    approvals: ApprovalSettings = ApprovalSettings()
    """This table says how calls wait for a person's approval."""
    audit: AuditSettings = AuditSettings()
    """This table says how the audit log is signed, how long it is kept and where it is copied."""
    telemetry: TelemetrySettings = TelemetrySettings()
    """This table sets up traces, metrics and the format of the log."""
    flow: FlowSettings = FlowSettings()
    """This table sets up flow control, which holds a call that could send private data out after
    the caller has read untrusted content."""
    anomalies: AnomalySettings = AnomalySettings()
    """This table says what Mantlet does about each sign of unusual use."""
    pins: str | None = None
    """The path of a file of accepted tool definitions (pins) that your team shares."""
    records: dict[str, RecordSettings] = {}
    """Each table here names a kind of record, such as a ticket, and says where Mantlet looks up its
    attributes for the policy. It needs a `policy`."""
    limits: Limits = Limits()
    """This table limits each caller's calls, and the size of a message."""
    http: HttpSettings = HttpSettings()
    """This table sets up the HTTP endpoint of `mantlet serve`."""
    servers: dict[str, ServerSettings] = {}
    """Each table here names a server to guard. A config needs at least one."""

    hints: ClassVar[dict[str, str]] = {"mcpServers": "Give each server a [servers.NAME] table."}
