"""The operating system: child processes, pipes and background tasks."""
