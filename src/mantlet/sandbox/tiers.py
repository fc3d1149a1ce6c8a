"""The tiers by name. Each is imported when it is asked for."""

import importlib
from functools import partial

from mantlet.config.packages import NO_PACKAGES, WITHOUT_PACKAGES
from mantlet.sandbox.contract import Spec, Tier, Unavailable
from mantlet.sandbox.packages import ahead

TIERS = {
    "wasm": "WasmTier",
    "namespace": "NamespaceTier",
    "landlock": "LandlockTier",
    "container": "ContainerTier",
    "gvisor": "GvisorTier",
    "microvm": "MicrovmTier",
}


def tier(name: str, spec: Spec) -> Tier:
    if name not in TIERS:
        raise Unavailable(f"there is no sandbox tier {name!r}. Use one of: {', '.join(TIERS)}.")
    if name in WITHOUT_PACKAGES:
        if spec.packages:
            raise Unavailable(f"`packages` {NO_PACKAGES.format(name)}")
    elif spec.packages or (spec.python and ahead.for_environment(spec.python)):
        from mantlet.sandbox.packages.tier import TierWithPackages

        return TierWithPackages(name, partial(_made, name), spec)
    return _made(name, spec)


def _made(name: str, spec: Spec) -> Tier:
    module = importlib.import_module(f"mantlet.sandbox.{name}.tier")
    made: Tier = getattr(module, TIERS[name])(spec)
    return made
