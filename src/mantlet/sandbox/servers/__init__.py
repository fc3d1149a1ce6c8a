"""Confines a third-party stdio server. Start reading at `sandbox.py`.

`plan` and `grants` decide what it sees, `confiners` starts it with its way out, and `installing`
does the work of `npx` and `uvx`. Nothing is imported here, because most of these need POSIX.
"""
