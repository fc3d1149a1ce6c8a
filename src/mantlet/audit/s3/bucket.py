"""A bucket with Object Lock. Every method blocks, and only the first one used loads boto3."""

import base64
import contextlib
import hashlib
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from mantlet.config.s3 import S3Settings
from mantlet.model import SetupError

log = logging.getLogger("mantlet")

_READERS = 8
_NO_LOCK = "ObjectLockConfigurationNotFoundError"


class BucketError(Exception):
    """The bucket could not be used. The message names it and the cause."""


class Unlocked(BucketError):
    """The bucket would not protect what it is given."""


class Bucket:
    """The S3 bucket that the settings name."""

    def __init__(self, settings: S3Settings) -> None:
        if find_spec("boto3") is None:
            raise SetupError("[audit.s3] needs the `s3` extra. Install 'mantlet[s3]'.")
        self._settings = settings
        self._prefix = settings.prefix and settings.prefix.removesuffix("/") + "/"
        self.name = f"s3://{settings.bucket}/{self._prefix}"
        self._default: dict[str, Any] = {}

    def require_lock(self) -> None:
        """Some servers accept a request to lock an object and ignore it, so ask beforehand."""
        with self._failures():
            try:
                answer = self._client.get_object_lock_configuration(Bucket=self._settings.bucket)
            except self._client.exceptions.ClientError as error:
                if error.response.get("Error", {}).get("Code") != _NO_LOCK:
                    raise
                answer = {}
        lock = answer.get("ObjectLockConfiguration", {})
        if lock.get("ObjectLockEnabled") != "Enabled":
            raise self._unlocked()
        self._default = lock.get("Rule", {}).get("DefaultRetention", {})

    def put(self, name: str, body: bytes) -> None:
        # Never conditional on the name being free: whoever took it first could keep this out.
        self._compare_with_default()
        # Amazon takes either digest with a lock. Other servers demand MD5, or check only that.
        md5 = hashlib.md5(body, usedforsecurity=False)
        until = datetime.now(UTC) + timedelta(days=self._settings.retain_days)
        with self._failures():
            answer = self._client.put_object(
                Bucket=self._settings.bucket,
                Key=self._prefix + name,
                Body=body,
                ContentType="application/x-ndjson",
                ContentMD5=base64.b64encode(md5.digest()).decode(),
                ChecksumAlgorithm="SHA256",
                ChecksumSHA256=base64.b64encode(hashlib.sha256(body).digest()).decode(),
                ObjectLockMode=self._settings.lock_mode,
                ObjectLockRetainUntilDate=until.replace(microsecond=0),
            )
        if answer.get("VersionId", "null") == "null":  # only a version can be locked
            raise self._unlocked()

    def versions(self, folder: str, limit: int) -> Iterator[tuple[str, bytes]]:
        """The key and first `limit` bytes of every version in `folder`.

        A lock protects a version, not a name: a delete marker or a newer version can hide it.
        """
        bucket = self._settings.bucket

        def read(version: dict[str, Any]) -> tuple[str, bytes]:
            key = version["Key"]
            answer = self._client.get_object(Bucket=bucket, Key=key, VersionId=version["VersionId"])
            with contextlib.closing(answer["Body"]) as body:
                # Only a read to the end compares the length and the checksum.
                return key, body.read(None if answer["ContentLength"] <= limit else limit)

        with self._failures(), ThreadPoolExecutor(_READERS) as readers:
            listing = self._client.get_paginator("list_object_versions")
            for page in listing.paginate(Bucket=bucket, Prefix=self._prefix + folder):
                yield from readers.map(read, page.get("Versions", ()))

    def _unlocked(self) -> Unlocked:
        return Unlocked(
            f"{self.name} has no Object Lock, so what it holds could be changed or deleted. "
            "Turn Object Lock on, or name a bucket that has it."
        )

    def _compare_with_default(self) -> None:
        """An upload's lock replaces the bucket's default, even a stronger one.

        That one is not adopted: a lock that nobody can lift must have been asked for.
        """
        default, self._default = self._default, {}
        mode, days = default.get("Mode"), default.get("Days") or 365 * default.get("Years", 0)
        if days > self._settings.retain_days or mode == "COMPLIANCE" != self._settings.lock_mode:
            log.warning(
                "%s locks for %d days in %a mode by default, but [audit.s3] overrides that with "
                "a weaker lock. Set retain_days and lock_mode to match.",
                self.name,
                days,
                mode,
            )

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        session = boto3.Session(
            aws_access_key_id=self._settings.access_key_id,
            aws_secret_access_key=self._settings.secret_access_key,
            region_name=self._settings.region,
        )
        retries = {"mode": "standard", "total_max_attempts": 2}
        config = Config(connect_timeout=5, read_timeout=30, retries=retries)
        return session.client("s3", endpoint_url=self._settings.endpoint_url, config=config)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # boto3, urllib3 and the XML parser share no narrower base
            cause = ascii(str(error)[:500])[1:-1]  # partly the server's words
            raise BucketError(f"{self.name} could not be used: {cause}") from None
