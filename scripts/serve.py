"""Serve a guarded MCP endpoint on the current folder, installing Mantlet first if need be.

python3 scripts/serve.py [arguments of `mantlet serve`]
"""

import sys

from installers import become, ensure_or_exit
from needs import SERVING

if __name__ == "__main__":
    ensure_or_exit(SERVING)
    become(SERVING.program("mantlet"), "serve", *sys.argv[1:])
