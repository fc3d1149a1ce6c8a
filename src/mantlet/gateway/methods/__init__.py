"""The MCP methods that take more than forwarding. `gateway.py` has the table of them all."""
