"""The tables that say which audit chains there are."""

CHAINS: tuple[str, ...] = ()
