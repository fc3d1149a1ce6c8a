"""Which addresses and names are public? Tables and pure functions.

`ipaddress.is_global` is not used, because its answers differ among Python versions.
"""

from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Literal

Address = IPv4Address | IPv6Address
Reach = Literal["public", "private", "metadata"]
"""`private` is all that is not on the public internet: loopback and reserved ranges too."""

_METADATA_ADDRESSES = frozenset(
    ip_address(address)
    for address in (
        "169.254.169.254",  # most providers
        *("169.254.170.2", "169.254.170.23", "fd00:ec2::254", "fd00:ec2::23"),  # AWS, ECS, EKS
        "fd20:ce::254",  # Google
        "168.63.129.16",  # Azure's host agent, in a public range
        "100.100.100.200",  # Alibaba
        "100.96.0.96",  # Volcengine
        *("192.0.0.192", "fd00:c1::a9fe:a9fe"),  # Oracle
        *("169.254.0.23", "169.254.10.10"),  # Tencent
        *("169.254.42.42", "fd00:42::42"),  # Scaleway
        "fd00:a9fe:a9fe::1",  # Linode
        "fe80::a9fe:a9fe",  # OpenStack
    )
)
_METADATA_NAMES = frozenset(
    {
        *("metadata", "metadata.google.internal", "metadata.goog"),
        *("instance-data", "instance-data.ec2.internal"),
        *("metadata.packet.net", "metadata.platformequinix.com"),
        "api.metadata.cloud.ibm.com",
        "metadata.tencentyun.com",
    }
)
_PRIVATE_SUFFIXES = (
    *(".localhost", ".localdomain", ".localdomain4", ".localdomain6"),
    *(".local", ".internal", ".home.arpa"),  # set aside for private use
    *(".corp", ".home", ".intranet", ".lan", ".private", ".svc"),  # used so, and not delegated
)
_PRIVATE_RANGES = tuple(
    ip_network(network)
    for network in (
        "0.0.0.0/8",  # "this network": connecting to 0.0.0.0 reaches loopback
        "127.0.0.0/8",  # loopback
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"),  # private
        "100.64.0.0/10",  # carrier-grade NAT
        "169.254.0.0/16",  # link-local
        *("192.0.0.0/24", "192.88.99.0/24"),  # protocol assignments, 6to4 relays
        *("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"),  # documentation
        "198.18.0.0/15",  # benchmarking
        *("224.0.0.0/4", "240.0.0.0/4"),  # multicast; reserved and broadcast
        # All but 2000::/3: loopback, unique local, link-local, site-local, multicast, unassigned.
        *("::/3", "4000::/2", "8000::/1"),
        "2001::/23",  # protocol assignments
        *("2001:db8::/32", "3fff::/20"),  # documentation
    )
)

# These stand for the IPv4 address in their last 32 bits.
_IPV4_IN_TAIL = (
    IPv6Network("::/96"),  # compatible
    IPv6Network("::ffff:0:0/96"),  # mapped
    IPv6Network("::ffff:0:0:0/96"),  # translated
    IPv6Network("64:ff9b::/96"),  # NAT64
)
_LOCAL_NAT64 = IPv6Network("64:ff9b:1::/48")
_ISATAP_MARKS = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")


def canonical(address: Address) -> Address:
    """Drop the zone, and unwrap a mapped address, which the kernel itself treats as IPv4."""
    if isinstance(address, IPv4Address):
        return address
    return address.ipv4_mapped or IPv6Address(address.packed)


def destinations(address: Address) -> tuple[Address, ...]:
    """Where a packet to `address` can end up. Each of these has to be acceptable."""
    address = canonical(address)
    if isinstance(address, IPv4Address) or int(address) <= 1:  # :: and ::1 embed nothing
        return (address,)
    tail = IPv4Address(address.packed[12:])
    if any(address in network for network in _IPV4_IN_TAIL):
        return (tail,)
    if address.teredo:
        return address.teredo
    outer = address.sixtofour or address
    if address in _LOCAL_NAT64 or address.packed[8:12] in _ISATAP_MARKS:
        return (outer, tail)
    return (outer,)


def reach_of_address(destination: Address) -> Reach:
    """Classify one of `destinations`."""
    if destination in _METADATA_ADDRESSES:
        return "metadata"
    return "private" if any(destination in network for network in _PRIVATE_RANGES) else "public"


def reach_of_name(name: str) -> Reach:
    """Classify a lower-case ASCII name without a final dot, by its spelling alone."""
    if name in _METADATA_NAMES:
        return "metadata"
    return "private" if "." not in name or f".{name}".endswith(_PRIVATE_SUFFIXES) else "public"
