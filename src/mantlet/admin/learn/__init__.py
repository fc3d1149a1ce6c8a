"""Drafts a least-privilege config and policy from the audit log, and replays the log.

`calls` reads the log, `uses` tallies what the work touched, `cedar` and `narrowing` write the two
drafts, `draft` puts them together, and `replay` judges the logged calls again.
"""
