"""Checks random graphs on each device, and shrinks those that fail. docs/random-graphs.md has the command."""

import argparse
import itertools
import os
import sys
from pathlib import Path

from random_graphs.batches import BATCH, check, write_shrunk

parser = argparse.ArgumentParser(prog="python -m random_graphs", description=__doc__)
parser.add_argument("first", type=int, help="the first seed")
parser.add_argument("end", type=int, help="one past the last")
parser.add_argument("--device", nargs="+", default=["ref", "cpu", "cuda"], help="cuda is the simulated GPU")
parser.add_argument("--shrink", type=Path, metavar="FOLDER", help="write each failure there, made small")
arguments = parser.parse_args()
programs = Path(__file__).resolve().parents[2] / "build" / "bin"
os.environ.setdefault("ONNX_TC", str(programs / "onnx-tc"))
os.environ.setdefault("SIMULATE_GPU", str(programs / "simulate-gpu"))

failed = set()
for batch, seeds in itertools.groupby(range(arguments.first, arguments.end), lambda seed: seed // BATCH):
    for seed, setting, error in check(list(seeds), arguments.device):
        print(f"FAIL {seed} on {setting.device}: {error}", flush=True)
        if arguments.shrink and seed not in failed:
            print("shrunk to", write_shrunk(seed, setting, error, arguments.shrink / str(seed)), flush=True)
        failed.add(seed)
    print(f"done to {min(arguments.end, (batch + 1) * BATCH)}", file=sys.stderr, flush=True)
print(f"{arguments.end - arguments.first} graphs on {', '.join(arguments.device)}: {len(failed)} failed")
sys.exit(bool(failed))
