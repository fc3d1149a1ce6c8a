"""Drafts a least-privilege config and policy from the audit log, and replays the log.

Start reading at `draft`, which puts the two drafts together. `calls` reads the log, `uses` tallies
what the work touched, `cedar` and `narrowing` write the drafts, and `replay` judges calls again.
"""
