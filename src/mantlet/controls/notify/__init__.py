"""Tells people that something waits for them. Nothing here decides, or holds a call up.

`webhooks.py` posts each hold to a team's chat, and `desktop.py` raises a notification for the
person at this machine. `format.py` has all that either of them says.
"""
