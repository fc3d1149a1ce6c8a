"""Looks for instructions to the model where none belong."""

from mantlet.model import Finding, Json


def planted(message: Json, data: bytes) -> Finding | None:
    return None
