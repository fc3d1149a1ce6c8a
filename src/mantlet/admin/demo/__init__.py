"""A tour of real calls through a real gateway. `scenes` has the calls, and `company/` the rest."""
