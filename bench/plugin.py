"""Time a model through ONNX Runtime and the plugin against onnx-tc alone, on the CPU.

The processes take turns, after their outputs have agreed. It fails if the plugin is over the limit.
"""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from cases import MODELS, Case, UnavailableError, model_case
from compare import positive
from race import Result, race
from runners import ALLOCATOR, OURS, Process, Resident, Runner, RunnerError, pinned

BUILD = Path(__file__).resolve().parents[1] / "build"
# Before it offers the graph, ONNX Runtime's optimiser rewrites it, which changes what there is to fuse.
LEVELS = {"plugin": "ORT_ENABLE_ALL", "plugin, optimiser off": "ORT_DISABLE_ALL"}


class Plugin(Resident):
    def __init__(self, build: Path, level: str, threads: int, environment: dict[str, str]) -> None:
        super().__init__(build / "bin", threads, environment)
        self.arguments = [str(build.resolve() / "lib" / "libonnxtc_ep.so"), level]

    def load(self, case: Case, folder: Path) -> None:
        self.close()
        command = [sys.executable, str(Path(__file__).with_name("plugin_latency.py")), *self.arguments]
        command += [case.model, str(self.threads), str(folder)]
        command += [word for name_and_file in case.inputs.items() for word in name_and_file]
        self.process = Process("the plugin", command, self.environment)
        self.process.reply()


def measure(args: argparse.Namespace) -> Result:
    environment = ALLOCATOR | pinned(args.threads)
    runners: dict[str, Runner] = {OURS: Resident(args.build / "bin", args.threads, environment)}
    runners |= {name: Plugin(args.build, level, args.threads, environment) for name, level in LEVELS.items()}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        for runner in runners.values():
            stack.enter_context(closing(runner))
        case = model_case(args.model, args.batch, "float32", args.models, Path(scratch))
        return race(case, args.threads, runners, args.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", choices=MODELS, default="bert")
    add("--models", type=Path, metavar="DIR", default=BUILD / "zoo-full", help="a missing one is exported")
    add("--build", type=Path, metavar="DIR", default=BUILD, help="the build folder")
    add("--batch", type=positive, default=1)
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=positive, default=30)
    add("--limit", type=float, default=1.05, help="of the plugin's time over ours (default: %(default)s)")
    args = parser.parse_args()
    try:
        result = measure(args)
    except (RunnerError, UnavailableError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")
    print(f"{MODELS[args.model]}, batch {args.batch}, {args.threads} thread(s), {args.rounds} rounds")
    print(f"{OURS:22}{result.milliseconds(OURS):9.3f} ms")
    for name in LEVELS:
        ratios = result.speedups(name)
        spread = f"{min(ratios):.3f} to {max(ratios):.3f} by round"
        print(f"{name:22}{result.milliseconds(name):9.3f} ms  {result.speedup(name):.3f} times ({spread})")
    if any(result.speedup(name) > args.limit for name in LEVELS):
        sys.exit(f"{parser.prog}: the plugin takes more than {args.limit} times as long")


if __name__ == "__main__":
    main()
