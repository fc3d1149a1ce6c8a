"""The `[audit]` table."""

from msgspec.structs import replace

from mantlet.config import s3
from mantlet.config.s3 import S3Settings
from mantlet.config.section import Section


class AuditSettings(Section, frozen=True, kw_only=True):
    fsync: bool = False
    """Wait for the disk at every commit, so that a record survives a loss of power too."""
    key_file: str | None = None
    s3: S3Settings | None = None


def resolve(audit: AuditSettings, folder: str) -> AuditSettings:
    return replace(audit, s3=audit.s3 and s3.resolve(audit.s3, folder))
