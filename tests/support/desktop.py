"""A real session D-Bus of the test's own. Only the service that would draw is a stand-in."""

import contextlib
import os
import subprocess
import threading
from typing import NamedTuple

from tests.support.programs import require

SERVICE, PATH = "org.freedesktop.Notifications", "/org/freedesktop/Notifications"
# It names no folder of services, so the bus can start no real notification service.
_CONFIG = """<busconfig><type>session</type><listen>unix:abstract=mantlet-{name}</listen>
<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/>
</policy></busconfig>"""


class Shown(NamedTuple):
    title: str
    body: str
    actions: list[str]


class Desktop:
    def __init__(self, address, connection):
        self.address, self._connection = address, connection
        self.env = {"DBUS_SESSION_BUS_ADDRESS": address}
        self.abilities = ["actions", "body", "body-markup"]
        self.shown = []

    def signal(self, member, signature, *body, sender=None):
        """A notification's id is its place in `shown`, counted from 1."""
        from jeepney import DBusAddress, new_signal

        message = new_signal(DBusAddress(PATH, interface=SERVICE), member, signature, body)
        (sender or self._connection).send(message)

    def serve(self):
        from jeepney import HeaderFields, new_method_return

        with contextlib.suppress(OSError):  # the bus has ended
            while message := self._connection.receive():
                member = message.header.fields.get(HeaderFields.member)
                if member == "GetCapabilities":
                    self._connection.send(new_method_return(message, "as", (self.abilities,)))
                elif member == "Notify":
                    self._connection.send(new_method_return(message, "u", (len(self.shown) + 1,)))
                    self.shown.append(Shown(*message.body[3:6]))


@contextlib.contextmanager
def own_desktop(folder):
    command = [require("dbus-daemon"), "--nofork", "--print-address", "--config-file=bus.conf"]
    from jeepney import message_bus
    from jeepney.io.blocking import open_dbus_connection

    (folder / "bus.conf").write_text(_CONFIG.format(name=os.urandom(8).hex()))
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as bus:
        try:
            address = bus.stdout.readline().strip()
            with open_dbus_connection(address) as connection:
                connection.send_and_get_reply(message_bus.RequestName(SERVICE))
                desktop = Desktop(address, connection)
                serving = threading.Thread(target=desktop.serve, daemon=True)
                serving.start()
                try:
                    yield desktop
                finally:
                    bus.terminate()
                    serving.join()
        finally:
            bus.terminate()
