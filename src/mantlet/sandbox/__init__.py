"""Runs code that nobody trusts, with nothing to steal. Start reading at `contract.py`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mantlet.sandbox.contract import Run
    from mantlet.sandbox.library import Sandbox

__all__ = ["Run", "Sandbox"]

# Loaded on first use, so that a worker which imports one module here does not wait for the rest.
_MODULES = {"Run": "contract", "Sandbox": "library"}

if not TYPE_CHECKING:  # seen by a type checker, this would make every misspelt name valid

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
