"""Attributes from an HTTP endpoint that answers a GET with a JSON object."""

from collections.abc import Mapping
from urllib.parse import quote

import aiohttp
from yarl import URL

from mantlet.controls.records.source import MAX_BYTES, LookupFailed, too_large
from mantlet.model import Refused, SetupError
from mantlet.protocol.strict import loads
from mantlet.system.outgoing import http_client

_MISSING = (404, 410)
_MARK = "MantletRecordId"  # stands for the id while the rest of the URL is encoded


class HttpSource:
    """Sends one GET for each record, and follows no redirect."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        try:
            self._pieces = str(URL(url.replace("{id}", _MARK))).split(_MARK)
        except ValueError:
            raise SetupError("the url is not valid. Write it as https://HOST/PATH/{id}.") from None
        self._headers = {
            "accept": "application/json",
            **{name.lower(): value for name, value in headers.items()},
        }
        self._session: aiohttp.ClientSession | None = None

    async def fetch(self, record_id: str) -> object:
        if self._session is None:
            self._session = http_client(self._headers)
        url = URL(_encoded(record_id).join(self._pieces), encoded=True)
        async with self._session.get(url, allow_redirects=False) as response:
            if response.status != 200 and response.status not in _MISSING:
                raise LookupFailed(f"the endpoint answered with status {response.status}")
            # A 404's body is read too, so that its connection can be used again.
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_BYTES:
                    break
        if response.status in _MISSING:
            return None
        if len(body) > MAX_BYTES:
            raise too_large()
        try:
            answer = loads(bytes(body))
        except Refused as refusal:
            raise LookupFailed(f"the answer is not strict JSON ({refusal.rule})") from None
        if answer is None:
            raise LookupFailed("the answer is null. For a missing record, answer 404")
        return answer

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()


def _encoded(record_id: str) -> str:
    """The id as one path segment or query value."""
    if not record_id.strip("."):
        return "%2E" * len(record_id)
    return quote(record_id, safe="")
