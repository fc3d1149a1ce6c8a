"""In a team, each person's own account at a server. Start reading at `credentials.py`."""
