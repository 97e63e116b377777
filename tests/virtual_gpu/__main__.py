"""Runs a command on virtual GPUs, as in `python -m tests.virtual_gpu --gpus T4,T4 python -m gpuconv`."""

import argparse
import os

from tests.virtual_gpu import switch_on
from tests.virtual_gpu.cards import CARDS

parser = argparse.ArgumentParser("python -m tests.virtual_gpu", description=__doc__)
parser.add_argument("--gpus", default="H100", help=f"one for each GPU, with commas between, of: {' '.join(CARDS)}")
parser.add_argument("command")
parser.add_argument("arguments", nargs=argparse.REMAINDER)
given = parser.parse_args()
if unknown := set(given.gpus.split(",")) - CARDS.keys():
    parser.error(f"no card is called {unknown.pop()}")
switch_on(given.gpus.split(","))
os.execvp(given.command, [given.command, *given.arguments])
