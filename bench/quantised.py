"""The tables of quantised and optimised files: their speed, and what it takes to start them."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from shutil import which

import decoding
import minilm
import numpy as np
import quantised_files as files
import startup
from cases import QUANTISED, Case, UnavailableError, model_case, optimum_export, save_inputs
from huggingface_hub import hf_hub_download
from long_inputs import PROMPT, decoder_case
from race import race
from runners import ALLOCATOR, OURS, PeerProcess, PeerRunner, Resident, Runner, pinned
from tables import at_least, duration, judged

SPEED_HEADING = ["File", "Threads", "onnx-tc", "Over ONNX Runtime"]
START_HEADING = ["File", "Cold start", "Kernels", "Peak memory", "Size"]
LLAMA_HEADING = ["Threads", "onnx-tc, carried", "llama.cpp, Q4_0", "Over llama.cpp"]
PEER, CONTEXT, COLD_SECONDS = "onnxruntime", 256, 5


@dataclass(frozen=True)
class Places:
    programs: Path
    models: Path
    exports: Path


@dataclass(frozen=True)
class Pair:
    case: Case
    plain: Case  # the float model that it was made from


def minilm_pair(name: str, places: Places, scratch: Path) -> Pair:
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    feeds = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }
    inputs = save_inputs(feeds, scratch)
    plain = Case(name, "", "float32", hf_hub_download(minilm.REPOSITORY, "onnx/model.onnx"), inputs)
    if name == "minilm-optimised":
        return Pair(replace(plain, model=files.optimised(plain.model, places.exports)), plain)
    published = hf_hub_download(minilm.REPOSITORY, "onnx/model_quantized.onnx")
    return Pair(replace(plain, dtype="int8", model=published), plain)


def qdq_pair(name: str, places: Places, scratch: Path) -> Pair:
    plain = model_case(name.removesuffix("-qdq"), 1, "float32", places.models, scratch)
    file = files.in_qdq(plain.model, plain.feeds(), places.exports)
    return Pair(replace(plain, name=name, dtype="int8", model=file), plain)


def smollm2_pair(name: str, places: Places, scratch: Path) -> Pair:
    file = (files.smollm2_int8 if "int8" in name else files.smollm2_int4)(places.exports)
    past, new = (0, PROMPT) if name.endswith("prompt") else (CONTEXT - 1, 1)
    (scratch / "plain").mkdir()
    (export,) = optimum_export(files.SMOLLM2, ["model"], places.exports)
    plain = decoder_case(name, export, past, new, scratch / "plain")
    return Pair(replace(decoder_case(name, file, past, new, scratch), dtype="int8"), plain)


MAKERS: dict[str, Callable[[str, Places, Path], Pair]] = {
    "minilm": minilm_pair,
    "resnet50": qdq_pair,
    "mobilenetv2": qdq_pair,
    "smollm2": smollm2_pair,
}


def make(name: str, places: Places, scratch: Path) -> Pair:
    return MAKERS[name.split("-")[0]](name, places, scratch)


class PlainExport(Resident):
    """Runs the float model in place of the case that it is given."""

    plain: Case

    def load(self, case: Case, folder: Path) -> None:
        super().load(self.plain, folder)


def speed_row(pair: Pair, places: Places, threads: int, rounds: int) -> tuple[list[str], str]:
    """With the peer's version."""
    environment, name = ALLOCATOR | pinned(threads), pair.case.name
    with (
        closing(Resident(places.programs, threads, environment)) as ours,
        closing(PlainExport(places.programs, threads, environment)) as plain,
        closing(PeerProcess([PEER], "cpu", threads)) as peers,
    ):
        plain.plain = pair.plain
        runners: dict[str, Runner] = {OURS: ours, PEER: PeerRunner(PEER, peers)}
        is_float = pair.case.dtype == "float32"
        result = race(pair.case, threads, runners | ({"plain": plain} if is_float else {}), rounds)
    speedup = at_least(result.speedup(PEER), 1.5 if name == "smollm2-int4" else 1)
    speedup += f"; over the plain export {result.speedup('plain'):.2f}" if is_float else ""
    return [QUANTISED[name], str(threads), duration(result.milliseconds(OURS)), speedup], peers.versions[PEER]


def start_row(pair: Pair, places: Places, threads: int) -> list[str]:
    def cold(case: Case) -> startup.Start:
        with tempfile.TemporaryDirectory() as scratch:
            return startup.start(case, places.programs, threads, Path(scratch))

    file = Path(pair.case.model)
    megabytes = sum(map(startup.read_into_page_cache, file.parent.glob(f"{file.name}*"))) / startup.MEGABYTE
    ours, kernels, limit = cold(pair.case), 2 * cold(pair.plain).kernels_compiled, 1.3 * megabytes + 200
    return [
        QUANTISED[pair.case.name],
        judged(f"{ours.seconds:.1f} s", ours.seconds <= COLD_SECONDS, f"at most {COLD_SECONDS}"),
        judged(str(ours.kernels_compiled), ours.kernels_compiled <= kernels, f"at most {kernels}"),
        judged(f"{ours.peak_megabytes:.0f} MB", ours.peak_megabytes <= limit, f"at most {limit:.0f}"),
        f"{megabytes:.0f} MB",
    ]


def llama_cpp_milliseconds(file: Path, threads: int) -> float:
    tokens = 2 * decoding.TOKENS
    options = ["-p", 0, "-n", tokens, "-d", CONTEXT - tokens, "-t", threads, "-r", 2, "-o", "json"]
    printed = subprocess.check_output(
        ["llama-bench", "-m", file, *map(str, options)], stderr=subprocess.DEVNULL
    )
    return float(json.loads(printed)[0]["avg_ns"]) / 1e6 / tokens


def llama_row(places: Places, threads: int, rounds: int) -> list[str]:
    if not which("llama-bench"):
        raise UnavailableError("there is no llama-bench")
    ours = partial(decoding.carry, files.smollm2_int4(places.exports), CONTEXT, threads, places.programs)
    theirs = partial(llama_cpp_milliseconds, files.smollm2_q4_0(places.exports), threads)
    turns = [(ours("--dim=kv_cache_dim=64")["token_ms"]["median"], theirs()) for _ in range(rounds)]
    times = (duration(statistics.median(column)) for column in zip(*turns, strict=True))
    return [str(threads), *times, at_least(statistics.median(b / a for a, b in turns), 1)]
