"""Imported once, at build time. Every instance starts from the memory that this leaves.

The standard library's files are not there later, so only what is imported now can be used.
"""

import contextlib
import gc
import importlib
import json
import pkgutil
import sys
import types
import warnings

import wit_world  # type: ignore[import-not-found]

# These act when imported, or need a screen, a terminal or an installer.
LEFT_OUT = {
    *("__main__", "__hello__", "__phello__", "antigravity", "this", "test", "tests"),
    *("_pyrepl", "curses", "idlelib", "tkinter", "turtle", "turtledemo"),
    *("ensurepip", "pydoc_data", "venv"),
}


def preload(name: str) -> None:
    if LEFT_OUT.isdisjoint(name.split(".")):
        with contextlib.suppress(Exception):  # much of the library does not exist on WASI
            module = importlib.import_module(name)
            for inner in pkgutil.iter_modules(getattr(module, "__path__", [])):
                preload(f"{name}.{inner.name}")


class WitWorld(wit_world.WitWorld):  # type: ignore[misc]
    def boot(self, setup: str) -> None:
        """Load the modules that were sent, in order, and call the last one's `main`."""
        given = json.loads(setup)
        for name, source in given["modules"].items():
            module = sys.modules[name] = types.ModuleType(name)
            exec(compile(source, f"<{name}>", "exec"), vars(module))  # noqa: S102
        module.main(wit_world.ask, given["settings"])


with warnings.catch_warnings(action="ignore"):
    for library in sorted(sys.stdlib_module_names):
        preload(library)
gc.collect()
gc.freeze()  # or each instance's first collection would copy every page of the snapshot
