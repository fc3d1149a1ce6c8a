"""Parses messages as they arrive. A large one goes to a thread, so that other calls go on."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from mantlet.engine.refusal import as_refusal
from mantlet.model import Refused
from mantlet.protocol import batch, crowding, jsonrpc, repair, strict
from mantlet.protocol.batch import Batch, Unreadable
from mantlet.protocol.framing import Lines, Oversized
from mantlet.protocol.jsonrpc import Message
from mantlet.system.background import Background
from mantlet.system.pipes import Reader

log = logging.getLogger("mantlet")

Parser = Callable[[bytes, int, bool], Message | Batch]
"""Takes the data, the limit of its size, and whether it may be a batch."""

_INLINE_BYTES = 128 * 1024
_MENDABLE = ("wire.malformed", "wire.number", "wire.duplicate_key", "wire.too_deep")


def _parse(data: bytes, limit: int, batches: bool) -> Message | Batch:
    if isinstance(data, Oversized):
        raise strict.too_large(limit)
    try:
        if len(data) > crowding.MAX_VALUES:
            crowding.check(data, limit)
        return batch.parse(data) if batches and batch.starts(data) else jsonrpc.parse(data)
    except Exception as error:  # even a lack of memory must not leave the sender waiting
        raise as_refusal(error) from None


def parse_untidy(server: str, data: bytes, limit: int, batches: bool) -> Message | Batch:
    """For what a server sends: a message that is refused gets a second try, mended."""
    try:
        found = _parse(data, limit, batches)
        if not isinstance(found, list) or not any(type(one) is Unreadable for one in found):
            return found
    except Refused as refused:
        if refused.rule not in _MENDABLE:
            raise
    try:
        data, withheld = repair.mended(data)
    except Exception as error:
        raise as_refusal(error) from None
    if len(data) > limit:  # a stray byte has become three
        raise strict.too_large(limit)
    found = _parse(data, limit, batches)
    for item in withheld:
        log.warning(
            "%s: %s is withheld, because its definition is not strict JSON. Look there for "
            "Infinity, NaN, half an emoji or a repeated key.",
            server,
            item,
        )
    return found


async def parsed(
    data: bytes, limit: int, *, batches: bool, parse: Parser = _parse
) -> Message | Batch:
    """One message as a framing gave it, or raises `Refused`."""
    if len(data) > _INLINE_BYTES:
        return await asyncio.to_thread(parse, data, limit, batches)
    return parse(data, limit, batches)


class LineReader:
    """Hands on the messages of a pipe in their order. It owns the descriptor."""

    def __init__(
        self,
        fd: int,
        limit: int,
        on_message: Callable[[Message], None],
        on_unreadable: Callable[[bytes, Refused], None],
        parse: Parser = _parse,
    ) -> None:
        self._parse = parse
        self._limit = limit
        self._on_message = on_message
        self._on_unreadable = on_unreadable
        self._lines = Lines(limit)
        self._waiting: deque[bytes] = deque()
        self._background = Background()
        self._holds = 0
        self._is_at_end = False
        self.on_batch: Callable[[Batch], None] | None = None
        """Without it, a batch is unreadable."""
        self.is_parsing = False
        self.ended = asyncio.Event()
        self._pipe = Reader(fd, self._on_data)

    def hold(self) -> None:
        """Read no more until each hold has been released."""
        self._holds += 1
        self._pipe.pause()

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            self._pipe.resume()

    def close(self) -> None:
        self._background.cancel()
        self._pipe.close()

    def _on_data(self, data: bytes) -> None:
        self._waiting += self._lines.feed(data) if data else self._lines.finish()
        self._is_at_end = not data
        if not self.is_parsing:
            self._hand_on()

    def _hand_on(self) -> None:
        while self._waiting:
            line = self._waiting.popleft()
            if len(line) > _INLINE_BYTES:
                self.is_parsing = True
                self.hold()
                self._background.spawn(self._hand_on_large(line))
                return
            try:
                message = self._parse(line, self._limit, self.on_batch is not None)
            except Refused as refused:
                self._on_unreadable(line, refused)
            else:
                self._deliver(message)
        if self._is_at_end:
            self.ended.set()

    async def _hand_on_large(self, line: bytes) -> None:
        try:
            message = await parsed(
                line, self._limit, batches=self.on_batch is not None, parse=self._parse
            )
        except Refused as refused:
            self._on_unreadable(line, refused)
        else:
            self._deliver(message)
        finally:
            self.is_parsing = False
            self.release()
        self._hand_on()

    def _deliver(self, message: Message | Batch) -> None:
        if not isinstance(message, list):
            self._on_message(message)
        elif self.on_batch is not None:
            self.on_batch(message)
