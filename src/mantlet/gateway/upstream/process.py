"""A server that runs as our child and speaks over its standard streams."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Self

from mantlet.gateway.parsing import LineReader
from mantlet.gateway.upstream.error_output import ErrorOutput
from mantlet.gateway.upstream.link import Crashed, Receiver, ServerFailure, report_unreadable
from mantlet.gateway.upstream.stray_text import OnlyText, StrayText, without_text
from mantlet.model import Admission, Refused
from mantlet.protocol import batch, jsonrpc
from mantlet.protocol.batch import Batch, Unreadable
from mantlet.protocol.jsonrpc import Id, Message, RpcRequest
from mantlet.scan.quoting import quoted
from mantlet.system.background import Background
from mantlet.system.children import Child
from mantlet.system.pipes import Writer

_BACKLOG_MESSAGES = 4
"""How many messages of the largest size may wait for a server that is not reading."""
_BROKEN_NPX_CACHE = re.compile(r"ENOTEMPTY: .*[/\\]_npx[/\\]([0-9a-f]{16})[/\\]")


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
        on_open: Callable[[], None] | None = None,
    ) -> None:
        """`clean_up` is awaited once the child has been stopped.

        `on_open` is called when the server has answered the handshake, before it gets any call.
        """
        self._child = child
        self._clean_up = clean_up
        self._receiver = receiver
        self._name = name
        self._limit = limit
        self._on_open = on_open
        self._was_called = False
        self._input = Writer(self._child.stdin)
        self._errors = ErrorOutput(name, child.stderr)
        self._stray = StrayText(name, self._errors.add)
        self._output = LineReader(
            child.stdout, limit, receiver.received, self._on_unreadable, self._stray.parse
        )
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
        clean_up: Callable[[], Awaitable[None]] | None = None,
        on_open: Callable[[], None] | None = None,
    ) -> Self:
        try:
            child = Child(command, env, cwd)
        except OSError as error:
            program = os.path.basename(command[0])
            raise ServerFailure(
                name, f"could not be started ({program}: {error.strerror}). Check its command"
            ) from None
        return cls(
            receiver, name=name, child=child, limit=limit, clean_up=clean_up, on_open=on_open
        )

    def send(self, message: Message, call: Admission | None = None) -> None:
        if call is not None and call.request.kind != "listing":
            self._was_called = True
        if not isinstance(message, RpcRequest):
            self._stray.sent.append(message)
        if self._input.backlog <= _BACKLOG_MESSAGES * self._limit:
            self._input.write(jsonrpc.encode(message) + b"\n")
        elif isinstance(message, RpcRequest):
            self._receiver.failed(message.id, ServerFailure(self._name, "is not reading its input"))

    def cancel(self, request: Id, notice: Message | None) -> None:
        if notice is not None:
            self.send(notice)

    def opened(self, revision: str) -> None:
        if self._on_open:
            self._on_open()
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
            cause = "closed its output"
        elif status < 0:
            cause = f"was killed by signal {-status}"
        else:
            cause = f"exited with status {status}"
        lines = await self._errors.last_lines()
        last_output = quoted(lines)
        if not self._was_called:
            cause += _npx_remedy(lines) + last_output
        elif last_output:
            self._receiver.failed(None, Crashed(self._name, cause, last_output))
        self._receiver.lost(cause)

    def _on_batch(self, elements: Batch) -> None:
        for element in elements:
            if isinstance(element, Unreadable):
                self._on_unreadable(element.data, element.refused)
            else:
                self._receiver.received(element)

    def _on_unreadable(self, line: bytes, refused: Refused) -> None:
        if isinstance(refused, OnlyText) or not report_unreadable(
            self._name, self._receiver, self.send, without_text(line), refused
        ):
            self._errors.add(line)  # a banner or a stray print


def _npx_remedy(lines: Sequence[str]) -> str:
    """Only the folder's hash is taken from the output, so a server cannot name any other folder."""
    if (found := _BROKEN_NPX_CACHE.search("\n".join(lines))) is None:
        return ""
    return (
        f". An interrupted install has broken npx's cache. Delete the folder _npx/{found[1]} "
        "in the folder that `npm config get cache` prints (usually ~/.npm), and start it again"
    )
