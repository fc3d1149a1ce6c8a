"""What `python -c` is given. It imports the agent's parts from the text in its last argument."""

from __future__ import annotations

import importlib.machinery
import json
import sys
from typing import Any

PACKAGE = "_agent"


class Parts:
    """Finds and loads the parts. One that no job needs is never compiled."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {f"{PACKAGE}.{name}": text for name, text in sources.items()}
        self._sources[PACKAGE] = ""

    def find_spec(self, name: str, *_: object) -> Any:
        if name not in self._sources:
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=name == PACKAGE)

    def create_module(self, _spec: object) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        source = self._sources[module.__name__]
        exec(compile(source, f"<{module.__name__}>", "exec"), vars(module))  # noqa: S102


if __name__ == "__main__":
    parts: Any = Parts(json.loads(sys.argv.pop()))
    sys.meta_path.insert(0, parts)
    importlib.import_module(f"{PACKAGE}.main").main(json.loads(sys.argv.pop()))
