"""The hash-chained audit log. Start reading at `log.py`, which writes what `verify.py` checks."""

from mantlet.audit.log import AuditLog

__all__ = ["AuditLog"]
