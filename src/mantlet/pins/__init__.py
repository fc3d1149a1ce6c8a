"""Remembers what each server offered, so that a change is noticed and a person can accept it."""

from mantlet.pins.entry import Entry, Kind
from mantlet.pins.launch import scope_of
from mantlet.pins.ledger import Pins

__all__ = ["Entry", "Kind", "Pins", "scope_of"]
