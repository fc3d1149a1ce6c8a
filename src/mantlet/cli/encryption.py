"""Say where the key is kept that encrypts stored sign-ins and the vault, and whether it opens.

examples:
  mantlet encryption -c mantlet.toml   exits with 2 if the key is lost, locked away or wrong
  mantlet encryption --reset           give up a lost key; stop the gateways first
"""

import argparse
import os

from mantlet.admin.unstarted import settings_named
from mantlet.audit import AuditLog
from mantlet.cli.common import options
from mantlet.cli.common.state import has_state, operator, with_state
from mantlet.config import state_location
from mantlet.config.expansion import existing
from mantlet.config.hooks import user_config
from mantlet.model import SetupError
from mantlet.store import Store
from mantlet.store.key import PLACES, LockedAway, NoKey, StateKey

_NONE = "There is no key yet. Mantlet makes one when it first has something to encrypt."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reset",
        action="store_true",
        help="forget a key that does not open, and so every sign-in that was stored under it",
    )
    options.add_state(parser)


def run(args: argparse.Namespace) -> int:
    async def examine(store: Store, audit: AuditLog) -> str:
        key = StateKey(store, state_location(args.config), _key_file(args.config))
        if (place := await key.place()) is None:
            return _NONE
        try:
            await key.derive("")
        except NoKey as missing:
            if not args.reset:
                raise SetupError(str(missing)) from None
            if isinstance(missing, LockedAway):
                raise SetupError(
                    f"nothing was reset, since the key may only be locked away: {missing} "
                    "If it is gone for good, move the state's folder aside to start afresh."
                ) from None
            await audit.append("encryption", {"action": "reset", "by": operator()})
            await key.reset()
            return "The key is forgotten. Start the gateways, and sign in to each server again."
        if args.reset:
            raise SetupError("the key opens, so it was kept. Only a lost one needs --reset.")
        return f"The key is in {PLACES[place]}, and it opens."

    print(with_state(args, examine) if has_state(args) else _NONE)
    return 0


def _key_file(file: str | None) -> str | None:
    written = settings_named(file).state_key_file
    folder = os.path.dirname(os.path.abspath(os.path.expanduser(file or user_config())))
    return written and existing("file", written, folder, ("state_key_file",))
