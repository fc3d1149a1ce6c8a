"""The web page on a gateway's state. Start reading at `server.py`, which has the routes."""
