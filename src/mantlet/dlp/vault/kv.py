"""HashiCorp Vault's KV v2 engine, as far as we use it. Every method blocks."""

import contextlib
import os
import threading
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

# By the name of the exception. Its own words are never passed on: they may quote the request.
_CAUSES = {
    "Forbidden": "refused our token. Check dlp.vault_token and its policy",
    "InvalidPath": "has no KV v2 engine there. Check dlp.vault_mount",
    "VaultDown": "is sealed or down",
    "SSLError": "has a certificate that we do not trust. Set VAULT_CACERT",
    "ConnectionError": "cannot be reached. Check dlp.vault_url",
    "ConnectTimeout": "cannot be reached. Check dlp.vault_url",
    "ReadTimeout": "did not answer in time",
    "TooManyRedirects": "redirected us. Set dlp.vault_url to the active node",
}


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
    def __init__(self, settings: DlpSettings) -> None:
        self._url, self._token = settings.vault_url or "", settings.vault_token or ""
        self._mount = settings.vault_mount
        check_url(self._url)
        if find_spec("hvac") is None:
            raise SetupError('vault = "hashicorp" needs an extra. Install "mantlet[vault]".')
        self._local = threading.local()
        self._sessions: list[Any] = []

    def read(self, path: str) -> tuple[int, Json | None]:
        """The current version and its data. What does not exist has version 0."""
        with self._engine(absent_is_fine=True) as engine:
            found = engine.read_secret_version(**self._at(path), raise_on_deleted_version=False)
            return found["data"]["metadata"]["version"], found["data"]["data"]
        return 0, None

    def write(self, path: str, data: Json, version: int) -> bool:
        """Replace `version`. False if it is no longer the current one."""
        with self._engine() as engine:
            try:
                engine.create_or_update_secret(**self._at(path), secret=data, cas=version)
            except Exception as error:
                if "check-and-set parameter did not match" in str(error):
                    return False
                raise
        return True

    def names(self, folder: str) -> list[str]:
        """A folder's own name ends with a slash."""
        with self._engine(absent_is_fine=True) as engine:
            return list(engine.list_secrets(**self._at(folder))["data"]["keys"])
        return []

    def destroy_history(self, path: str) -> None:
        with self._engine(absent_is_fine=True) as engine:
            found = engine.read_secret_metadata(**self._at(path))["data"]
            versions = [int(n) for n, it in found["versions"].items() if not it["destroyed"]]
            if earlier := [n for n in versions if n < found["current_version"]]:
                engine.destroy_secret_versions(**self._at(path), versions=earlier)

    def destroy(self, path: str) -> None:
        with self._engine() as engine:
            engine.delete_metadata_and_all_versions(**self._at(path))

    def close(self) -> None:
        for session in self._sessions:
            session.close()

    def _at(self, path: str) -> dict[str, str]:
        return {"mount_point": self._mount, "path": f"{_ROOT}/{path}"}

    @contextlib.contextmanager
    def _engine(self, *, absent_is_fine: bool = False) -> Iterator[Any]:
        try:
            if not hasattr(self._local, "engine"):  # a session serves one thread
                self._local.engine = self._connect()
            yield self._local.engine
        except Exception as error:
            name = type(error).__name__
            if not (absent_is_fine and name == "InvalidPath"):
                cause = _CAUSES.get(name, f"failed ({name}). See its log")
                raise unavailable(f"HashiCorp Vault {cause}.") from None

    def _connect(self) -> Any:
        import hvac  # type: ignore[import-untyped,unused-ignore]
        import requests  # type: ignore[import-untyped,unused-ignore]

        def refuse_redirect(response: Any, **_: Any) -> None:
            # Following it would hand our token on, and hvac would take it for success.
            if 300 <= response.status_code < 400:
                raise requests.TooManyRedirects

        session = requests.Session()
        session.trust_env = False  # no proxy and no .netrc
        session.verify = os.environ.get("VAULT_CACERT") or True
        session.hooks["response"].append(refuse_redirect)
        self._sessions.append(session)
        client = hvac.Client(
            self._url, self._token, timeout=TIMEOUT_SECONDS, allow_redirects=False, session=session
        )
        return client.secrets.kv.v2
