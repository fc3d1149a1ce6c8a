"""The tier without namespaces: Landlock and seccomp on Linux, and Seatbelt on macOS.

`access.py` lists the files that a program may use, and `launcher.py` starts it under `keeper.py`
and `entry.py`. What Landlock leaves open is closed by `rules.py` and `supervisor.py`.
"""
