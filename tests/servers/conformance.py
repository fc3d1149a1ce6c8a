"""The server that the official conformance suite expects, on the official SDK.

It speaks the handshake revisions and 2026-07-28: over stdio, or with `--port` over Streamable HTTP.
"""

import argparse
import sys
import warnings
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.shared.exceptions import MCPDeprecationWarning

if not __package__:  # started by path
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tests.servers import conformance_content, conformance_input, conformance_notices


def build():
    server = MCPServer("conformance-fixture", version="1.0.0", log_level="WARNING")
    for part in (conformance_content, conformance_input, conformance_notices):
        part.register(server)
    return server


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="serve HTTP on this loopback port")
    port = parser.parse_args().port
    # Logging, sampling and roots are deprecated in 2026-07-28, and the suite still requires them.
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    if port is None:
        build().run()
    else:
        build().run("streamable-http", host="127.0.0.1", port=port)


if __name__ == "__main__":
    main()
