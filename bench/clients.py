"""Runs unedited clients of ONNX Runtime on it and on onnx-tc, compares their results, and times both.

Each runtime has a process of its own, and the two take turns. It fails if a result differs.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
from agreement import TOLERANCE
from client_programs import CLIENTS, Request, Result
from runners import processor
from sections import marked, update
from tables import table

ROOT = Path(__file__).resolve().parents[1]
SETTLING_SECONDS = 0.1  # for the other process's threads to stop spinning
_loaded: list[Request] = []


def use_onnx_tc() -> None:
    importlib.import_module("onnx_tc").replace_onnxruntime()


def load(name: str, exports: Path) -> None:
    _loaded.append(CLIENTS[name].load(exports))


def has_loaded_onnxruntime() -> bool:
    return any(module.endswith("onnxruntime_pybind11_state") for module in sys.modules)


def serve() -> tuple[float, Result]:
    time.sleep(SETTLING_SECONDS)
    start = time.perf_counter()
    result = _loaded[0]()
    return time.perf_counter() - start, result


def difference(actual: Result, expected: Result) -> float:
    """Over the largest expected number. It is infinite if texts, labels, tokens or shapes differ."""
    if actual[0] != expected[0] or actual[1].shape != expected[1].shape:
        return float("inf")
    return float(np.abs(actual[1] - expected[1]).max() / np.abs(expected[1]).max())


def measure(
    name: str, workers: list[ProcessPoolExecutor], exports: Path, turns: int
) -> tuple[list[str], float]:
    for worker in workers:
        worker.submit(load, name, exports).result()
    # The first turn compiles, and is only checked.
    rounds = [[worker.submit(serve).result() for worker in workers] for _ in range(1 + turns)]
    if [worker.submit(has_loaded_onnxruntime).result() for worker in workers] != [True, False]:
        raise SystemExit(f"{name} did not run on the intended runtimes")
    theirs, ours = (1e3 * statistics.median(turn[k][0] for turn in rounds[1:]) for k in range(2))
    largest = float(np.max([difference(turn[1][1], turn[0][1]) for turn in rounds]))
    client = CLIENTS[name]
    times = [f"{theirs:,.0f} ms", f"{ours:,.0f} ms", f"{theirs / ours:.2f}"]
    return [f"{client.title} {version(client.distribution)}", client.work, *times, f"{largest:.0e}"], largest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--client", nargs="+", choices=CLIENTS, default=list(CLIENTS), metavar="NAME")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--exports", type=Path, metavar="DIR", default=ROOT / "build/exports")
    parser.add_argument("--page", type=Path, help="a page whose marked table to replace")
    args = parser.parse_args()
    context, rows, differing = multiprocessing.get_context("spawn"), [], []
    for name in args.client:
        # New ones, since Silero's package limits its whole process to one OpenMP thread.
        with ProcessPoolExecutor(1, context) as theirs, ProcessPoolExecutor(1, context, use_onnx_tc) as ours:
            row, largest = measure(name, [theirs, ours], args.exports, args.turns)
        print(*row, sep=" | ", file=sys.stderr)
        rows.append(row)
        differing += [] if largest <= TOLERANCE else [name]
    heading = ["Client", "Request", "ONNX Runtime", "onnx-tc", "Speed-up", "Difference"]
    setting = (
        f"Each time is the median of {args.turns} warm requests on {len(os.sched_getaffinity(0))} cores of "
        f"{processor()}, against ONNX Runtime {version('onnxruntime')}."
    )
    report = marked("clients", f"{table(heading, rows)}\n\n{setting}")
    print(report)
    if differing:
        raise SystemExit(f"results differ by over {TOLERANCE:g}: {', '.join(differing)}")
    if args.page:
        update(args.page, report)


if __name__ == "__main__":
    main()
