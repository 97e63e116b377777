"""Python imports this at start-up while its folder is on PYTHONPATH, which gives child processes the virtual GPUs."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3]))
from tests import virtual_gpu

del sys.path[0]  # the process must find the gpuconv that it would have found anyway
virtual_gpu.hook()
