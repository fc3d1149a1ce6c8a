"""Python packages for sandboxed code: installed once, mounted read-only, and imported ahead.

Start reading at `tier.py`. A package's code runs only inside a sandbox, also during its install.
"""
