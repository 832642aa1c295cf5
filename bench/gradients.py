"""Forward plus backward of the layer library's norms and softmax on the CPU, beside torch.compile.

PYTHONPATH=build/python python bench/gradients.py [--write docs/layers.md]
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx_tc
import sections
import torch
from runners import processor
from torch import Tensor
from torch.nn import functional

EPSILON, MOMENTUM, GROUPS = 1e-5, 0.1, 32
TOLERANCE = 1e-4  # of a result's largest magnitude
ROUNDS, TURN_SECONDS = 12, 0.06
Layer = Callable[..., Tensor]


class Case(NamedTuple):
    layer: str
    shape: tuple[int, ...]
    ours: Layer  # it takes the comprehension first
    theirs: Layer
    parameters: list[tuple[int, ...]]


def softmax(*shape: int) -> Case:
    return Case("softmax", shape, lambda layer, x: layer(x), lambda x: torch.softmax(x, -1), [])


def layernorm(*shape: int) -> Case:
    return Case(
        "layernorm",
        shape,
        lambda layer, x, scale, bias: layer(x, scale, bias, EPSILON),
        lambda x, scale, bias: functional.layer_norm(x, shape[-1:], scale, bias, EPSILON),
        [shape[-1:]] * 2,
    )


def group_norm(*shape: int) -> Case:
    def ours(layer: Layer, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        y: Tensor = layer(x.unflatten(1, (GROUPS, -1)), scale, bias, EPSILON)
        return y.flatten(1, 2)

    def theirs(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.group_norm(x, GROUPS, scale.flatten(), bias.flatten(), EPSILON)

    return Case("group_norm", shape, ours, theirs, [(GROUPS, shape[1] // GROUPS)] * 2)


def batchnorm(*shape: int) -> Case:
    running = [torch.zeros(shape[1]), torch.ones(shape[1])]
    copies = {dtype: [x.to(dtype, copy=True) for x in running] for dtype in (torch.float32, torch.float64)}

    def ours(layer: Layer, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        y: Tensor
        y, *updated = layer(x, scale, bias, *running, MOMENTUM, EPSILON)
        for old, new in zip(running, updated, strict=True):
            old.copy_(new.detach())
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


def turn(layer: Layer, inputs: list[Tensor], incoming: Tensor) -> list[float]:
    """The seconds of each step."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        step(layer, inputs, incoming)
        times.append(time.perf_counter() - start)
    return times


def measure(case: Case, rounds: int) -> list[str]:
    """The cells of its row. A time is the 10th percentile, since other work on the machine only adds."""
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in (case.shape, *case.parameters)]
    incoming = torch.randn(case.shape)
    layer = getattr(onnx_tc.layers, case.layer)
    layers: dict[str, Layer] = {
        "torch.compile": torch.compile(case.theirs, fullgraph=True, dynamic=False),
        "onnx-tc with fixed sizes": partial(case.ours, onnx_tc.define(layer.source, fixed_sizes=True)),
        "onnx-tc": partial(case.ours, layer),
        "PyTorch": case.theirs,
    }
    check(case, layers, inputs, incoming)
    times: dict[str, list[float]] = {name: [] for name in layers}
    for _ in range(rounds):
        for name, each in layers.items():
            times[name] += turn(each, inputs, incoming)
    theirs, *others = [statistics.quantiles(each, n=10, method="inclusive")[0] for each in times.values()]
    cells = [f"{1e3 * theirs:.2f} ms", *(f"{1e3 * each:.2f} ms ({theirs / each:.2f}×)" for each in others)]
    return [f"`{case.layer}`", "×".join(map(str, case.shape)), *cells]


def keep_freed_memory() -> None:
    """Otherwise glibc gives large blocks back to the system, and page faults decide the times."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--write", metavar="PAGE", type=Path, help="put the table between the page's markers")
    parser.add_argument("--only", metavar="LAYER", choices=sorted({case.layer for case in CASES}))
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    args = parser.parse_args()
    keep_freed_memory()
    lines = [
        "| Layer | Input | `torch.compile` | onnx-tc, `fixed_sizes=True` | onnx-tc | PyTorch, eager |",
        "|---|---|---|---|---|---|",
    ]
    print(*lines, sep="\n")
    for case in CASES:
        if args.only in (None, case.layer):
            lines.append(f"| {' | '.join(measure(case, args.rounds))} |")
            print(lines[-1], flush=True)
    lines.append(
        f"\nOn {processor()}, against PyTorch {torch.__version__}. Threads: {torch.get_num_threads()}."
    )
    if args.write:
        sections.update(args.write, sections.marked("gradients", "\n".join(lines)))


if __name__ == "__main__":
    main()
