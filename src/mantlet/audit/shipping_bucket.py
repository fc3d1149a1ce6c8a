"""A bucket with Object Lock. Every method blocks, and only the first one used loads boto3."""

import base64
import contextlib
import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from mantlet.config.s3 import S3Settings
from mantlet.model import SetupError

_READERS = 8
_NO_LOCK = "ObjectLockConfigurationNotFoundError"


class BucketError(Exception):
    """The bucket could not be used. The message names it and the cause."""


class Unlocked(BucketError):
    """The bucket would not protect what it is given."""


class Bucket:
    def __init__(self, settings: S3Settings) -> None:
        if find_spec("boto3") is None:
            raise SetupError("[audit.s3] needs the `s3` extra. Install 'mantlet[s3]'.")
        self._settings = settings
        self._prefix = settings.prefix and settings.prefix.removesuffix("/") + "/"
        self.name = f"s3://{settings.bucket}/{self._prefix}"

    def require_lock(self) -> None:
        """Some servers accept a request to lock an object and ignore it, so ask beforehand."""
        with self._failures():
            try:
                answer = self._client.get_object_lock_configuration(Bucket=self._settings.bucket)
            except self._client.exceptions.ClientError as error:
                if error.response.get("Error", {}).get("Code") != _NO_LOCK:
                    raise
                answer = {}
        if answer.get("ObjectLockConfiguration", {}).get("ObjectLockEnabled") != "Enabled":
            raise Unlocked(
                f"{self.name} has no Object Lock, so what it holds could be changed or deleted. "
                "Turn Object Lock on, or name a bucket that has it."
            )

    def put(self, name: str, body: bytes) -> None:
        # Never conditional on the name being free: whoever took it first could keep this out.
        until = datetime.now(UTC) + timedelta(days=self._settings.retain_days)
        with self._failures():
            self._client.put_object(
                Bucket=self._settings.bucket,
                Key=self._prefix + name,
                Body=body,
                ContentType="application/x-ndjson",
                ChecksumAlgorithm="SHA256",
                ChecksumSHA256=base64.b64encode(hashlib.sha256(body).digest()).decode(),
                ObjectLockMode=self._settings.lock_mode,
                ObjectLockRetainUntilDate=until.replace(microsecond=0),
            )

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
