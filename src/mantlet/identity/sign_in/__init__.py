"""Mantlet as an OAuth client of a remote server, as MCP's authorization specification has it.

The steps are `discovery`, `registration`, `flow` and `tokens`, and they store nothing. `records`
keeps their results sealed, `refreshing` shares them between processes, `desk` runs the steps for
the local user, and `credentials` is what a gateway asks. Every request goes through `web`.
"""
