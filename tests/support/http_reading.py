"""The gateway's reading of a stream of bytes, with a stand-in for the socket."""

from unittest import mock

from mantlet.gateway.http.connections import HttpConnection, HttpConnections
from mantlet.gateway.http.request import HttpRequest


async def _no_app(scope, receive, send):
    raise AssertionError("the app is never started here")


_POOL = HttpConnections(1, _no_app)


class Reading(HttpConnection):
    """`found` has each whole request as its method, path, fields and body, and `None` for what is
    malformed. A request counts as answered once it is whole, so that the next may follow."""

    def __init__(self, unsent=0):
        with mock.patch("asyncio.get_event_loop"):
            super().__init__(_POOL)
        self.found, self.has_ended = [], False
        transport = mock.Mock(get_write_buffer_size=lambda: unsent, is_closing=lambda: False)
        transport.get_extra_info = lambda _: None
        self.connection_made(transport)
        _POOL.remove(self)
        self.connections.discard(self)

    def _start_asgi_task(self, cycle, app):
        pass

    def http(self):
        return HttpRequest(self.cycle.scope, self.cycle.receive, self.cycle.send)

    def on_message_complete(self):
        super().on_message_complete()
        if not self.cycle.more_body and not self.has_ended:
            http = self.http()
            self.found.append((http.method, http.path, http.headers, bytes(self.cycle.body)))
            self.cycle.response_complete, self.has_ended = True, not self.cycle.keep_alive

    def write(self, data):
        assert data.startswith(b"HTTP/1.1 400 ")
        self.found.append(None)


def read(pieces):
    reading = Reading()
    for piece in pieces:
        reading.data_received(piece)
    return reading.found
