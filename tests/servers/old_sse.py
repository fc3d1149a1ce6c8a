"""A server on the official SDK that speaks only the old HTTP+SSE transport, on the given port."""

import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("old", log_level="WARNING")


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    await context.report_progress(1, 2)
    return a + b


if __name__ == "__main__":
    server.run("sse", port=int(sys.argv[1]))
