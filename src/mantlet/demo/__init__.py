"""A tour of real calls through a real gateway."""
