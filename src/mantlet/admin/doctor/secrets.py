"""Says where a config holds a secret in plain text, and how its client can do without."""

from collections.abc import Iterator

from mantlet.admin.clients import Client
from mantlet.admin.clients.secrets import places
from mantlet.admin.doctor.findings import Finding
from mantlet.config.errors import dotted

_FROM_THE_ENVIRONMENT = "Set it as a variable, and write {} in its place."
_REMEDIES: dict[Client | None, str] = {
    **dict.fromkeys(
        (None, Client.CLAUDE_CODE, Client.GEMINI, Client.OTHER),
        _FROM_THE_ENVIRONMENT.format("${NAME}"),
    ),
    **dict.fromkeys(
        (Client.CURSOR, Client.VS_CODE, Client.WINDSURF),
        _FROM_THE_ENVIRONMENT.format("${env:NAME}"),
    ),
    Client.CODEX: 'Set it as a variable, and name that in env_vars = ["NAME"] or, for a URL, in '
    'bearer_token_env_var = "NAME".',
    Client.CLAUDE_DESKTOP: "This client expands no variables, so start the server from a script "
    "that reads the secret from your keychain.",
}


def check_secrets(written: object, client: Client | None) -> Iterator[Finding]:
    """`written` is a table as it stands in the file. Mantlet's own config has no `client`."""
    for key in places(written):
        yield Finding(
            "fix",
            "secret.plaintext",
            f"{dotted(key)} holds a secret in plain text.",
            f"{_REMEDIES[client]} If the file was ever shared or committed, replace the secret.",
        )
