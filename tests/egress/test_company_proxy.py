"""A tunnel through the network's proxy, whose part a socket pair plays."""

import socket
from ipaddress import ip_address

import pytest

from mantlet.egress.company_proxy import ProxyRefused, open_tunnel
from mantlet.system.proxies import Proxy


async def tunnel_after(answer):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        theirs.sendall(answer)
        await open_tunnel(ours, Proxy("http", "localhost", 1, {}), ip_address("127.0.0.1"), 443, 5)
        return theirs.recv(100), ours.recv(100)


async def test_what_follows_the_proxys_answer_is_left_for_the_client():
    asked, rest = await tunnel_after(b"HTTP/1.1 200 OK\r\n\r\nhello")
    assert asked.startswith(b"CONNECT 127.0.0.1:443 ")
    assert rest == b"hello"


@pytest.mark.parametrize(
    ("answer", "cause"), [(b"HTTP/1.1 407 Who", "HTTP 407"), (b"hello", "no HTTP answer")]
)
async def test_any_other_answer_is_a_refusal(answer, cause):
    with pytest.raises(ProxyRefused, match=cause):
        await tunnel_after(answer + b"\r\n\r\n")
