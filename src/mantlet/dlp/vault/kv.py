"""HashiCorp Vault's KV v2 engine, as far as we use it. Every method blocks."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from mantlet.config.auth import is_loopback
from mantlet.config.dlp import DlpSettings
from mantlet.dlp.vault.contract import unavailable
from mantlet.model import Json, SetupError

TIMEOUT_SECONDS = 10
_ROOT = "mantlet"
_UNRENEWABLE_SECONDS = 3600
"""How long to wait before asking again for a renewal that was refused."""
_NO_SUCH_VERSION = 2**31 - 1
_NOT_KV2 = "has no KV v2 engine there. Check dlp.vault_mount"

# By the name of the exception. Its own words are never passed on: they may quote the request.
_CAUSES = {
    "Forbidden": "refused our token. Check dlp.vault_token and its policy",
    "InvalidPath": _NOT_KV2,
    "_OtherEngine": _NOT_KV2,
    "InvalidHeader": "cannot be sent a token with a line break in it. Check dlp.vault_token",
    "RateLimitExceeded": "is limiting our requests. Raise its quota",
    "VaultNotInitialized": "is not initialized",
    "VaultDown": "is sealed or down",
    "SSLError": "has a certificate that we do not trust. Set VAULT_CACERT",
    "ConnectionError": "cannot be reached. Check dlp.vault_url",
    "ConnectTimeout": "cannot be reached. Check dlp.vault_url",
    "ReadTimeout": "did not answer in time",
    "TooManyRedirects": "redirected us. Set dlp.vault_url to the active node",
}


class _OtherEngine(Exception):
    """Whatever took a write did not give it a version."""


def check_url(url: str) -> None:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        # A parser that saw another host than we do would need one of these.
        plain = "@" not in parts.netloc and "\\" not in url and parts.port != 0
        local = parts.scheme == "http" and is_loopback(parts.hostname or "")
        if plain and parts.hostname and (parts.scheme == "https" or local):
            return
    raise SetupError(
        "dlp.vault_url must be an https:// URL without a user name. http:// is for loopback only."
    )


class Kv:
    """A client of one KV mount."""

    def __init__(self, settings: DlpSettings) -> None:
        self._url, self._token = settings.vault_url or "", settings.vault_token or ""
        self._mount = settings.vault_mount
        check_url(self._url)
        if find_spec("hvac") is None:
            raise SetupError('vault = "hashicorp" needs an extra. Install "mantlet[vault]".')
        self._local = threading.local()
        self._sessions: list[Any] = []
        self._is_kv2 = False
        self._renew_at = -math.inf

    def read(self, path: str) -> tuple[int, Json | None]:
        """The current version, and its data unless deleted. What does not exist has version 0."""
        with self._engine(absent_is_fine=True) as engine:
            try:
                found = engine.read_secret_version(**self._at(path), raise_on_deleted_version=True)
            except Exception as error:
                # A deleted or destroyed version is a 404 too, but the next write must name it.
                if not (found := _not_found(error)).get("data"):
                    raise
            if "metadata" not in found["data"]:
                raise _OtherEngine
            return found["data"]["metadata"]["version"], found["data"]["data"]
        return 0, None

    def write(self, path: str, data: Json, version: int) -> bool:
        """Replace `version`. False if it is no longer the current one."""
        if not self._is_kv2:
            # KV v1 takes any write, and would keep it for ever. KV v2 turns this one down.
            self._write("probe", {}, _NO_SUCH_VERSION)
            self._is_kv2 = True
        return self._write(path, data, version)

    def names(self, folder: str) -> list[str]:
        """A folder's own name ends with a slash."""
        with self._engine(absent_is_fine=True) as engine:
            return list(engine.list_secrets(**self._at(folder))["data"]["keys"])
        return []

    def destroy_history(self, path: str) -> None:
        with self._engine(absent_is_fine=True) as engine:
            found = engine.read_secret_metadata(**self._at(path))["data"]
            versions = [
                int(n) for n, version in found["versions"].items() if not version["destroyed"]
            ]
            if earlier := [n for n in versions if n < found["current_version"]]:
                engine.destroy_secret_versions(**self._at(path), versions=earlier)

    def destroy(self, path: str) -> None:
        with self._engine() as engine:
            engine.delete_metadata_and_all_versions(**self._at(path))

    def renew_token(self) -> None:
        """Extend the token's lease once half of it is over, if Vault lets us."""
        if (now := time.monotonic()) < self._renew_at:
            return
        with self._client() as client:
            try:
                self._renew_at = now + client.auth.token.renew_self()["auth"]["lease_duration"] / 2
            except Exception as error:
                if type(error).__name__ not in ("InvalidRequest", "Forbidden"):
                    raise
                self._renew_at = now + _UNRENEWABLE_SECONDS

    def close(self) -> None:
        for session in self._sessions:
            session.close()

    def _at(self, path: str) -> dict[str, str]:
        return {"mount_point": self._mount, "path": f"{_ROOT}/{path}"}

    def _write(self, path: str, data: Json, version: int) -> bool:
        with self._engine() as engine:
            try:
                answer = engine.create_or_update_secret(**self._at(path), secret=data, cas=version)
            except Exception as error:
                if "check-and-set parameter did not match" in str(error):
                    return False
                raise
            if not isinstance(answer, dict) or "version" not in (answer.get("data") or ()):
                raise _OtherEngine
        return True

    @contextlib.contextmanager
    def _engine(self, *, absent_is_fine: bool = False) -> Iterator[Any]:
        with self._client() as client:
            try:
                yield client.secrets.kv.v2
            except Exception as error:
                # A 404 for a missing mount has an error in this list, and a proxy's has no list.
                if not (absent_is_fine and _not_found(error).get("errors") == []):
                    raise

    @contextlib.contextmanager
    def _client(self) -> Iterator[Any]:
        try:
            if not hasattr(self._local, "client"):  # a session serves one thread
                self._local.client = self._connect()
            yield self._local.client
        except Exception as error:
            name = type(error).__name__
            cause = _CAUSES.get(name, f"failed ({name}). See its log")
            raise unavailable(f"HashiCorp Vault {cause}.") from None

    def _connect(self) -> Any:
        import hvac  # type: ignore[import-untyped,unused-ignore]
        import requests  # type: ignore[import-untyped,unused-ignore]
        from urllib3 import Retry

        def refuse_redirect(response: Any, **_: Any) -> None:
            # Following it would hand our token on, and hvac would take it for success.
            if 300 <= response.status_code < 400:
                raise requests.TooManyRedirects

        session = requests.Session()
        session.trust_env = False  # no proxy and no .netrc
        session.verify = os.environ.get("VAULT_CACERT") or os.environ.get("VAULT_CAPATH") or True
        # With 412, a node says that it has done nothing, since it has yet to catch up.
        retry = Retry(
            connect=0,
            read=False,
            other=0,
            status=3,
            status_forcelist=[412],
            allowed_methods=None,
            backoff_factor=0.1,
            respect_retry_after_header=False,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        session.hooks["response"].append(refuse_redirect)
        self._sessions.append(session)
        return hvac.Client(
            self._url, self._token, timeout=TIMEOUT_SECONDS, allow_redirects=False, session=session
        )


def _not_found(error: Exception) -> Json:
    """The body of a 404 from Vault. For any other failure, it is empty."""
    body = getattr(error, "json", None) if type(error).__name__ == "InvalidPath" else None
    return body if isinstance(body, dict) else {}
