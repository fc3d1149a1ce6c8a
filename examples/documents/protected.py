"""The same store with Mantlet inside it: python protected.py [PORT]"""

import sys
from pathlib import Path

from documents import DOCUMENTS
from server import server

from mantlet.middleware import authorize, caller, protect

protect(server, Path(__file__).with_name("mantlet.toml"))


@server.tool()
async def cite(link: str) -> str:
    """Cite the document behind a link, such as docs://sales-plan-001."""
    # No argument is the id itself, so the config cannot guard it and the tool asks.
    id = link.removeprefix("docs://")
    await authorize("Document", id)
    return f"{DOCUMENTS[id]['title']}, retrieved by {caller().subject}"


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
