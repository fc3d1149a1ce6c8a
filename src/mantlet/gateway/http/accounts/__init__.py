"""The pages on which a person connects their own accounts. Start reading at `routes.py`."""
