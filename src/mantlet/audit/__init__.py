"""The hash-chained audit log. `log` writes it, `reader` reads it and `verify` judges it."""

from mantlet.audit.log import AuditLog

__all__ = ["AuditLog"]
