"""Says where a config holds a secret in plain text, and how its client can do without."""

from collections.abc import Iterator

from mantlet.admin.clients.secrets import places
from mantlet.admin.doctor.findings import Finding
from mantlet.config.errors import dotted
from mantlet.known_clients import OTHER, Client


def check_secrets(written: object, client: Client = OTHER) -> Iterator[Finding]:
    """`written` is a table as it stands in the file. Mantlet's own config has no `client`."""
    for key in places(written):
        yield Finding(
            "fix",
            "secret.plaintext",
            f"{dotted(key)} holds a secret in plain text.",
            f"{_remedy(client)} If the file was ever shared or committed, replace the secret.",
        )


def _remedy(client: Client) -> str:
    if client.variable:
        return f"Set it as a variable, and write {client.variable} in its place."
    if keys := client.variable_keys:
        return (
            f'Set it as a variable, and name that in {keys.passed} = ["NAME"] or, for a URL, in '
            f'{keys.bearer} = "NAME".'
        )
    return (
        "This client expands no variables, so start the server from a script that reads the "
        "secret from your keychain."
    )
