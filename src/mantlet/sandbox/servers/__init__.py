"""Confines a third-party stdio server. Start reading at `sandbox.py`.

`plan` and `grants` decide what it sees, `route` is its way out, and `installing` does the work of
`npx` and `uvx`. Nothing is imported here, because most of these modules need Linux.
"""
