"""Every target, measured beside its peers. Run with `make bench`."""

import sys
from pathlib import Path

# The benchmarks start the same real servers as the tests.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
