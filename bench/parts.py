"""The parts of the comparison. Each measures its cases, and goes on when one of them fails."""

import argparse
import importlib
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import bundles
import decoding
import startup
import steps
import tables
from applications import APPLICATIONS
from cases import (
    LONG_INPUTS,
    MODELS,
    QUANTISED,
    Case,
    UnavailableError,
    exported,
    model_case,
    require,
    workload_case,
)
from race import COPY, Result, race
from runners import (
    ALLOCATOR,
    FINITE_MATH,
    OURS,
    PeerProcess,
    PeerRunner,
    Resident,
    Runner,
    RunnerError,
    pinned,
    processor,
)
from waves import CaseMakers, Job, Schedule, run_in_waves
from workloads import SIZES, WORKLOADS

GPU_PEERS = ["torch.compile", "eager"]
DEFAULT_PEERS = {
    ("cpu", "workloads"): ["onnxruntime", "torch.compile", COPY],
    ("cpu", "models"): ["onnxruntime"],
    ("cuda", "workloads"): [*GPU_PEERS, COPY],
    ("cuda", "models"): [*GPU_PEERS, FINITE_MATH],
}
MODELS_WITH_RELU = ("resnet50",)
# Of traffic.py, which is imported late because a machine with a GPU may lack what it needs.
PUBLISHED_STREAMS = ("minilm", "piper", "kokoro", "wav2vec2", "t5", "smollm2")
STREAM_NAMES = (*PUBLISHED_STREAMS, *APPLICATIONS)


def competes(name: str, case: Case) -> bool:
    """A copy says how near the memory's limit we are only where the data is in memory."""
    return {COPY: case.size == "memory", FINITE_MATH: case.name in MODELS_WITH_RELU}.get(name, True)


class Part:
    """Each of the methods that PARTS names returns a section's text, or nothing if it measured nothing."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.failures: list[str] = []
        self.skips: list[str] = []
        self.unreached: list[str] = []
        self.versions: dict[str, str] = {}
        self.hardware = processor()
        self.environment = {"LD_LIBRARY_PATH": args.library_path} if args.library_path else {}

    @contextmanager
    def attempt(self, label: str) -> Iterator[None]:
        try:
            yield
        except (UnavailableError, RunnerError) as error:
            skipped = isinstance(error, UnavailableError)
            (self.skips if skipped else self.failures).append(f"{label}: {error}")
            print(f"{label}: {'skipped' if skipped else 'FAILED'}: {error}", file=sys.stderr)

    def ours(self, threads: int, *options: str) -> Resident:
        if self.args.device == "cpu":
            return Resident(self.args.programs, threads, ALLOCATOR | pinned(threads), options=options)
        return Resident(self.args.programs, 0, self.environment, self.args.device, options)

    def residents(self, peers: list[str], threads: int, stack: ExitStack) -> dict[str, Runner]:
        options = {OURS: list[str]()} | ({FINITE_MATH: ["--finite-math"]} if FINITE_MATH in peers else {})
        return {
            name: stack.enter_context(closing(self.ours(threads, *words))) for name, words in options.items()
        }

    def start_peers(self, names: list[str], threads: int) -> PeerProcess:
        require(*{"onnxruntime" if name == "onnxruntime" else "torch" for name in names})
        return PeerProcess(names, self.args.device, threads)

    def runners_in(self, process: PeerProcess) -> dict[str, Runner]:
        self.versions |= process.versions
        return {name: PeerRunner(name, process) for name in process.names}

    def in_turn(self, makers: CaseMakers, peers: list[str]) -> list[Result]:
        results: list[Result] = []
        fields: dict[int, dict[str, Runner]] = {}
        with ExitStack() as stack:
            for threads in self.args.threads or [1, 2]:
                fields[threads] = self.residents(peers, threads, stack)
                for name in [name for name in peers if name != FINITE_MATH]:
                    fields[threads] |= self.runners_in(
                        stack.enter_context(closing(self.start_peers([name], threads)))
                    )
            for label, make in makers.items():
                with self.attempt(label), tempfile.TemporaryDirectory() as scratch:
                    results += self.races(label, make(Path(scratch)), fields)
        return results

    def in_waves(self, makers: CaseMakers, peers: list[str]) -> list[Result]:
        def measure(job: Job) -> None:
            with self.attempt(job.label):
                results.extend(
                    self.races(job.label, job.case.result(), {1: ours | self.runners_in(job.peers)})
                )

        results: list[Result] = []
        start_peers = partial(self.start_peers, [name for name in peers if name != FINITE_MATH], 1)
        schedule = Schedule(self.args.jobs, self.args.deadline, self.args.gpu_lock)
        with ExitStack() as stack:
            ours = self.residents(peers, 1, stack)
            self.unreached += run_in_waves(makers, start_peers, measure, schedule)
        return results

    def compare(self, part: str, makers: CaseMakers) -> str:
        device, peers = self.args.device, self.args.peer or DEFAULT_PEERS[self.args.device, part]
        results = (self.in_waves if self.args.jobs else self.in_turn)(makers, peers)
        if not results:
            return ""
        setting = (
            f"In {results[0].case.dtype} on {self.hardware}, against {'; '.join(self.versions.values())}."
        )
        both = (table(device, part, results, peers) for table in (tables.summary, tables.details))
        return "\n\n".join(filter(None, [setting, tables.suspects(results), *both]))

    def races(self, label: str, case: Case, fields: dict[int, dict[str, Runner]]) -> Iterator[Result]:
        for threads, runners in fields.items():
            field = {name: runner for name, runner in runners.items() if competes(name, case)}
            where = label + tables.on(self.args.device, threads)
            with self.attempt(where):
                result = race(case, threads, field, self.args.rounds)
                print(f"{where}: {tables.progress(result)}", file=sys.stderr)
                if self.args.device != "cpu" and isinstance(ours := runners[OURS], Resident):
                    self.hardware = ours.device_detail
                yield result

    def workloads(self) -> str:
        args = self.args
        chosen = [(name, size) for name in args.workload or WORKLOADS for size in args.size or SIZES]
        if args.jobs:  # time may run out, and these have the most targets
            chosen.sort(key=lambda pair: pair[1] != "memory")
        makers: CaseMakers = {
            f"{name}-{size}": partial(workload_case, name, size, args.dtype, args.stored_workloads)
            for name, size in chosen
        }
        return self.compare("workloads", makers)

    def zoo_models(self) -> list[str]:
        return [name for name in self.args.model or MODELS if name in MODELS]

    def long_case(self, name: str, scratch: Path) -> Case:
        require("onnx")
        case: Case = importlib.import_module("long_inputs").MAKERS[name](self.args.exports, scratch)
        return case

    def models(self) -> str:
        args = self.args
        dtype, batches = ("float32", [1]) if args.device == "cpu" else ("float16", [1, 32])
        makers: dict[str, Callable[[Path], Case]] = {
            f"{name}, batch {batch}": partial(model_case, name, batch, dtype, args.models)
            for name in self.zoo_models()
            for batch in args.batch or batches
        }
        for name in LONG_INPUTS:
            if args.device == "cpu" and not args.batch and name in (args.model or LONG_INPUTS):
                makers[name] = partial(self.long_case, name)
        return self.compare("models", makers)

    def table_of_models(
        self, verb: str, heading: list[str], row: Callable[[Case, Path, int], list[str]]
    ) -> str:
        rows = []
        for name in self.zoo_models():
            with self.attempt(f"{verb} {name}"), tempfile.TemporaryDirectory() as scratch:
                case = model_case(name, 1, "float32", self.args.models, Path(scratch))
                rows.append(row(case, self.args.programs, max(self.args.threads or [2])))
        return f"On {self.hardware}.\n\n{tables.table(heading, rows)}" if rows else ""

    def startup(self) -> str:
        return self.table_of_models("starting", startup.HEADING, startup.row)

    def bundles(self) -> str:
        return self.table_of_models("exporting", bundles.HEADING, bundles.row)

    def streams(self) -> str:
        return self.table_of_streams(self.args.stream or PUBLISHED_STREAMS, self.args.threads or [1, 2])

    def applications(self) -> str:
        return self.table_of_streams(APPLICATIONS, self.args.threads or [1])

    def table_of_streams(self, names: Iterable[str], threads: list[int]) -> str:
        require("onnxruntime", "huggingface_hub")
        streams = importlib.import_module("streams")
        args, rows = self.args, []
        for name in names:
            with self.attempt(f"streaming {name}"):
                row, version = streams.row(name, args.programs, args.exports, threads)
                rows.append(row)
        return (
            f"On {self.hardware}, against {version}.\n\n{tables.table(streams.heading(threads), rows)}"
            if rows
            else ""
        )

    def decoders(self) -> str:
        require("onnxruntime", "huggingface_hub")
        args, rows = self.args, []
        for title in decoding.DECODERS:
            with self.attempt(f"decoding with {title}"):
                found, version = decoding.rows(
                    title, args.programs, args.exports, args.threads or [1, 2], args.rounds
                )
                rows += found
        return (
            f"On {self.hardware}, against {version}.\n\n{tables.table(decoding.HEADING, rows)}"
            if rows
            else ""
        )

    def quantised(self) -> str:
        require("onnxruntime", "huggingface_hub")
        bench, args, threads = importlib.import_module("quantised"), self.args, self.args.threads or [1, 2]
        places, speeds, starts, llama = bench.Places(args.programs, args.models, args.exports), [], [], []
        for name in args.file or QUANTISED:
            with self.attempt(name), tempfile.TemporaryDirectory() as scratch:
                pair = bench.make(name, places, Path(scratch))
                starts.append(bench.start_row(pair, places, max(threads)))
                for count in threads:
                    row, version = bench.speed_row(pair, places, count, args.rounds)
                    speeds.append(row)
        if "smollm2-int4" in (args.file or QUANTISED):
            with self.attempt("llama.cpp"):
                llama = [bench.llama_row(places, count, args.rounds) for count in threads]
        parts = ((bench.SPEED_HEADING, speeds), (bench.LLAMA_HEADING, llama), (bench.START_HEADING, starts))
        found = [tables.table(heading, rows) for heading, rows in parts if rows]
        return "\n\n".join([f"On {self.hardware}, against {version}.", *found]) if speeds else ""

    def steps(self) -> str:
        rows = []
        for plan in steps.PLANS:
            with self.attempt(f"planning {plan.title}"):
                zoo = self.args.models if plan.size == "full" else self.args.tiny_models
                rows.append(steps.row(plan, exported(plan.name, zoo, plan.size), self.args.programs))
        return tables.table(steps.HEADING, rows) if rows else ""


PARTS: dict[str, Callable[[Part], str]] = {
    "streams": Part.streams,
    "applications": Part.applications,
    "decoders": Part.decoders,
    "quantised": Part.quantised,
    "workloads": Part.workloads,
    "models": Part.models,
    "startup": Part.startup,
    "bundles": Part.bundles,
    "steps": Part.steps,
}
