"""Copies the audit log to a bucket with Object Lock. Start reading at `upload.py`."""
