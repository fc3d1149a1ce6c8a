"""The `fetch` server: reads web pages that a `UrlGuard` allows, and sends nothing but GET."""

import asyncio
from collections.abc import Callable

from mantlet.egress.dialling import Resolver, Unreachable, system_resolver
from mantlet.gateway.builtin.fetch.http import FetchedPage, FetchFailed, Redirect, get
from mantlet.gateway.builtin.fetch.text import text_of
from mantlet.gateway.builtin.server import BuiltinServer, Tool, failure, success
from mantlet.guards.url.guard import UrlGuard, parse
from mantlet.model import Admission, Json, Refused, Resource

MAX_BYTES = 5 * 1024 * 1024
TIMEOUT_SECONDS = 30.0
MAX_REDIRECTS = 10
PAGE_LENGTH = 20_000
_MAX_AT_ONCE = 16

_ARGUMENTS = {
    "type": "object",
    "properties": {
        "url": {"type": "string", "description": "An http or https URL."},
        "max_length": {
            "type": "integer",
            "minimum": 1,
            "default": PAGE_LENGTH,
            "description": "The most characters to return.",
        },
        "start_index": {
            "type": "integer",
            "minimum": 0,
            "default": 0,
            "description": "The character to start at, to read on in a long page.",
        },
        "raw": {"type": "boolean", "default": False, "description": "Return HTML as it is."},
    },
    "required": ["url"],
    "additionalProperties": False,
}


def fetch_server(
    guard: UrlGuard,
    *,
    max_bytes: int = MAX_BYTES,
    timeout_seconds: float = TIMEOUT_SECONDS,
    authorize: Callable[[Admission, list[Resource]], None],
    resolver: Resolver = system_resolver,
) -> BuiltinServer:
    """`authorize` sees every hop, the first too, before its name is resolved."""
    if max_bytes < 1 or timeout_seconds <= 0:
        raise ValueError("max_bytes and timeout_seconds must be above 0.")
    slots = asyncio.Semaphore(_MAX_AT_ONCE)

    async def follow(call: Admission) -> tuple[FetchedPage, int]:
        url, base = call.request.arguments.get("url"), None
        for redirects in range(MAX_REDIRECTS + 1):
            try:
                target = guard.target(parse(url, base).href)
                authorize(call, target.resources)
                answer = await get(guard, target, max_bytes, resolver)
            except Refused as refused:
                if not redirects:
                    raise
                message = f"the page redirects to another URL, and there {refused.message}"
                raise type(refused)(refused.rule, message, refused.detail) from None
            if not isinstance(answer, Redirect):
                return answer, redirects
            url, base = answer.location, target.url
        raise FetchFailed(f"The page redirects more than {MAX_REDIRECTS} times.")

    async def handler(call: Admission) -> Json:
        try:
            start, length, raw = _paging(call.request.arguments)
            async with asyncio.timeout(timeout_seconds), slots:
                page, redirects = await follow(call)
                text = await asyncio.to_thread(text_of, page, raw)
        except TimeoutError:
            return failure(f"Fetching took longer than the limit of {timeout_seconds:g} seconds.")
        except (FetchFailed, Unreachable) as error:
            return failure(str(error))
        if page.status >= 300:
            excerpt = (text or "")[start : start + length]
            return failure(f"The server answered with status {page.status}.\n\n{excerpt}".strip())
        if text is None:
            return failure(f"The content is binary ({page.media_type}). Only text can be fetched.")
        notes = [f"Redirected to {page.url}"] if redirects else []
        if page.truncated:
            notes.append(f"Only the first {max_bytes} bytes were read, which is the limit.")
        return _excerpt(text, start, length, notes)

    tool = Tool(
        name="fetch",
        description="Fetch a URL and return its text. HTML is reduced to readable text with links.",
        input_schema=_ARGUMENTS,
        annotations={"readOnlyHint": True, "openWorldHint": True},
        handler=handler,
    )
    return BuiltinServer("mantlet-fetch", [tool])


def _paging(arguments: Json) -> tuple[int, int, bool]:
    start, length = arguments.get("start_index", 0), arguments.get("max_length", PAGE_LENGTH)
    raw = arguments.get("raw", False)
    if (type(start), type(length), type(raw)) != (int, int, bool) or start < 0 or length < 1:
        raise FetchFailed(
            "start_index must be a whole number from 0, max_length one from 1, and raw a boolean."
        )
    return start, length, raw


def _excerpt(text: str, start: int, length: int, notes: list[str]) -> Json:
    end = start + length
    if start and start >= len(text):
        return failure(f"The text has only {len(text)} characters. Use a lower start_index.")
    if end < len(text):
        notes = [*notes, f"The text has {len(text)} characters. Read on with start_index={end}."]
    return success("\n\n".join([text[start:end] or "(no text)", *(f"({note})" for note in notes)]))
