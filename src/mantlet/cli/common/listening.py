"""The socket that `serve` and `console` listen on."""

import os
import socket

from mantlet.model import SetupError
from mantlet.system.text import printable


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # The name is not looked up: a hosts file could send it anywhere.
    address = "127.0.0.1" if host.lower() == "localhost" else host.strip("[]")
    try:
        return socket.create_server((address, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number and number > 0 else error
        cause = "ports go from 0 to 65535" if isinstance(error, OverflowError) else cause
        raise SetupError(
            f"cannot listen on {printable(host)} port {port}: {cause}. Choose another with --port."
        ) from None
