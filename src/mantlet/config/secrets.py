"""The credentials that Mantlet itself holds, so that none is ever shown."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote, urlsplit

from mantlet.config.loading import Config
from mantlet.config.settings import STATE_KEY_VARIABLE

_SECRET_NAME = re.compile(
    r"(?i)(?:^|[_-])(?:auth|authorization|cookie|credentials?|(?:api)?key|pat|pass|passwd|password|secret|token)$|secret"
)
_SHORTEST = 8
"""A shorter one would be found in ordinary text."""


def held_secrets(config: Config) -> set[str]:
    settings = config.settings
    found = [settings.dlp.vault_token, os.environ.get(STATE_KEY_VARIABLE), *_in_url(config.state)]
    found += [
        settings.http.metrics_token,
        *settings.approvals.notify,
        settings.approvals.notify_secret,
        *_named(settings.telemetry.headers),
        settings.audit.s3.secret_access_key if settings.audit.s3 else None,
    ]
    if settings.auth and settings.auth.browser:
        found.append(settings.auth.browser.client_secret)
    if config.file is None:  # the wrapped server gets all of our variables
        found += _named(os.environ)
    for server in settings.servers.values():
        found += [*_named(server.env), *_named(server.headers)]
        found += [
            secret
            for url in (server.url, server.database, *server.command)
            for secret in _in_url(url)
        ]
        found.append(server.oauth.client_secret if server.oauth else None)
    for record in settings.records.values():
        found += [*_named(record.headers), *_in_url(record.url), *_in_url(record.database)]
    return {secret for secret in found if secret and len(secret) >= _SHORTEST}


def _named(values: Mapping[str, str]) -> Iterator[str]:
    for name, value in values.items():
        if _SECRET_NAME.search(name) and not os.path.isabs(value):
            yield re.sub(r"(?i)^(?:bearer|basic|token) +", "", value)
        yield from _in_url(value)


def _in_url(url: str | None) -> Iterator[str]:
    with contextlib.suppress(ValueError):
        if url and "://" in url:
            parts = urlsplit(url)
            in_query = re.findall(r"(?:^|&)(?:ssl)?password=([^&]+)", parts.query)
            for password in filter(None, (parts.password, *in_query)):
                yield from (password, unquote(password))
