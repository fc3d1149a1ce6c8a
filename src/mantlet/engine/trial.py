"""Judges a call that nobody has made, for `explain` and policy tests. Nothing is recorded."""

from collections.abc import Mapping

from msgspec.structs import replace

from mantlet.config import Config
from mantlet.engine import visibility
from mantlet.engine.setup import judging
from mantlet.guards import spelling
from mantlet.model import Call, Held, Json, Refused


async def trial(
    config: Config,
    call: Call,
    *,
    approved: bool = False,
    attributes: Mapping[str, Json | None] | None = None,
) -> Refused | None:
    """Why enforce mode would refuse the call. `attributes` stand in for those records' lookups."""
    servers = {name: replace(it, mode="enforce") for name, it in config.settings.servers.items()}
    call.attributes.update(attributes or {})
    async with judging(
        replace(config, settings=replace(config.settings, servers=servers))
    ) as judge:
        try:
            spelling.check_shape(call.params)
            visibility.check(judge, call)
            await judge.check(call, approved=approved, schema=call.definition is not None)
        except Refused as refused:
            return refused
    if call.holds and not approved:
        return Held(call.holds[0].rule, call.holds[0].message, call.holds[0].detail)
    return None
