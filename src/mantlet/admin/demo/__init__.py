"""A tour of real calls through a real gateway. Start at `scenes`; `company/` has the config.

The caller's team is given in the process, where a deployment takes it from a token. Code runs in
the first of namespace, gvisor and an already built wasm that starts.
"""
