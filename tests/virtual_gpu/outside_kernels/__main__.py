"""Any arguments go to pytest."""

import sys
from pathlib import Path

import pytest

sys.exit(pytest.main([*map(str, sorted(Path(__file__).parent.glob("against_*.py"))), *sys.argv[1:]]))
