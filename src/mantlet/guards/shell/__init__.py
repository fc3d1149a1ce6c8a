"""The shell guard: which programs and files does a command name? Start at `guard.py`."""
