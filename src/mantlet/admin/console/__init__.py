"""The web page on a gateway's state."""
