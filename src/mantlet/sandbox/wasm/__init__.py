"""The wasm tier, for any system: CPython under Wasmtime. Start reading at `tier.py`."""

from mantlet.sandbox.wasm.tier import WasmTier

__all__ = ["WasmTier"]
