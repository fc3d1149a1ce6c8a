"""Remembers what each server offered, so that a change is noticed and a person can accept it."""

from mantlet.controls.pins.entry import Entry, Kind
from mantlet.controls.pins.launch import scope_of
from mantlet.controls.pins.ledger import Pins
from mantlet.controls.pins.place import Place, place_of

__all__ = ["Entry", "Kind", "Pins", "Place", "place_of", "scope_of"]
