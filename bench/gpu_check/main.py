"""Runs the suites of a pack from gpu-check-pack on the GPU, measures speed, and writes one report."""

import argparse
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from gpu_check import host
from gpu_check.commands import Launcher
from gpu_check.report import Report
from gpu_check.speed import Speed
from gpu_check.suites import Suites, cases_in, find_suites

EPILOGUE = """It uses the first GPU; CUDA_VISIBLE_DEVICES picks another.
Exit status: 0 no check failed; 1 some did; 2 wrong usage; 3 none failed, but the deadline cut some short."""
DEADLINE, SHORT_LIMIT, LONG_LIMIT = 480, 120, 600
SECONDS_TO_TIDY_UP = 5
SANITIZER_TOOLS = ("memcheck", "synccheck", "racecheck", "initcheck")
CAPTURED_SUITES = ("example", "libraries", "kernels")
MOST_CAPTURED = 32  # one process takes them in turn, and cuDNN builds its engines for each
NEEDS_A_GPU = "it needs a real GPU"


def seconds(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def create_parser(pack: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gpu-check", description=__doc__, epilog=EPILOGUE)
    add = parser.add_argument
    add("suites", metavar="SUITE", nargs="*", help="default: all")
    add("--pack", type=Path, metavar="DIR", default=pack, help="default: %(default)s")
    add("--report", metavar="FILE", default="gpu-check-report.txt", help="default: %(default)s")
    add("--long", action="store_true", help="no deadline, and each tool of compute-sanitizer on each suite")
    add("--deadline", type=seconds, metavar="SECONDS", help=f"for the whole run (default: {DEADLINE})")
    add(
        "--limit",
        type=seconds,
        metavar="SECONDS",
        help=f"for one process (default: {SHORT_LIMIT}, or {LONG_LIMIT} with --long)",
    )
    add("--no-benchmark", action="store_true", help="skip the comparison with PyTorch")
    add("--no-sanitizer", action="store_true", help="skip compute-sanitizer")
    return parser


class Check:
    def __init__(self, args: argparse.Namespace, scratch: Path, launcher: Launcher, report: Report) -> None:
        self.args, self.scratch, self.launcher, self.report = args, scratch, launcher, report
        self.pack: Path = args.pack.resolve()

    def device_opens(self) -> bool:
        """Wrong numbers leave the other checks worth running; a device that does not open leaves nothing."""
        title = "the device opens and runs a model"
        self.report.begin(title)
        command: list[str | Path] = [
            self.pack / "bin" / "onnx-tc",
            "test",
            "--device",
            "cuda",
            self.pack / "cases" / "example",
        ]
        tracing = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(self.scratch / "loader")}
        outcome = self.launcher.run(command, tracing, on_output=self.report.note)
        trace = "".join(file.read_text(errors="replace") for file in self.scratch.glob("loader.*"))
        loaded = re.findall(r"calling init: (.*/lib(?:cuda|nvrtc|cudnn|cublas)[^/\n]*)$", trace, re.M)
        self.report.note("\n".join(f"loaded {file}" for file in sorted(set(loaded))))
        self.report.judge(title, outcome)
        return outcome.status == 0 or bool(re.search("^device: ", outcome.output, re.M))

    def capture(self, cases: dict[str, list[Path]]) -> None:
        """After the suites, which have left these cases' kernels in the cache."""
        title = "capture into the caller's CUDA graph"
        if folders := [folder for name in CAPTURED_SUITES for folder in cases.get(name, [])]:
            self.report.begin(title)
            program = self.pack / "bin" / "onnx-tc-capture-check"
            folders = folders[:: math.ceil(len(folders) / MOST_CAPTURED)]
            self.report.judge(title, self.launcher.run([program, *folders], on_output=self.report.note))

    def device_properties(self) -> None:
        title = "cuDNN's device properties"
        if self.report.is_simulated:
            return self.report.conclude("SKIP", title, "they need a real GPU")
        self.report.begin(title)
        program = self.pack / "bin" / "cudnn-device-properties"
        self.report.judge(title, self.launcher.run([program], on_output=self.report.note))

    def sanitize(self, suites: Suites, cases: dict[str, list[Path]]) -> None:
        program = host.sanitizer()
        if self.args.no_sanitizer or self.report.is_simulated or not program:
            absent = NEEDS_A_GPU if self.report.is_simulated else "not on PATH, nor in a CUDA toolkit"
            return self.report.conclude(
                "SKIP", "compute-sanitizer", "--no-sanitizer" if self.args.no_sanitizer else absent
            )
        # No API errors: NVIDIA's libraries provoke some to probe the driver, and onnx-tc reports its own.
        options = ["--error-exitcode", "9", "--print-limit", "20", "--report-api-errors", "no"]
        separate = {"ONNX_TC_SEPARATE_BUFFERS": "1"}  # an overrun within one planned buffer would go unseen
        started = [
            suites.start(
                f"compute-sanitizer {tool}, suite {name}",
                cases[name],
                [program, "--tool", tool, *options],
                separate,
            )
            for tool in (SANITIZER_TOOLS if self.args.long else SANITIZER_TOOLS[:1])
            for name in cases
            if self.args.long or self.args.suites or name in ("example", "kernels")
        ]
        for each in started:
            suites.finish(each)

    def run(self, stack: ExitStack) -> None:
        args, report = self.args, self.report
        jobs = host.describe(self.pack, self.launcher, report)
        host.add_libraries(self.launcher, report)
        if not self.device_opens():
            rest = "cuDNN's device properties, the suites, capture, speed and compute-sanitizer"
            return report.conclude("SKIP", rest, "the device did not open")
        speed = None
        if not (args.no_benchmark or report.is_simulated):
            speed = Speed(self.pack, self.scratch, self.launcher, jobs)
            stack.callback(speed.thread.join)
        suites = Suites(self.pack, self.launcher, report, stack.enter_context(ThreadPoolExecutor(jobs)), jobs)
        stack.callback(setattr, self.launcher, "deadline", 0)  # so that an interrupt ends what is running
        cases, started = {}, []
        for name, path in find_suites(self.pack).items():
            if name in args.suites or not args.suites:
                cases[name] = cases_in(path, self.scratch)
                started.append(suites.start(f"suite {name}", cases[name]))
        if "kernels" in cases:  # by default the libraries take what would run on tensor cores
            generated = ("--mapping", '{"library": false}')
            started.append(
                suites.start("suite kernels, with no library", cases["kernels"], options=generated)
            )
        if attention := [case for case in cases.get("kernels", []) if "attention" in case.name]:
            called = ("--mapping", '{"library": true}')
            started.append(suites.start("suite kernels, with cuDNN's attention", attention, options=called))
        suites.diagnose([suites.finish(each) for each in started])
        self.capture(cases)
        self.device_properties()
        self.sanitize(suites, cases)
        if speed:
            speed.finish(report)
        else:
            report.conclude("SKIP", "speed", "--no-benchmark" if args.no_benchmark else NEEDS_A_GPU)


def remove_in_background(folder: Path) -> None:
    """Some disks take half a minute over the node cases' files, which would overrun the deadline."""
    subprocess.Popen(["rm", "-rf", folder], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def main(default_pack: Path) -> int:
    start = time.monotonic()
    parser = create_parser(default_pack)
    args = parser.parse_intermixed_args()
    if not os.access(args.pack / "bin" / "onnx-tc", os.X_OK):
        parser.error(f"there is no pack in {args.pack}; bench/gpu-check-pack makes one")
    if unknown := [name for name in args.suites if name not in find_suites(args.pack)]:
        parser.error(f"the pack has no suite '{unknown[0]}'; see {args.pack / 'cases'}")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(args.report, "w", encoding="utf-8"))
        except OSError as error:
            parser.error(f"cannot write {args.report}: {error.strerror}")
        scratch = Path(tempfile.mkdtemp(prefix="gpu-check-"))
        stack.callback(remove_in_background, scratch)
        # An empty cache, so that this host's NVRTC compiles every kernel.
        environment = os.environ | {"ONNX_TC_CACHE": str(scratch / "cache"), "TMPDIR": str(scratch)}
        allowed = args.deadline or (math.inf if args.long else DEADLINE)
        deadline = start + allowed - min(SECONDS_TO_TIDY_UP, allowed / 10)
        launcher = Launcher(environment, args.limit or (LONG_LIMIT if args.long else SHORT_LIMIT), deadline)
        report = Report(file, os.environ.get("OTC_SIMULATED_GPU") == "1")
        Check(args, scratch, launcher, report).run(stack)
        return report.finish(time.monotonic() - start)
