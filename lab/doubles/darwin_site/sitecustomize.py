"""With this folder on PYTHONPATH, a command sees the machine's processes as it would on macOS."""

import runpy
from pathlib import Path

# By its path, since the checkout is not on a command's `sys.path`.
runpy.run_path(str(Path(__file__).parents[1] / "darwin.py"))["install"]()
