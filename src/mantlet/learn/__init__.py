"""Drafts a least-privilege config and policy from the audit log."""
