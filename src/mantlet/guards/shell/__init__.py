"""The shell guard: which programs does a command start, and which files does it name?"""

from mantlet.guards.shell.guard import ShellGuard

__all__ = ["ShellGuard"]
