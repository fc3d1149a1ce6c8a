"""Says why a call was, or would be, allowed or refused. Start at `described.py`."""
