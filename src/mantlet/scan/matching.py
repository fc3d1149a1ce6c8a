"""Says in one linear pass which of many patterns match. Nothing is compiled before first use."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any


class Patterns:
    """Named RE2 patterns over UTF-8. They see bytes, so repeat a wider character as a group."""

    def __init__(self, patterns: Mapping[str, str]) -> None:
        self._patterns = patterns
        self._names = list(patterns)
        self._single: dict[str, Any] = {}

    def matching(self, data: bytes) -> list[str]:
        found: list[int] | None = self._set.Match(data)
        if found is None:
            return [name for name in self._names if self.find(name, data)]
        return [self._names[index - 1] for index in sorted(found) if index]

    def find(self, name: str, data: bytes, start: int = 0) -> tuple[int, int] | None:
        if name not in self._single:
            import re2

            self._single[name] = re2.compile(self._patterns[name].encode(), _options())
        found = self._single[name].search(data, start)
        return (found.start(), found.end()) if found else None

    @cached_property
    def _set(self) -> Any:
        import re2

        compiled = re2.Set.SearchSet(_options())
        # RE2 reports a lack of memory as no match. The first pattern always matches, to tell which.
        for pattern in (r"\A", *self._patterns.values()):
            compiled.Add(pattern.encode())
        compiled.Compile()
        return compiled


def _options() -> Any:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.case_sensitive = False
    options.never_capture = True
    options.log_errors = False
    options.max_mem = 32 << 20
    return options
