"""Servers that run inside the gateway, behind the same pipeline as any other."""
