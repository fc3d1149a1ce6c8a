"""Where built sandboxes and installed servers are kept. It holds code that we will run."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("MANTLET_CACHE") or platformdirs.user_cache_dir("mantlet")).resolve()
