"""A link to a server that takes time to make ready, such as one that is being installed."""

from collections.abc import Awaitable, Callable

from mantlet.gateway.upstream.link import Link, Receiver, ServerFailure
from mantlet.model import Admission
from mantlet.protocol.jsonrpc import Id, Message
from mantlet.system.background import Background


class DeferredLink:
    """Holds the opening messages back. No call comes before they are answered, so they are few."""

    def __init__(
        self, receiver: Receiver, *, connect: Callable[[Receiver], Awaitable[Link]]
    ) -> None:
        self._receiver = receiver
        self._link: Link | None = None
        self._held: list[tuple[Message, Admission | None]] = []
        self._background = Background()
        self._background.spawn(self._connect(connect))

    def send(self, message: Message, call: Admission | None = None) -> None:
        if self._link:
            self._link.send(message, call)
        else:
            self._held.append((message, call))

    def cancel(self, request: Id, notice: Message | None) -> None:
        if self._link:
            self._link.cancel(request, notice)
        elif notice is not None:
            self.send(notice)

    def opened(self, revision: str) -> None:
        if self._link:
            self._link.opened(revision)

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()
        if self._link:
            await self._link.close()

    async def _connect(self, connect: Callable[[Receiver], Awaitable[Link]]) -> None:
        try:
            self._link = await connect(self._receiver)
        except ServerFailure as failure:
            self._receiver.lost(failure.cause)
        except Exception:
            self._receiver.lost("could not be started")
            raise
        else:
            while self._held:
                self._link.send(*self._held.pop(0))
