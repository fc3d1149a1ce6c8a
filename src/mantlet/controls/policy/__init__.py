"""Who may do what, in Cedar. Start at `stage.py`; `authorizer.py` loads Cedar and asks it."""
