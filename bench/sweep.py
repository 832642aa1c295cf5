"""Time every operator of docs/operators.md beside ONNX Runtime on one thread, and list the worst first.

Each case runs at its realistic shapes, and at ten times the first of them. A ratio is our time over ONNX
Runtime's. Exit status: 1 if an operator has no case, a case fails or differs, or under --require-targets a
target is missed; 2 wrong usage.
"""

import argparse
import importlib
import json
import math
import multiprocessing
import os
import re
import statistics
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import tables
from runners import ALLOCATOR, processor
from sweep_case import GROWTH, Case, Sizes, operator_table, write_test_folder
from sweep_cases import CASES, REASONS

if TYPE_CHECKING:
    from sweep_measure import Measurement

BENCH = Path(__file__).resolve().parent
LEAST_SECONDS, MOST_RATIO, LEAST_MEAN_SPEEDUP = 50e-6, 1.5, 1.5
# Leaving a cache makes either runtime grow faster than its job, so only a clear excess is flagged.
MOST_EXCESS_GROWTH, LEAST_MEGABYTES = 2, 16
PROCESSES = multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Row:
    case: Case
    sizes: Sizes
    found: "Measurement"

    @property
    def differs(self) -> bool:
        tolerance = self.case.tolerance
        return math.isinf(self.found.difference) if tolerance is None else self.found.difference > tolerance

    @property
    def is_slow(self) -> bool:
        return self.found.ours.seconds > LEAST_SECONDS and self.found.ratio > MOST_RATIO


def label(case: Case, sizes: Sizes) -> str:
    return f"{case.name}@{'x'.join(map(str, sizes))}"


def gaps_in_coverage() -> Iterator[str]:
    table, timed = operator_table().keys(), {case.operator for case in CASES}
    explained = {name for names in REASONS.values() for name in names.split()}
    yield from (f"{name} has neither a case nor a reason" for name in sorted(table - timed - explained))
    yield from (f"{name} is not in the operator table" for name in sorted((timed | explained) - table))
    yield from (f"{name} has both a case and a reason" for name in sorted(timed & explained))


def work(name: str, sizes: Sizes, args: argparse.Namespace, pipe: Connection) -> None:
    """Runs in a process of its own, and sends a measurement or what went wrong."""
    import sweep_measure

    (case,) = (case for case in CASES if case.name == name)
    try:
        model, feeds = case.build(sizes, args.symbolic)
        content = model.SerializeToString()
        if args.save:
            expected = sweep_measure.open_theirs(content).run(None, feeds)
            write_test_folder(args.save / label(case, sizes).replace("/", "-"), content, feeds, expected)
        pipe.send(sweep_measure.measure(content, feeds, args.seconds))
    except Exception as error:
        pipe.send(f"{type(error).__module__}.{type(error).__name__}: {' '.join(str(error).split())}")


def isolated(case: Case, sizes: Sizes, args: argparse.Namespace) -> "Measurement | str":
    reader, writer = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=work, args=(case.name, sizes, args, writer))
    process.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(args.timeout) else f"took over {args.timeout:g} s"
    except EOFError:
        process.join()
        return f"crashed with status {process.exitcode}"
    finally:
        process.kill()
        process.join()


def prepare_processes(build: Path) -> None:
    """They fork from a server that has imported both runtimes, and has the benchmarks' allocator settings."""
    sys.path.insert(1, str(build / "python"))
    importlib.import_module("sweep_measure")  # the server would hide a failure
    os.environ.update(ALLOCATOR, PYTHONPATH=os.pathsep.join(sys.path), OPENBLAS_NUM_THREADS="1")
    PROCESSES.set_forkserver_preload(["sweep", "sweep_measure"])


def excess_growth(rows: list[Row]) -> Iterator[list[str]]:
    measured = {(row.case.name, row.sizes): row.found for row in rows}
    for row in rows:
        large = measured.get((row.case.name, row.case.large))
        if row.sizes != row.case.shapes[0] or not large:
            continue
        small, name = row.found, label(row.case, row.sizes)
        ours, theirs = large.ours.seconds / small.ours.seconds, large.theirs.seconds / small.theirs.seconds
        if ours > MOST_EXCESS_GROWTH * max(theirs, GROWTH) and large.ratio > 1:
            yield [name, "time", f"{ours:.0f} times", f"{theirs:.0f} times"]
        ours, theirs = (
            large.ours.megabytes - small.ours.megabytes,
            large.theirs.megabytes - small.theirs.megabytes,
        )
        if ours > MOST_EXCESS_GROWTH * max(theirs, 0) + LEAST_MEGABYTES:
            yield [name, "memory", f"{ours:+.0f} MB", f"{theirs:+.0f} MB"]


def listing(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        ours, theirs = row.found.ours, row.found.theirs
        times = (tables.duration(1e3 * usage.seconds) for usage in (ours, theirs))
        start, memory = f"{ours.first_seconds:.2f} s", f"{ours.megabytes:.0f} / {theirs.megabytes:.0f}"
        return [label(row.case, row.sizes), f"{row.found.ratio:.2f}", *times, start, memory]

    heading = ["Case", "Ratio", "onnx-tc", "ONNX Runtime", "Our first run", "MB, ours / theirs"]
    return tables.table(heading, map(cells, rows))


def report(rows: list[Row]) -> str:
    slow, growing = [row for row in rows if row.is_slow], list(excess_growth(rows))
    mean = statistics.geometric_mean(1 / row.found.ratio for row in rows)
    version = sys.modules["onnxruntime"].__version__
    parts = [
        f"On {processor()}, against ONNX Runtime {version}: {len(rows)} measurements.",
        f"Geometric mean of the speed-ups: {tables.at_least(mean, LEAST_MEAN_SPEEDUP)}",
        f"Over {LEAST_SECONDS * 1e6:g} µs with a ratio over {MOST_RATIO}: "
        + tables.judged(str(len(slow)), not slow, "target 0"),
        listing(slow) if slow else "",
        f"Growing faster than the job: {tables.judged(str(len(growing)), not growing, 'target 0')}",
        tables.table(["Case", f"At {GROWTH} times", "onnx-tc", "ONNX Runtime"], growing) if growing else "",
        "The others:",
        listing([row for row in rows if not row.is_slow]),
    ]
    return "\n\n".join(filter(None, parts))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", metavar="REGEX", nargs="*", type=re.compile, help="only labels that start with a match")
    add("--list", action="store_true", help="print the labels, and why some operators have none")
    add("--json", type=Path, metavar="FILE", help="also write the measurements here")
    add("--save", type=Path, metavar="DIR", help="also write each chosen case here, as an ONNX test folder")
    add("--symbolic", action="store_true", help="make the size that grows a dynamic axis")
    add("--seconds", type=float, default=0.06, help="of timing for each measurement (default: %(default)s)")
    add("--timeout", type=float, default=30, metavar="SECONDS", help="for each (default: %(default)s)")
    add("--require-targets", action="store_true", help="fail if a target is missed")
    add("--build", type=Path, metavar="DIR", default=BENCH.parent / "build", help="holds python/onnx_tc")
    args = parser.parse_args()
    args.chosen = [
        (case.name, sizes)
        for case in CASES
        for sizes in (*case.shapes, case.large)
        if not args.patterns or any(pattern.match(label(case, sizes)) for pattern in args.patterns)
    ]
    if not args.chosen:
        parser.error("no case matches; --list prints them")
    return args


def main() -> int:
    args, by_name = parse_arguments(), {case.name: case for case in CASES}
    chosen = [(by_name[name], sizes) for name, sizes in vars(args).pop("chosen")]
    failures, rows = list(gaps_in_coverage()), []
    if args.list:
        print(*(label(*each) for each in chosen), sep="\n")
        print(*(f"{reason}: {names}" for reason, names in REASONS.items()), *failures, sep="\n")
        return int(bool(failures))
    prepare_processes(args.build.resolve())
    for case, sizes in chosen:
        name, found = label(case, sizes), isolated(case, sizes, args)
        if isinstance(found, str):
            failures.append(f"{name}: {found}")
            print(f"FAILED {failures[-1]}", file=sys.stderr)
            continue
        rows.append(Row(case, sizes, found))
        if rows[-1].differs:
            failures.append(f"{name}: WRONG OUTPUTS, which differ by {found.difference:.2g}")
        note = f", DIFFERS by {found.difference:.2g}" * rows[-1].differs
        print(
            f"{name}: {tables.duration(1e3 * found.ours.seconds)}, {found.ratio:.2f}{note}", file=sys.stderr
        )
    rows.sort(key=lambda row: -row.found.ratio)
    if args.json:
        found_rows = [
            {"case": label(r.case, r.sizes), "ratio": r.found.ratio} | asdict(r.found) for r in rows
        ]
        args.json.write_text(json.dumps({"measurements": found_rows, "failures": failures}, indent=1) + "\n")
    text = report(rows) if rows else ""
    print(*(f"FAILED {line}" for line in failures), text, sep="\n")
    return int(bool(failures) or (args.require_targets and tables.MISSED in text))


if __name__ == "__main__":
    sys.exit(main())
