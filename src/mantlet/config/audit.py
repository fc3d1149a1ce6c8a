"""The `[audit]` table."""

import os
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from mantlet.config import s3
from mantlet.config.decoding import decode
from mantlet.config.document import document
from mantlet.config.expansion import absolute
from mantlet.config.s3 import S3Settings
from mantlet.config.section import Count, Seconds, Section


class AuditSettings(Section, frozen=True, kw_only=True):
    """How the audit log is signed, kept and copied."""

    fsync: bool = False
    """Whether to wait for the disk at every commit, so that a record also survives a loss of
    power."""
    key_file: str | None = None
    """The path of an unencrypted Ed25519 private key in PEM, which signs the log's checkpoints.
    Without one, Mantlet keeps a key in the state."""
    checkpoint_records: Count = 1000
    """Mantlet signs a checkpoint after this many records."""
    checkpoint_seconds: Seconds = 60
    """Mantlet signs a checkpoint after this many seconds, if there are new records."""
    retain_days: Annotated[float, Meta(gt=0, le=36500)] | None = None
    """Mantlet removes records that are older than this many days. By default it keeps them all."""
    s3: S3Settings | None = None
    """This table makes Mantlet copy the log to an S3 bucket."""


class _Alone(Section, frozen=True, kw_only=True):
    audit: AuditSettings


def resolve(audit: AuditSettings, folder: str) -> AuditSettings:
    return replace(_with_key_found(audit, folder), s3=audit.s3 and s3.resolve(audit.s3, folder))


def read_table(file: str) -> AuditSettings:
    """A config's `[audit]`, with `s3` as written. It needs none of the config's variables."""
    file = os.path.expanduser(file)
    with document(file) as tables:
        audit = decode({"audit": tables.get("audit", {})}, _Alone).audit
        return _with_key_found(audit, os.path.dirname(absolute(file, os.getcwd())))


def _with_key_found(audit: AuditSettings, folder: str) -> AuditSettings:
    return replace(audit, key_file=audit.key_file and absolute(audit.key_file, folder))
