"""Time attention over 12 heads of 8,192 tokens beside PyTorch's fused kernel, and give its peak memory."""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import sections
import tables
import torch
from agreement import TOLERANCE, relative_difference
from cases import Case, save_inputs
from runners import ALLOCATOR, Resident, pinned, processor

PROGRAMS = Path(__file__).resolve().parents[1] / "build" / "bin"
SHAPE, ROUNDS, SPARE_MB = [1, 12, 8192, 64], 3, 100
MODEL = """<ir_version: 10, opset_import: ["" : 23]>
attention (float{0} q, float{0} k, float{0} v) => (float{0} y) {{
  y = Attention<is_causal = {1}>(q, k, v)
}}"""


def row(is_causal: bool, threads: int, scratch: Path) -> list[str]:
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal(SHAPE, np.float32) for name in "qkv"}
    onnx.save(onnx.parser.parse_model(MODEL.format(SHAPE, int(is_causal))), scratch / "model.onnx")
    case = Case("attention", "", "float32", str(scratch / "model.onnx"), save_inputs(inputs, scratch))
    torch.set_num_threads(threads)
    with closing(Resident(PROGRAMS, threads, ALLOCATOR | pinned(threads))) as ours:
        ours.load(case, scratch)
        turns = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            expected = torch.nn.functional.scaled_dot_product_attention(
                *map(torch.from_numpy, inputs.values()), is_causal=is_causal
            )
            turns.append((1e3 * (time.perf_counter() - start), ours.turn(0, 1)))
        assert ours.process
        peak = ours.process.peak_bytes() / 1e6
    if not relative_difference(scratch, 0, expected.numpy()) <= TOLERANCE:
        sys.exit("WRONG OUTPUTS")
    most = 4 * expected.numpy().nbytes / 1e6 + SPARE_MB
    return [
        "Causal" if is_causal else "None",
        str(threads),
        tables.duration(median(own for _, own in turns)),
        tables.at_least(median(theirs / own for theirs, own in turns), 1),
        tables.judged(f"{peak:.0f} MB", peak <= most, f"at most {most:.0f}"),
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row(is_causal, threads, Path(scratch)) for is_causal in (False, True) for threads in (1, 2)]
    table = tables.table(["Mask", "Threads", "onnx-tc", "Over PyTorch", "Peak memory"], rows)
    print(sections.marked("attention", f"On {processor()}, against PyTorch {torch.__version__}.\n\n{table}"))


if __name__ == "__main__":
    main()
