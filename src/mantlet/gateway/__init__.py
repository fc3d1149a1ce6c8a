"""Carries MCP between clients and servers, through the engine. Start reading at `gateway.py`.

A request enters by `stdio.py` or `http/`. `gateway.py` looks up its method, `routing.py` finds its
server, and `dispatch.py` takes it through the engine to a connection in `upstream/`.
"""
