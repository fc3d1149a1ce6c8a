"""Connections to the outside, under the URL guard's rules. Start reading at `proxy.py`."""

from mantlet.egress.dialling import Resolver, Unreachable, dial
from mantlet.egress.proxy import EgressDecision, EgressProxy

__all__ = ["EgressDecision", "EgressProxy", "Resolver", "Unreachable", "dial"]
