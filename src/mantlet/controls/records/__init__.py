"""Looks up the attributes of records for the policy, and filters lists. Start at `stage.py`."""
