"""Checks random graphs on each device, and shrinks those that fail. See docs/internals/testing.md."""

import argparse
import functools
import itertools
import os
import sys
from pathlib import Path

from random_graphs.batches import BATCH, check, check_symbolic, write_shrunk
from random_graphs.carried import CarriedCase
from random_graphs.symbolic import SymbolicCase

parser = argparse.ArgumentParser(prog="python -m random_graphs", description=__doc__)
parser.add_argument("first", type=int, help="the first seed")
parser.add_argument("end", type=int, help="one past the last")
parser.add_argument("--device", nargs="+", default=["ref", "cpu", "cuda"], help="cuda is the simulated GPU")
parser.add_argument("--symbolic", action="store_true", help="with symbolic axes, at several sizes each")
parser.add_argument("--carried", action="store_true", help="with state, over several runs each")
parser.add_argument("--shrink", type=Path, metavar="FOLDER", help="write each failure there, made small")
arguments = parser.parse_args()
programs = Path(__file__).resolve().parents[2] / "build" / "bin"
os.environ.setdefault("ONNX_TC", str(programs / "onnx-tc"))
os.environ.setdefault("SIMULATE_GPU", str(programs / "simulate-gpu"))

case = CarriedCase if arguments.carried else SymbolicCase if arguments.symbolic else None
failed, find_faults = set(), functools.partial(check_symbolic, case=case) if case else check
for batch, seeds in itertools.groupby(range(arguments.first, arguments.end), lambda seed: seed // BATCH):
    for seed, setting, error in find_faults(list(seeds), arguments.device):
        print(f"FAIL {seed} on {setting.device}: {error}", flush=True)
        if arguments.shrink and seed not in failed:
            folder = arguments.shrink / str(seed)
            if case:
                print("written whole to", case(seed).write(folder), flush=True)
            else:
                print("shrunk to", write_shrunk(seed, setting, error, folder), flush=True)
        failed.add(seed)
    print(f"done to {min(arguments.end, (batch + 1) * BATCH)}", file=sys.stderr, flush=True)
print(f"{arguments.end - arguments.first} graphs on {', '.join(arguments.device)}: {len(failed)} failed")
sys.exit(bool(failed))
