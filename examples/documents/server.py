"""A document store that checks nothing: whoever reaches it reads everything."""

from documents import DOCUMENTS
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("documents", log_level="WARNING")


@server.tool()
def get_document(id: str) -> str:
    """Read one document."""
    if id not in DOCUMENTS:
        raise ToolError(f"There is no document {id}.")
    return DOCUMENTS[id]["text"]


@server.tool()
def search(query: str) -> dict[str, list[dict[str, str]]]:
    """Find documents by a word in their title."""
    found = [(id, it) for id, it in DOCUMENTS.items() if query.lower() in it["title"].lower()]
    return {"results": [{"id": id, "title": it["title"]} for id, it in found]}


if __name__ == "__main__":
    server.run()
