"""The `[audit.s3]` table."""

from mantlet.config.section import Section


class S3Settings(Section, frozen=True, kw_only=True):
    bucket: str
    secret_access_key: str | None = None


def resolve(s3: S3Settings, folder: str) -> S3Settings:
    return s3
