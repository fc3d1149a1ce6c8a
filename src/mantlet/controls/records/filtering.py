"""Takes the records that a caller may not read out of a tool's result.

No block of `content` is passed on as it came. Each is written again from filtered data, whether or
not anything was dropped, so that neither a stray copy nor the formatting gives an item away.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from mantlet.config.records import FilterSettings
from mantlet.model import Json, Refused
from mantlet.protocol.strict import dumps, loads

Allowed = Callable[[list[Any]], Awaitable[list[bool]]]

_WRAPPER = "result"
"""The Python SDK and FastMCP put a value that is not an object under this key."""
_OTHER_MEMBERS = ("isError", "resultType", "_meta")
_UNFINISHED = ("input_required", "task")
_ABSENT: Any = object()


async def filtered(result: Json, settings: FilterSettings, allowed: Allowed) -> tuple[Json, int]:
    """A copy of `result` without the items that `allowed` rejects, and how many those were."""
    if result.get("isError") is True:
        return result, 0
    structured, content = result.get("structuredContent"), result.get("content")
    if structured is None and content is None:
        if result.get("resultType") in _UNFINISHED or "task" in result:
            return result, 0
        raise _unfilterable(settings, "the result has no content")
    blocks = content if isinstance(content, list) else [content] if content else []
    texts = [_text_of(block) for block in blocks]
    if structured is None:
        members, dropped = await _from_texts(texts, settings, allowed)
    else:
        members, dropped = await _from_structured(structured, texts, settings, allowed)
    return members | {name: result[name] for name in _OTHER_MEMBERS if name in result}, dropped


async def _from_structured(
    structured: Any, texts: list[str | None], settings: FilterSettings, allowed: Allowed
) -> tuple[Json, int]:
    path = _path_to_list(structured, settings)
    if path is None:
        raise _unfilterable(settings, "structuredContent has no list there")
    items = _at(structured, path) or []
    (kept,) = await _sifted([items], settings, allowed)
    data = _with(structured, path, kept) if items else structured

    # The text keeps the form that the server gave it, where that is a known one.
    values = [_parsed(text) for text in texts]
    wrapped = _is_wrapper(structured)
    if not texts:
        copies = []
    elif len(texts) == len(items) and all(map(_is_copy, texts, values, items)):
        copies = kept
    elif wrapped and values == [structured[_WRAPPER]]:
        # FastMCP sends no block for an empty list, so "[]" would show that items were dropped.
        copies = [data[_WRAPPER]] if data[_WRAPPER] else []
    elif values == [items]:
        copies = [kept]
    else:
        copies = [data]
    return {"content": _blocks(copies), "structuredContent": data}, len(items) - len(kept)


async def _from_texts(
    texts: list[str | None], settings: FilterSettings, allowed: Allowed
) -> tuple[Json, int]:
    values = [_parsed(text) for text in texts]
    holders = [
        (value, path) for value in values if (path := _path_to_list(value, settings)) is not None
    ]
    if holders:
        lists = [_at(value, path) or [] for value, path in holders]
        kept = await _sifted(lists, settings, allowed)
        copies = [_with(*holder, items) for holder, items in zip(holders, kept, strict=True)]
    else:
        items = _one_per_block(texts, values, settings) if _may_be_bare(settings) else []
        if texts and not items:
            raise _unfilterable(settings, "there is no structuredContent, and no such list as JSON")
        lists = [items]
        kept = await _sifted(lists, settings, allowed)
        copies = kept[0]
    return {"content": _blocks(copies)}, sum(map(len, lists)) - sum(map(len, kept))


def _one_per_block(
    texts: list[str | None], values: list[Any], settings: FilterSettings
) -> list[Any]:
    """The items of a list that was sent as a block for each. Empty if this is no such list."""
    objects = [value for value in values if isinstance(value, dict)]
    if objects:
        # An object with a list and no id is more likely an envelope than an item.
        envelope = all(
            _id_of(item, settings) is None and any(isinstance(v, list) for v in item.values())
            for item in objects
        )
        return [] if envelope else objects
    # An id is sent without quotes. Only the lack of spaces tells it from prose.
    return list(texts) if all(text and text.split() == [text] for text in texts) else []


async def _sifted(
    lists: list[list[Any]], settings: FilterSettings, allowed: Allowed
) -> list[list[Any]]:
    every = (_id_of(item, settings) for items in lists for item in items)
    ids = [own for own in dict.fromkeys(every) if own is not None]
    verdicts = await allowed(ids) if ids else []
    readable = {own for own, verdict in zip(ids, verdicts, strict=True) if verdict}
    return [[item for item in items if _id_of(item, settings) in readable] for items in lists]


def _id_of(item: Any, settings: FilterSettings) -> str | int | None:
    if isinstance(item, dict):
        item = item[settings.id] if settings.id in item else _at(item, settings.id.split("."))
    return item if type(item) in (str, int) else None


def _path_to_list(value: Any, settings: FilterSettings) -> list[str] | None:
    path = settings.items.split(".") if settings.items else []
    paths = [path]
    if _is_wrapper(value):
        paths.append([_WRAPPER, *path])
    elif path[:1] == [_WRAPPER]:
        paths.append(path[1:])  # the text copy of a wrapped value has no wrapper
    for candidate in paths:
        found = _at(value, candidate)
        if isinstance(found, list) or (found is None and candidate):  # null: Go's empty list
            return candidate
    return None


def _may_be_bare(settings: FilterSettings) -> bool:
    return settings.items in ("", _WRAPPER)


def _is_wrapper(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {_WRAPPER}


def _is_copy(text: str | None, value: Any, item: Any) -> bool:
    return bool(text == item if isinstance(item, str) else value == item)


def _at(value: Any, path: list[str]) -> Any:
    for key in path:
        value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _with(value: Any, path: list[str], items: list[Any]) -> Any:
    return {**value, path[0]: _with(value[path[0]], path[1:], items)} if path else items


def _text_of(block: Any) -> str | None:
    text = block.get("text") if isinstance(block, dict) and block.get("type") == "text" else None
    return text if isinstance(text, str) else None


def _parsed(text: str | None) -> Any:
    try:
        return _ABSENT if text is None else loads(text.encode())
    except (Refused, UnicodeError):
        return _ABSENT


def _blocks(values: list[Any]) -> list[Json]:
    texts = (value if isinstance(value, str) else dumps(value).decode() for value in values)
    return [{"type": "text", "text": text} for text in texts]


def _unfilterable(settings: FilterSettings, cause: str) -> Refused:
    return Refused(
        "policy.unfilterable",
        "the result could not be filtered for you, so it is withheld. Have the operator point "
        "this tool's filter.items at the list, or make the tool return JSON.",
        f'filter.items is "{settings.items}", but {cause}',
    )
