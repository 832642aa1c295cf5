"""The table of decoders' time for a token, with the cache fed back and with it carried."""

import json
import statistics
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import tables
from agreement import TOLERANCE, rms_distance
from cases import optimum_export
from runners import ALLOCATOR, OURS, Process, RunnerError, onnx_tc, pinned

PEER = "onnxruntime"
DECODERS = {"SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct", "GPT-2": "openai-community/gpt2"}
CONTEXTS = (256, 2048)
TOKENS = 16  # of a turn
FED_BACK_TARGET, BANDWIDTH_TARGET = 1.3, 0.75
HEADING = ["Model", "Context", "Threads", "Fed back", "Over ONNX Runtime", "Carried", "Of the read bandwidth"]


def fed_back(file: str, context: int, threads: int, programs: Path, rounds: int) -> tuple[list[str], str]:
    """With the peer's version."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        servers, versions = {}, {}
        for runtime in (OURS, PEER):
            script = str(Path(__file__).with_name("decoding_server.py"))
            command = [sys.executable, script, runtime, str(threads), file, str(context), scratch]
            environment = ALLOCATOR | {"PYTHONPATH": str(programs.parent / "python")}
            environment |= pinned(threads) if runtime == OURS else {}
            servers[runtime] = stack.enter_context(closing(Process(runtime, command, environment)))
            versions[runtime] = servers[runtime].reply().strip()
        turns = [[json.loads(server.ask(str(TOKENS))) for server in servers.values()] for _ in range(rounds)]
        difference = rms_distance(*(np.load(Path(scratch, f"{runtime}.npy")) for runtime in servers))
    if not difference <= TOLERANCE:
        raise RunnerError(f"WRONG OUTPUTS: the logits differ by {difference:.2g} of their norm")
    speedup = statistics.median(theirs / ours for ours, theirs in turns)
    milliseconds = statistics.median(ours for ours, _ in turns)
    return [tables.duration(milliseconds), tables.at_least(speedup, FED_BACK_TARGET)], versions[PEER]


def carry(file: str, context: int, threads: int, programs: Path, *options: str) -> Any:
    sizes = [f"--dim=past_sequence_length={context - 2 * TOKENS - 1}", "--dim=sequence_length=1"]
    command = ["bench", file, "--device=cpu", f"--threads={threads}", f"--decode={2 * TOKENS}", *sizes]
    return onnx_tc(programs, [*command, *options], pinned(threads))["decode"]


def carried(file: str, context: int, threads: int, programs: Path) -> list[str]:
    report = carry(file, context, threads, programs)
    share = tables.at_least(report["bandwidth_fraction"], BANDWIDTH_TARGET)
    return [
        tables.duration(report["token_ms"]["median"]),
        f"{share} of {report['read_bytes_per_second'] / 1e9:.0f} GB/s",
    ]


def rows(
    title: str, programs: Path, exports: Path, threads: list[int], rounds: int
) -> tuple[list[list[str]], str]:
    """With the peer's version. A model with learnt positions has no context beyond those."""
    (file,) = optimum_export(DECODERS[title], ["model"], exports)
    longest = json.loads(Path(file).with_name("config.json").read_text()).get("n_positions", max(CONTEXTS))
    found = []
    for context in (min(context, longest) for context in CONTEXTS):
        for count in threads:
            cells, version = fed_back(file, context - TOKENS, count, programs, rounds)
            found.append(
                [title, f"{context:,}", str(count), *cells, *carried(file, context, count, programs)]
            )
            print("; ".join(found[-1]), file=sys.stderr)
    return found, version
