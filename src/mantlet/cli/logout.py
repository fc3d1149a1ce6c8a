"""Sign out of a remote server: delete its tokens here, and have its provider revoke them.

examples:
  mantlet logout notion
  mantlet logout tracker -c mantlet.toml
"""

import argparse
import asyncio
import contextlib

from mantlet.admin import remote_servers
from mantlet.cli.common.styling import say
from mantlet.cli.login import add_server, explained
from mantlet.config import Config
from mantlet.identity.sign_in.desk import Desk
from mantlet.identity.sign_in.tokens import Tokens, revoke
from mantlet.identity.sign_in.web import SignInError
from mantlet.store import is_unmade, open_store

_BY_HAND = "To end them before they expire, remove Mantlet from your account there."


def configure(parser: argparse.ArgumentParser) -> None:
    add_server(parser)


def run(args: argparse.Namespace) -> int:
    name, config = remote_servers.find(args.server, args.config)
    if is_unmade(config.state) or (tokens := asyncio.run(_delete(name, config))) is None:
        say(f"You are not signed in to {name}.")
        return 0
    say(("green", f"Signed out of {name}."))
    try:
        if not asyncio.run(revoke(tokens)):
            say(("yellow", f"Its provider cannot revoke tokens. {_BY_HAND}"))
    except SignInError as error:
        say(("yellow", f"The tokens are deleted but not revoked: {explained(error)} {_BY_HAND}"))
        return 1
    return 0


async def _delete(name: str, config: Config) -> Tokens | None:
    with contextlib.closing(open_store(config.state)) as store:
        desk = Desk(name, config, store)
        return await desk.sign_ins.delete(desk.owner())
