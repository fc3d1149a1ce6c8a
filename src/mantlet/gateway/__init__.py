"""Carries MCP between clients and servers, through the engine.

A request enters at one of the `fronts`, is routed by the `gateway`, checked and carried by the
`dispatcher`, and leaves on a `connection` over one of the `links`.
"""
