"""The `[audit.s3]` table."""

import re
from typing import Annotated, ClassVar, Literal

from msgspec import Meta
from msgspec.structs import replace

from mantlet.config.auth import is_loopback
from mantlet.config.errors import ConfigError
from mantlet.config.expansion import expand, http_host
from mantlet.config.section import Section

_KEY = ("audit", "s3")
_WORD = (r"[!-~]+", "empty, or holds a space or the like. Correct it, or the variable in it.")
# By key: what the value must match once expanded, and what to say if it does not.
_TEXTS = {
    "bucket": (r"[\w.-]{3,255}", "not a bucket's name. Leave out s3://, and put a path in prefix."),
    "prefix": (
        r"(?!.{513})(\w[\w.=-]*(/|\Z))*",
        'not a path such as "mantlet/production". Use letters, digits and . _ = - between slashes.',
    ),
    "endpoint_url": (r"https?://[^\s\\@?#]+", "not a plain URL. Write it as https://HOST."),
    "region": (r"[A-Za-z0-9]+(-[A-Za-z0-9]+)*", 'not a region. Write one such as "eu-west-1".'),
    "access_key_id": _WORD,
    "secret_access_key": _WORD,
}


class S3Settings(Section, frozen=True, kw_only=True):
    """The bucket that the audit log is copied to."""

    bucket: str
    """The name of the bucket, which must have Object Lock switched on."""
    prefix: str = ""
    """The folder in the bucket to write to. Give each state its own."""
    endpoint_url: str | None = None
    """The address of another S3 server than Amazon's. It must use https, or http on a loopback
    address."""
    region: str | None = None
    """The bucket's region. By default boto3 finds it in your AWS settings."""
    access_key_id: str | None = None
    """The id of the access key. Give it with `secret_access_key`, or give neither and boto3 finds
    your AWS credentials."""
    secret_access_key: str | None = None
    """The secret of the access key. Write `${VARIABLE}` to keep it out of the file."""
    retain_days: Annotated[int, Meta(gt=0, le=36500)] = 90
    """How many days each object stays locked, counted from its upload."""
    lock_mode: Literal["COMPLIANCE", "GOVERNANCE"] = "COMPLIANCE"
    """With `"COMPLIANCE"`, nobody can delete an object while it is locked, not even you. With
    `"GOVERNANCE"`, anyone with the permission `s3:BypassGovernanceRetention` can."""

    hints: ClassVar[dict[str, str]] = {"endpoint": 'Write endpoint_url = "https://HOST".'}


def resolve(s3: S3Settings, folder: str) -> S3Settings:
    for name, (pattern, complaint) in _TEXTS.items():
        if (written := getattr(s3, name)) is not None:
            value = expand(written, (*_KEY, name))
            if not re.fullmatch(pattern, value, re.ASCII):
                raise ConfigError((*_KEY, name), complaint)
            s3 = replace(s3, **{name: value})
    if (s3.access_key_id is None) != (s3.secret_access_key is None):
        raise ConfigError(
            _KEY, "has half of a key. Give access_key_id and secret_access_key, or neither."
        )
    if s3.endpoint_url is not None:
        _check_endpoint(s3.endpoint_url)
    return s3


def _check_endpoint(url: str) -> None:
    key = (*_KEY, "endpoint_url")
    if not (host := http_host(url)):
        raise ConfigError(key, _TEXTS["endpoint_url"][1])
    if url.startswith("http:") and not is_loopback(host):
        raise ConfigError(key, "would send the log in the clear. Use https, or a loopback address.")
