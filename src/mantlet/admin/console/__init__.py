"""The web page on a gateway's state. Start reading at `routes.py`, which lists the pages."""
