"""Forward plus backward of the layer library's norms and softmax on the CPU, beside torch.compile.

PYTHONPATH=build/python python bench/gradients.py [--write docs/layers.md]
Exits with 1 if a result is wrong, or if ours is slower in any case.
"""

import argparse
import ctypes
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import onnx_tc
import sections
import torch
from torch import Tensor
from torch.nn import functional

EPSILON, MOMENTUM, GROUPS = 1e-5, 0.1, 32
TOLERANCE = 1e-4  # of a result's largest magnitude
ROUNDS, TURN_SECONDS = 11, 0.1
Layer = Callable[..., Tensor]


class Case(NamedTuple):
    layer: str
    shape: tuple[int, ...]
    ours: Layer
    theirs: Layer
    parameters: list[tuple[int, ...]]


def softmax(*shape: int) -> Case:
    return Case("softmax", shape, onnx_tc.layers.softmax, lambda x: torch.softmax(x, -1), [])


def layernorm(*shape: int) -> Case:
    return Case(
        "layernorm",
        shape,
        lambda x, scale, bias: onnx_tc.layers.layernorm(x, scale, bias, EPSILON),
        lambda x, scale, bias: functional.layer_norm(x, shape[-1:], scale, bias, EPSILON),
        [shape[-1:]] * 2,
    )


def group_norm(*shape: int) -> Case:
    def ours(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        y: Tensor = onnx_tc.layers.group_norm(x.unflatten(1, (GROUPS, -1)), scale, bias, EPSILON)
        return y.flatten(1, 2)

    def theirs(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.group_norm(x, GROUPS, scale.flatten(), bias.flatten(), EPSILON)

    return Case("group_norm", shape, ours, theirs, [(GROUPS, shape[1] // GROUPS)] * 2)


def batchnorm(*shape: int) -> Case:
    running = [torch.zeros(shape[1]), torch.ones(shape[1])]
    copies = {dtype: [x.to(dtype, copy=True) for x in running] for dtype in (torch.float32, torch.float64)}

    def ours(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        y: Tensor
        y, *updated = onnx_tc.layers.batchnorm(x, scale, bias, *running, MOMENTUM, EPSILON)
        running[:] = map(Tensor.detach, updated)
        return y

    def theirs(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        mean, variance = copies[x.dtype]
        return functional.batch_norm(x, mean, variance, scale, bias, True, MOMENTUM, EPSILON)

    return Case("batchnorm", shape, ours, theirs, [shape[1:2]] * 2)


CASES = [
    softmax(256, 1000),
    softmax(8, 12, 128, 128),
    softmax(4096, 1024),
    layernorm(2, 128, 768),
    layernorm(32, 128, 768),
    layernorm(2048, 4096),
    group_norm(2, 320, 32, 32),
    group_norm(16, 128, 56, 56),
    batchnorm(8, 256, 14, 14),
    batchnorm(32, 64, 56, 56),
]


def step(layer: Layer, inputs: list[Tensor], incoming: Tensor) -> list[Tensor]:
    y = layer(*inputs)
    return [y.detach(), *torch.autograd.grad(y, inputs, incoming)]


def check(case: Case, layers: dict[str, Layer], inputs: list[Tensor], incoming: Tensor) -> None:
    """Against PyTorch's own operators in float64."""
    expected = step(case.theirs, [x.detach().double().requires_grad_() for x in inputs], incoming.double())
    for name, layer in layers.items():
        for index, (got, wanted) in enumerate(zip(step(layer, inputs, incoming), expected, strict=True)):
            error = float((got - wanted).abs().max() / wanted.abs().max())
            if not error <= TOLERANCE:
                raise SystemExit(f"WRONG: result {index} of {name}'s {case.layer} is off by {error:.2g}")


def turn(layer: Layer, inputs: list[Tensor], incoming: Tensor) -> float:
    """The median seconds of a step. The first refills the caches, and is left out."""
    times: list[float] = []
    while len(times) < 4 or sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        step(layer, inputs, incoming)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def measure(case: Case, rounds: int) -> tuple[list[float], float]:
    """Each one's seconds, and the speed-up over torch.compile, paired by round so that a slow spell cancels."""
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in (case.shape, *case.parameters)]
    incoming = torch.randn(case.shape)
    compiled: Any = torch.compile(case.theirs, fullgraph=True, dynamic=False)
    layers = {"onnx-tc": case.ours, "torch.compile": compiled, "PyTorch": case.theirs}
    check(case, layers, inputs, incoming)
    turns = [[turn(layer, inputs, incoming) for layer in layers.values()] for _ in range(rounds)]
    speedup = statistics.median(theirs / ours for ours, theirs, _ in turns)
    return list(map(statistics.median, zip(*turns, strict=True))), speedup


def keep_freed_memory() -> None:
    """Otherwise page faults take most of every time, and by chance: glibc gives large blocks back to the system."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def machine() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return f"{found[1] if found else 'An unnamed processor'}, {torch.get_num_threads()} threads"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--write", metavar="PAGE", type=Path, help="put the table between the page's markers")
    parser.add_argument("--only", metavar="LAYER", choices=sorted({case.layer for case in CASES}))
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    args = parser.parse_args()
    keep_freed_memory()
    lines = [
        "| Layer | Input | onnx-tc | `torch.compile` | PyTorch, eager | Speed-up over `torch.compile` |",
        "|---|---|---|---|---|---|",
    ]
    print(*lines, sep="\n")
    speedups = []
    for case in CASES:
        if args.only not in (None, case.layer):
            continue
        seconds, speedup = measure(case, args.rounds)
        speedups.append(speedup)
        times = " | ".join(f"{1e3 * each:.2f} ms" for each in seconds)
        lines.append(f"| `{case.layer}` | {'×'.join(map(str, case.shape))} | {times} | {speedup:.2f} |")
        print(lines[-1], flush=True)
    lines.append(f"\nMeasured on: {machine()}, PyTorch {torch.__version__}.")
    if args.write:
        sections.update(args.write, sections.marked("gradients", "\n".join(lines)))
    return int(min(speedups) < 1)


if __name__ == "__main__":
    sys.exit(main())
