"""What one client has asked to hear about."""

from mantlet.gateway.client import Client, Send
from mantlet.gateway.upstream.feeds import Topic
from mantlet.gateway.upstream.supervisor import Live, Supervisor
from mantlet.model import Json, Refused
from mantlet.protocol.jsonrpc import Message

_MAX_TOPICS = 1000


class Listener:
    """A session, or one `subscriptions/listen` request."""

    def __init__(
        self, client: Client, send: Send, lists: set[str], tag: Json | None = None
    ) -> None:
        self.client = client
        self.send = send
        self.lists = lists
        """The capabilities whose changes it wants."""
        self.tag = tag
        self.topics: dict[Topic, Supervisor] = {}

    def deliver(self, message: Message) -> None:
        """`send` as it is now. It may have changed while the message was being checked."""
        self.send(message)

    async def watch(self, live: Live, topic: Topic) -> Json:
        if topic in self.topics:
            return {}
        if len(self.topics) >= _MAX_TOPICS:
            raise Refused(
                "limit.subscriptions", f"at most {_MAX_TOPICS} things can be watched. Drop one."
            )
        # Registered first, because the first change may come hard on the server's answer.
        self.topics[topic] = live.supervisor
        live.supervisor.topics[topic] = live.supervisor.topics.get(topic, 0) + 1
        try:
            return await live.feeds.add(topic)
        except BaseException:
            self.unwatch(topic)
            raise

    def unwatch(self, topic: Topic) -> None:
        supervisor = self.topics.pop(topic, None)
        if supervisor is None:
            return
        supervisor.topics[topic] -= 1
        if not supervisor.topics[topic]:
            del supervisor.topics[topic]
            if supervisor.live is not None:
                supervisor.live.feeds.remove(topic)

    def watches(self, supervisor: Supervisor, kind: str, name: str) -> bool:
        """A server may report a change to a part of what was subscribed to."""
        return any(
            at is supervisor and kind == watched_kind and _is_within(name, watched)
            for (watched_kind, watched), at in self.topics.items()
        )


def _is_within(name: str, watched: str) -> bool:
    if not name.startswith(watched):
        return False
    return name == watched or watched.endswith("/") or name[len(watched)] in "/#?"
