"""Withholds what a server has changed until a person accepts it. Start at `stage.py`."""

from mantlet.controls.pins.entry import Kind, PinEntry
from mantlet.controls.pins.launch import scope_of
from mantlet.controls.pins.ledger import PinLedger
from mantlet.controls.pins.scopes import ConfigPlace, place_of

__all__ = ["ConfigPlace", "Kind", "PinEntry", "PinLedger", "place_of", "scope_of"]
