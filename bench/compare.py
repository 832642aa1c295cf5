"""Measure onnx-tc beside its peers, and print the tables of docs/performance.md, which gives the method.

Exit status: 0 success; 1 outputs differ, a runtime failed or is not at its best, or under --require-targets a
target is missed; 2 wrong usage; 75 the deadline came first; 77 this Python lacks what every chosen
measurement needs.
"""

import argparse
import math
import os
import sys
import time
from pathlib import Path

import sections
import tables
from cases import LONG_INPUTS, MODELS, QUANTISED
from parts import PARTS, STREAM_NAMES, Part
from race import COPY
from runners import FINITE_MATH
from workloads import DTYPES, SIZES, WORKLOADS

BUILD = Path(__file__).resolve().parents[1] / "build"
OUT_OF_TIME, NOTHING_MEASURED = 75, 77
FILTERS = ("stream", "file", "workload", "size", "model", "batch", "threads", "peer")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", metavar="PART", nargs="*", help=f"{', '.join(PARTS)} (default: all that the options fit)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--dtype", choices=DTYPES, default="float32", help="of the workloads")
    add("--rounds", type=positive, help="turns that each runtime gets (default: 5, or 3 on a GPU)")
    add("--write", type=Path, metavar="PAGE", help="replace the marked tables in this page")
    add("--require-targets", action="store_true", help="fail if a target is missed")
    add = parser.add_argument_group("filters").add_argument
    add("--stream", nargs="+", choices=STREAM_NAMES, metavar="NAME", help=", ".join(STREAM_NAMES))
    add("--file", nargs="+", choices=QUANTISED, metavar="NAME", help=", ".join(QUANTISED))
    add("--workload", nargs="+", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS))
    add("--size", nargs="+", choices=SIZES)
    add(
        "--model",
        nargs="+",
        choices=MODELS | LONG_INPUTS,
        metavar="NAME",
        help=", ".join(MODELS | LONG_INPUTS),
    )
    add("--batch", nargs="+", type=positive, metavar="N", help="default: 1, and on a GPU also 32")
    add("--threads", nargs="+", type=positive, metavar="N", help="default: 1 and 2")
    add("--peer", nargs="+", choices=tables.TITLES)
    add = parser.add_argument_group("compiling side by side, as on a GPU").add_argument
    add("--jobs", type=positive, metavar="N", help="cases whose peers compile at once (default on a GPU: 1)")
    add("--deadline", type=positive, metavar="SECONDS", help="then list the other cases as not reached")
    add("--gpu-lock", type=Path, metavar="FILE", help="time nothing while another process has it locked")
    add = parser.add_argument_group("places").add_argument
    add("--programs", type=Path, metavar="DIR", default=BUILD / "bin", help="holds onnx-tc")
    add("--models", type=Path, metavar="DIR", default=BUILD / "zoo-full", help="missing ones are exported")
    add("--tiny-models", type=Path, metavar="DIR", default=BUILD / "zoo-tiny", help="the same, at tiny size")
    add("--exports", type=Path, metavar="DIR", default=BUILD / "exports", help="the same, by optimum-cli")
    add("--stored-workloads", type=Path, metavar="DIR", help="from workloads.py, for a Python without onnx")
    add("--library-path", metavar="PATH", help="LD_LIBRARY_PATH for onnx-tc on a GPU, but not for PyTorch")
    return parser


def default_parts(args: argparse.Namespace) -> list[str]:
    named = {"workloads": args.workload or args.size, "models": args.model or args.batch}
    if chosen := [
        part for part, names in ({"streams": args.stream, "quantised": args.file} | named).items() if names
    ]:
        return chosen
    return list(PARTS if args.device == "cpu" and not args.peer else named)


def is_standard(args: argparse.Namespace) -> bool:
    return args.dtype == "float32" and not any(getattr(args, name) for name in FILTERS)


def parse_arguments() -> argparse.Namespace:
    parser = create_parser()
    args = parser.parse_args()
    args.parts = args.parts or default_parts(args)
    args.rounds = args.rounds or (5 if args.device == "cpu" else 3)
    args.jobs = args.jobs or int(args.device != "cpu")
    if args.jobs and args.device == "cpu" and args.threads != [1]:
        parser.error("on the CPU, --jobs needs --threads 1")
    if (args.deadline or args.gpu_lock) and not args.jobs:
        parser.error("on the CPU, --deadline and --gpu-lock need --jobs")
    args.deadline = time.monotonic() + (args.deadline or math.inf)
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"unknown part: {', '.join(unknown)}")
    if args.device != "cpu" and (
        "onnxruntime" in (args.peer or []) or {*args.parts} - {"workloads", "models"}
    ):
        parser.error("onnxruntime, and every part but workloads and models, need --device cpu")
    if args.threads and max(args.threads) > len(os.sched_getaffinity(0)):
        parser.error("--threads asks for more cores than this process may use")
    if args.peer and {*args.peer} <= {COPY, FINITE_MATH}:
        parser.error(f"{args.peer[0]} checks no outputs, so name another peer too")
    if args.write and not is_standard(args):
        parser.error("--write takes whole tables in float32, so no filters")
    if args.write and not args.write.is_file():
        parser.error(f"there is no page {args.write}")
    for program in ("onnx-tc", "onnx-tc-latency"):
        if not (args.programs / program).exists():
            parser.error(f"there is no {program} in {args.programs}; build it, or give --programs")
    return args


def main() -> int:
    args = parse_arguments()
    failed = measured = cut_short = False
    for name in args.parts:
        part, text = Part(args), ""
        with part.attempt(name):
            text = PARTS[name](part)
        gaps = [f"FAILED {line}" for line in part.failures] + [f"skipped {line}" for line in part.skips]
        gaps += [f"not reached: {'; '.join(part.unreached)}"] * bool(part.unreached)
        # Only a whole table gets markers, so that a mean over fewer cases cannot reach the page.
        if is_standard(args) and not gaps:
            text = sections.marked(f"{args.device} {name}" if name != "steps" else name, text)
            if args.write:
                sections.update(args.write, text)
        elif args.write:
            failed = True
            gaps.append(f"{args.write} keeps its old table of {name}")
        print("\n\n".join(filter(None, [text, "\n".join(gaps)])), end="\n\n", flush=True)
        measured |= bool(text)
        cut_short |= bool(part.unreached)
        failed |= bool(part.failures) or (args.require_targets and tables.MISSED in text)
    return 1 if failed else OUT_OF_TIME if cut_short else 0 if measured else NOTHING_MEASURED


if __name__ == "__main__":
    sys.exit(main())
