"""The table of start-up times and peak memory on the CPU."""

import statistics
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cases import MODELS, Case
from runners import Resident
from tables import judged

HEADING = ["Model", "Cold start", "Kernels", "Warm start", "Peak memory", "Model's files"]
WARM_STARTS = 3
COLD_SECONDS, WARM_SECONDS = 10, 1.5
BERT_COLD_SECONDS = 5  # the target for compiling it, which a cold start includes
MEGABYTE = 1e6


@dataclass(frozen=True)
class Start:
    seconds: float
    kernels_compiled: int
    peak_megabytes: float


def start(case: Case, programs: Path, threads: int, scratch: Path) -> Start:
    with closing(Resident(programs, threads, {"ONNX_TC_CACHE": str(scratch / "cache")})) as runner:
        launched = time.perf_counter()
        runner.load(case, scratch)
        seconds = time.perf_counter() - launched
        runner.turn(0, 1)
        assert runner.process
        return Start(seconds, runner.kernels_compiled, runner.process.peak_bytes() / MEGABYTE)


def read_into_page_cache(file: Path) -> int:
    with file.open("rb") as stream:
        return sum(map(len, iter(lambda: stream.read(1 << 20), b"")))


def row(case: Case, programs: Path, threads: int) -> list[str]:
    megabytes = sum(map(read_into_page_cache, Path(case.model).parent.glob("model.onnx*"))) / MEGABYTE
    with tempfile.TemporaryDirectory() as scratch:
        cold, *warm = (start(case, programs, threads, Path(scratch)) for _ in range(1 + WARM_STARTS))
    cold_limit = BERT_COLD_SECONDS if case.name == "bert" else COLD_SECONDS
    warm_seconds = statistics.median(each.seconds for each in warm)
    recompiled = max(each.kernels_compiled for each in warm)
    peak, peak_limit = max(each.peak_megabytes for each in (cold, *warm)), 1.3 * megabytes + 200
    return [
        MODELS[case.name],
        judged(f"{cold.seconds:.2f} s", cold.seconds <= cold_limit, f"at most {cold_limit}"),
        judged(f"{cold.kernels_compiled} ({recompiled} when warm)", not recompiled, "target 0 when warm"),
        judged(f"{warm_seconds:.2f} s", warm_seconds <= WARM_SECONDS, f"at most {WARM_SECONDS}"),
        judged(f"{peak:.0f} MB", peak <= peak_limit, f"at most {peak_limit:.0f}"),
        f"{megabytes:.0f} MB",
    ]
