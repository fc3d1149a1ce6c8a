"""Builds the way to each configured server."""

import contextlib
import os
from functools import partial

from msgspec.structs import replace

from mantlet.config import Config
from mantlet.config.oauth import SIGN_IN
from mantlet.engine import Engine
from mantlet.gateway.builtin import setup
from mantlet.gateway.upstream import confinement
from mantlet.gateway.upstream.link import LinkFactory
from mantlet.gateway.upstream.local import LocalLink
from mantlet.identity.credential_source import CredentialSource
from mantlet.store import Store
from mantlet.system.children import minimal_environment


async def link_to(
    name: str, config: Config, engine: Engine, store: Store, stack: contextlib.AsyncExitStack
) -> LinkFactory:
    """`store` is the state that holds the sign-ins."""
    settings = config.settings.servers[name]
    limit = config.settings.limits.message_bytes
    if settings.url is not None:
        from mantlet.gateway.upstream.http import HttpLink

        credentials = _credentials(name, config, engine, store, stack)
        return partial(
            HttpLink,
            name=name,
            url=settings.url,
            configured=settings.headers,
            credentials=credentials,
            limit=limit,
        )
    if settings.builtin is not None:
        builtin = await setup.build(name, config, engine)
        stack.push_async_callback(builtin.close)
        return partial(LocalLink, name=name, handle=builtin.handle)
    if settings.sandbox is not None:
        # A sandbox cannot be given a folder that is away. It is set up anew once that is back.
        present = replace(settings, roots=tuple(filter(os.path.isdir, settings.roots)))
        config = replace(config, settings=replace(config.settings, servers={name: present}))
        return await confinement.sandboxed(name, config, engine, stack)
    # With no config file, we stand in the server's place, and the client set our variables for it.
    inherited = minimal_environment() if config.file else os.environ
    env = {**inherited, **settings.env}
    return await confinement.proxied(name, settings, env, limit, engine, stack)


def _credentials(
    name: str, config: Config, engine: Engine, store: Store, stack: contextlib.AsyncExitStack
) -> CredentialSource | None:
    """`None` if the configured headers are all that this server is shown."""
    from mantlet.identity.accounts.credentials import OwnAccount
    from mantlet.identity.accounts.stored import Accounts
    from mantlet.identity.credentials import Credentials
    from mantlet.identity.sign_in.credentials import SignedIn
    from mantlet.identity.sign_in.desk import Desk

    settings, hide = config.settings.servers[name], engine.servers.hide
    if settings.account is not None:
        accounts = Accounts(name, config, store)
        stack.push_async_callback(accounts.sign_ins.close)
        return OwnAccount(accounts, on_issued=hide)
    oauth = settings.oauth or SIGN_IN
    if oauth.grant != SIGN_IN.grant:
        credentials = Credentials(oauth, str(settings.url), on_issued=hide)
        stack.push_async_callback(credentials.close)
        return credentials
    is_for_team = config.settings.auth is not None
    if "authorization" in map(str.lower, settings.headers) or (
        is_for_team and not oauth.share_sign_in
    ):
        return None
    desk = Desk(name, config, store)
    stack.push_async_callback(desk.close)
    return SignedIn(
        desk.sign_ins,
        desk,
        on_issued=hide,
        has_headers=bool(settings.headers),
        may_offer=not is_for_team,  # or any caller could choose the account of all
    )
