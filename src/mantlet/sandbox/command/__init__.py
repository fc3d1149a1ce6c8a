"""Confines one command of a coding agent, for `mantlet exec`. Start reading at `rules.py`.

`layout` turns those tables into mounts, with what `project` finds in the writable folders and the
`toolchain` outside them. `launch` starts the sandbox, whose first process is `inside`.
Nothing is imported here, because these modules need Linux.
"""
