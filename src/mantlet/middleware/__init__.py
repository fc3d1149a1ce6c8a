"""The gateway's checks inside a server of your own: `protect(server, "mantlet.toml")`.

Start reading at `requests.py`.
"""

import os
from collections.abc import Mapping
from typing import Any

from mantlet.middleware.current import authorize, caller
from mantlet.model import SetupError

__all__ = ["authorize", "caller", "protect"]


def protect(
    server: object,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    server_name: str | None = None,
) -> None:
    """Judge every request to an SDK `MCPServer` or `Server`, or to a `FastMCP`, by this config.

    `config` is a file, or a mapping with the same keys; without one, the defaults apply. The
    server's table needs no `command`. `server_name` chooses among several `[servers.NAME]` tables.
    Call this before the server runs or builds its HTTP app. A mistake in the config or the policy
    raises `SetupError` here.
    """
    try:
        from mantlet.middleware.frameworks import install
    except ImportError as error:
        raise SetupError(
            f"the middleware needs version 2.4 or later of the `mcp` package ({error})."
        ) from error
    install(server, config, server_name)
