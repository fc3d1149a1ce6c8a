"""Which programs and files does a shell command name?

`guard.py` accepts only what it can tell exactly. `reader.py` reads any command and says what cannot
be told. Both get a tree from `parser.py` and follow it with `walk.py`.
"""
