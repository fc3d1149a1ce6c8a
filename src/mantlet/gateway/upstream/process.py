"""A server that runs as our child and speaks over its standard streams."""

import asyncio
import logging
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Self

from mantlet.gateway.parsing import LineReader
from mantlet.gateway.upstream.link import Receiver, ServerFailure, unreadable
from mantlet.model import Admission, Refused
from mantlet.protocol import batch, jsonrpc
from mantlet.protocol.batch import Batch, Unreadable
from mantlet.protocol.framing import Lines, Oversized
from mantlet.protocol.jsonrpc import Id, Message, Response, RpcError, RpcRequest
from mantlet.system.background import Background
from mantlet.system.children import Child
from mantlet.system.pipes import Reader, Writer

log = logging.getLogger("mantlet")

_LOG_LINE_BYTES = 8192
_KEY_LINE = re.compile(rb"\s*(?:[A-Za-z0-9+/=]+\s*|(?:Proc-Type|DEK-Info):.*)?")
_BACKLOG_MESSAGES = 4
"""How many messages of the largest size may wait for a server that is not reading."""


class ProcessLink:
    """Writes to a child's stdin, reads its stdout, and logs its stderr."""

    def __init__(
        self,
        receiver: Receiver,
        *,
        name: str,
        child: Child,
        limit: int,
        clean_up: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`clean_up` is awaited once the child has been stopped."""
        self._child = child
        self._clean_up = clean_up
        self._receiver = receiver
        self._name = name
        self._limit = limit
        self._in_key = False
        self._diagnostics = Lines(_LOG_LINE_BYTES)
        self._input = Writer(self._child.stdin)
        self._output = LineReader(child.stdout, limit, receiver.received, self._on_unreadable)
        self._errors = Reader(self._child.stderr, self._on_diagnostics)
        self._background = Background()
        self._background.spawn(self._watch())

    @classmethod
    def start(
        cls,
        receiver: Receiver,
        *,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: str | None,
        limit: int,
    ) -> Self:
        try:
            child = Child(command, env, cwd)
        except OSError as error:
            program = os.path.basename(command[0])
            raise ServerFailure(
                name, f"could not be started ({program}: {error.strerror}). Check its command"
            ) from None
        return cls(receiver, name=name, child=child, limit=limit)

    def send(self, message: Message, call: Admission | None = None) -> None:
        if self._input.backlog <= _BACKLOG_MESSAGES * self._limit:
            self._input.write(jsonrpc.encode(message) + b"\n")
        elif isinstance(message, RpcRequest):
            self._receiver.failed(message.id, ServerFailure(self._name, "is not reading its input"))

    def cancel(self, request: Id, notice: Message | None) -> None:
        if notice is not None:
            self.send(notice)

    def opened(self, revision: str) -> None:
        if revision == batch.REVISION:
            self._output.on_batch = self._on_batch

    async def close(self) -> None:
        self._background.cancel()
        self._input.close()
        try:
            await self._child.stop()
        finally:
            self._output.close()
            self._errors.close()
            if self._clean_up:
                await self._clean_up()

    async def _watch(self) -> None:
        # A grandchild may keep the pipe open after the server itself has died.
        output = self._output
        while not output.ended.is_set() and (output.is_parsing or self._child.poll() is None):
            try:
                async with asyncio.timeout(1):
                    await output.ended.wait()
            except TimeoutError:
                continue
        status = await self._child.wait(0.2)
        if status is None:
            self._receiver.lost("closed its output")
        elif status < 0:
            self._receiver.lost(f"was killed by signal {-status}")
        else:
            self._receiver.lost(f"exited with status {status}")

    def _on_batch(self, elements: Batch) -> None:
        for element in elements:
            if isinstance(element, Unreadable):
                self._on_unreadable(element.data, element.refused)
            else:
                self._receiver.received(element)

    def _on_unreadable(self, line: bytes, refused: Refused) -> None:
        request = jsonrpc.salvage_id(line)
        is_response = jsonrpc.looks_like_response(line)
        if is_response and (request is not None or isinstance(line, Oversized)):
            self._receiver.failed(request, unreadable(refused))
        elif b'"jsonrpc"' in line:
            log.warning("%s: a message was dropped, because %s", self._name, refused)
            if request is not None and b'"method"' in line:
                self.send(Response(request, error=RpcError.refusing(refused).error))
        else:  # a banner or a stray print
            self._log(line)

    def _on_diagnostics(self, data: bytes) -> None:
        for line in self._diagnostics.feed(data) if data else self._diagnostics.finish():
            self._log(line)

    def _log(self, line: bytes) -> None:
        # The log is masked line by line, and one line of a private key looks like nothing.
        if self._in_key and _KEY_LINE.fullmatch(line):
            return
        self._in_key = b"-----BEGIN" in line and b"PRIVATE KEY" in line
        if text := line[:_LOG_LINE_BYTES].decode(errors="replace").rstrip():
            log.info("%s: %s", self._name, text)
