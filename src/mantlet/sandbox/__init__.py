"""Runs code that nobody trusts, with nothing to steal."""
