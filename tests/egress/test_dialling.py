"""The resolver is a stand-in, so that no real name is resolved. The sockets are real."""

import asyncio

import pytest

from mantlet import Refused
from mantlet.egress import Unreachable, dial
from mantlet.guards import UrlGuard
from tests.support.web import resolving, sites


@pytest.fixture
async def pair():
    """Two servers on one port, of which the guard allows the first."""
    async with sites() as start:
        allowed = await start()
        try:
            other = await start("127.0.0.2", allowed.port)
        except OSError:
            pytest.skip("this system has no second loopback address, 127.0.0.2")
        guard = UrlGuard(allow_hosts=["*.example.test", allowed.host])
        yield guard, guard.target(f"http://www.example.test:{allowed.port}/"), other


async def peer(*arguments, **options):
    _, writer = await dial(*arguments, **options)
    address = writer.get_extra_info("peername")[0]
    writer.close()
    await asyncio.sleep(0.01)
    return address


async def test_rebinding_cannot_move_a_connection(pair):
    guard, target, other = pair
    resolver = resolving("127.0.0.1", "127.0.0.2")
    assert await peer(guard, target, resolver=resolver) == "127.0.0.1"
    assert resolver.asked == ["www.example.test"]
    with pytest.raises(Refused, match="loopback"):
        await dial(guard, target, resolver=resolver)
    assert other.connections == 0


@pytest.mark.parametrize("answer", ["127.0.0.1 127.0.0.2", "127.0.0.2 127.0.0.1"])
async def test_one_bad_address_refuses_the_host(pair, answer):
    guard, target, _ = pair
    with pytest.raises(Refused) as caught:
        await dial(guard, target, resolver=resolving(answer))
    assert "127.0.0.2" in caught.value.detail
    assert "127.0.0.2" not in caught.value.message


async def test_the_next_address_is_tried_when_one_has_gone(pair):
    async with sites() as start:
        async with sites() as briefly:
            gone = await briefly("127.0.0.2")
            await start("127.0.0.1", gone.port)
        guard = UrlGuard(allow_hosts=["db.internal"])
        target = guard.target(f"http://db.internal:{gone.port}/")
        assert await peer(guard, target, resolver=resolving("127.0.0.2 127.0.0.1")) == "127.0.0.1"
        with pytest.raises(Unreachable, match="did not accept"):
            await dial(guard, target, resolver=resolving("127.0.0.2"))


async def test_a_name_without_addresses_is_unreachable(pair):
    guard, target, _ = pair
    with pytest.raises(Unreachable, match="could not be resolved"):
        await dial(guard, target, resolver=resolving(""))
