"""JSON, JSON-RPC and the MCP revisions, with no I/O. Start reading at `jsonrpc.py`."""
