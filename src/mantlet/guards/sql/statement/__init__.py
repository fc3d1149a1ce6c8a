"""The statement guard: it passes any ordinary SQL, and holds what destroys or reaches outside.

It needs no parser, so it also reads SQL that none of ours knows. `outline.py` takes the comments
and strings out of a text, and `harms.py` has the tables that the rest is compared with.
"""
