import os
import sys

import pytest

from mantlet.sandbox.memory_file import memory_file


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_it_needs_no_function_that_some_builds_of_python_lack(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with memory_file(b"orders") as file:
        assert os.read(file.fileno(), 100) == b"orders"
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:")
        assert not os.get_inheritable(file.fileno())
