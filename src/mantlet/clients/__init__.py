"""The MCP configs of desktop agents and editors: finding, reading and rewriting them."""
