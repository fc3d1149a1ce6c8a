"""The top of the config file. Once loaded, every path is absolute and every variable expanded."""

from typing import Annotated, ClassVar

from msgspec import Meta

from mantlet.config.anomalies import AnomalySettings
from mantlet.config.approvals import ApprovalSettings
from mantlet.config.audit import AuditSettings
from mantlet.config.auth import AuthSettings
from mantlet.config.console import ConsoleSettings
from mantlet.config.dlp import DlpSettings
from mantlet.config.flow import FlowSettings
from mantlet.config.hooks import HookSettings
from mantlet.config.http import HttpSettings
from mantlet.config.limits import Limits
from mantlet.config.records import RecordSettings
from mantlet.config.resources import ResourceSettings
from mantlet.config.section import Section
from mantlet.config.servers import ServerSettings
from mantlet.config.telemetry import TelemetrySettings
from mantlet.config.tools import PlainArgument, ToolSettings
from mantlet.model import Mode

__all__ = [
    "PlainArgument",
    "ResourceSettings",
    "ServerSettings",
    "Settings",
    "ToolSettings",
]


STATE_KEY_VARIABLE = "MANTLET_STATE_KEY"


class Settings(Section, frozen=True, kw_only=True):
    """A whole config file."""

    state: str | None = None
    """The folder that holds the audit log, approvals and everything else that Mantlet stores, or a
    `postgresql://` URL that several gateways share. The default is the variable `MANTLET_STATE`, or
    else your user's state folder."""
    state_key_file: str | None = None
    """The path of a file of 32 or more random bytes, with which stored sign-ins and the vault are
    encrypted. Give every replica the same one. The default is the variable `MANTLET_STATE_KEY`, or
    else a key that Mantlet makes."""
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
    contact: Annotated[str, Meta(min_length=1, max_length=200)] | None = None
    """Whom signed-in callers are told to ask when a call is refused or held, such as
    `"the platform team in #mcp-help"`, or the URL of a page to open. By default they are told to
    ask the operator."""
    desktop_notifications: bool = False
    """Whether to raise a notification on this machine's desktop for a withheld tool, and for a held
    call that the client cannot ask about. `mantlet init` switches it on. It has no effect together
    with `[auth]`."""
    dlp: DlpSettings = DlpSettings()
    """This table says what counts as private data, and what happens to it."""
    approvals: ApprovalSettings = ApprovalSettings()
    """This table says how calls wait for a person's approval."""
    console: ConsoleSettings | None = None
    """With this table, `mantlet console` serves a team and signs people in at the provider of
    `[auth]`. It needs `[auth.browser]`."""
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
    hooks: HookSettings = HookSettings()
    """This table says how `mantlet hook` judges a coding agent's own tools."""
    servers: dict[str, ServerSettings] = {}
    """Each table here names a server to guard. A config needs at least one."""

    hints: ClassVar[dict[str, str]] = {"mcpServers": "Give each server a [servers.NAME] table."}
