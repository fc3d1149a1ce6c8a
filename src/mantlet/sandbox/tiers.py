"""The tiers by name. Each is imported when it is asked for."""

import importlib

from mantlet.sandbox.contract import Spec, Tier, Unavailable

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
    module = importlib.import_module(f"mantlet.sandbox.{name}.tier")
    made: Tier = getattr(module, TIERS[name])(spec)
    return made
