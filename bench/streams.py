"""Times a stream of requests on onnx-tc and ONNX Runtime, which take turns request by request."""

import json
import os
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tables
from agreement import TOLERANCE, rms_distance
from runners import ALLOCATOR, OURS, Process, RunnerError, pinned
from traffic import STREAMS

PEER = "onnxruntime"


@dataclass
class Totals:
    ours: float = 0
    theirs: float = 0
    version: str = ""


class Race:
    def __init__(self, name: str, programs: Path, exports: Path, scratch: Path) -> None:
        self.name, self.stream, self.scratch = name, STREAMS[name], scratch
        self.files = self.stream.files(exports)
        self.environment = ALLOCATOR | {
            "PYTHONPATH": str(programs.parent / "python"),
            "ONNX_TC_CACHE": str(scratch / "cache"),
        }

    def start(self, runtime: str, threads: int) -> Process:
        server = str(Path(__file__).with_name("stream_server.py"))
        command = [sys.executable, server, runtime, str(threads), self.name, str(self.scratch), *self.files]
        return Process(runtime, command, self.environment | (pinned(threads) if runtime == OURS else {}))

    def warm_cache(self, threads: int) -> int:
        """Gives how many requests compiled a kernel."""
        with closing(self.start(OURS, threads)) as ours:
            ours.reply()
            return len({json.loads(ours.ask(str(i)))[1] for i in range(self.stream.count)} - {0})

    def check(self, request: int) -> None:
        ours, theirs = (np.load(self.scratch / f"{runtime}.npy") for runtime in (OURS, PEER))
        if ours.shape != theirs.shape:
            raise RunnerError(f"WRONG OUTPUTS: request {request} gives {ours.shape}, not {theirs.shape}")
        difference = rms_distance(ours, theirs)
        if not (np.isfinite(difference) if self.stream.is_chaotic else difference <= TOLERANCE):
            raise RunnerError(f"WRONG OUTPUTS: request {request} differs by {difference:.2g} of its norm")

    def run(self, threads: int) -> Totals:
        """Opening counts, since ONNX Runtime prepares weights there and onnx-tc in the first request."""
        with ExitStack() as stack:
            ours = stack.enter_context(closing(self.start(OURS, threads)))
            totals = Totals(json.loads(ours.reply())[0])
            theirs = stack.enter_context(closing(self.start(PEER, threads)))
            totals.theirs, totals.version = json.loads(theirs.reply())
            for request in range(self.stream.count):
                totals.ours += json.loads(ours.ask(str(request)))[0]
                totals.theirs += json.loads(theirs.ask(str(request)))[0]
                self.check(request)
        return totals


def heading(threads: list[int]) -> list[str]:
    timed = (cell for count in threads for cell in (OURS + tables.on("cpu", count), "Over ONNX Runtime"))
    return ["Model", "Requests", "Of which compile", *timed]


def row(name: str, programs: Path, exports: Path, threads: list[int]) -> tuple[list[str], str]:
    """With the peer's version."""
    stream = STREAMS[name]
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(name, programs, exports, Path(scratch))
        compiling = race.warm_cache(len(os.sched_getaffinity(0)))
        cells = [stream.title, f"{stream.count}, with {stream.sizes}", str(compiling)]
        for count in threads:
            totals = race.run(count)
            cells += [f"{totals.ours:.1f} s", tables.at_least(totals.theirs / totals.ours, stream.target)]
    print("; ".join(cells), file=sys.stderr)
    return cells, totals.version
