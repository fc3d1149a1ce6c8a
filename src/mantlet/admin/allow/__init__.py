"""Finds the narrowest change that lets a refused call pass. Start at `proposal.py`."""
