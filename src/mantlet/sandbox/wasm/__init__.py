"""The wasm tier: CPython compiled to WebAssembly, under Wasmtime. It needs nothing of Linux."""

from mantlet.sandbox.wasm.tier import WasmTier

__all__ = ["WasmTier"]
