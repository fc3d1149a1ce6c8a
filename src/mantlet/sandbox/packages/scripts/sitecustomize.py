"""Puts an install's packages on Python's path. A copy stands in the install's folder `startup`."""

import os
import site
import sys

folder = os.path.join(os.path.dirname(os.path.dirname(__file__)), "site")
if folder not in sys.path:
    # After the standard library, and before the packages of an environment that `python` names.
    others = [n for n, path in enumerate(sys.path) if path.endswith("-packages")]
    sys.path.insert(min(others, default=len(sys.path)), folder)
    site.addsitedir(folder)  # for the `.pth` files
