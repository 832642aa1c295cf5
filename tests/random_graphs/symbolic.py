"""Random graphs with symbolic axes, each with data sets of several sizes for one session.

A symbol's first size is one that no step picks by chance, so every axis of that size is the symbol's. A
missing guard shows as a wrong result at a later size.
"""

import contextlib
import json
import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper
from random_graphs.graph import MAX_ELEMENTS, Graph, Value, apply
from random_graphs.oracle import NoOracle, onnx_type
from random_graphs.steps import SIZES, STEPS, TYPES, Step

FIRST_SIZES = [10, 11, 14, 19, 21, 22, 35]
OTHER_SIZES = [0, 1, 1, 2, 2, 3, 4, 5, 8, 15, 16, 16, 17, 17, 18, 32, 33, 64, 127, 511, 512, 513]
MAX_STEPS, ATTEMPTS, DATA_SETS = 8, 12, 7
# ONNX leaves these open for empty operands, or ONNX Runtime ends the process.
NEED_ELEMENTS = {"ReduceMean", "ReduceLogSumExp", "ReduceMax", "ReduceMin", "LayerNormalization", "Pad"}
NEED_ELEMENTS |= {"Conv", "MaxPool", "AveragePool", "Resize", "Gemm", "Gather", "GatherElements"}
NEED_ELEMENTS |= {"ArgMax", "ArgMin"}


class SizedStep(Step):
    """Also the steps that exporters write with Shape."""

    def size_of(self, x, axis):
        return self("Shape", x, start=axis, end=axis + 1)

    def scalar(self, size):
        return self("Squeeze", size)

    def some_size(self):
        y = self.pick(self.values)
        size = self.size_of(y, self.axis(y))
        if self.chance(0.5):
            return size
        return self(self.pick(["Add", "Sub", "Div", "Min", "Max", "Mod"]), size, [self.integer(1, 5)])

    def with_size(self, x, axis, *sizes):
        """The shape of x, with `sizes` in the place of one axis."""
        return self("Concat", self("Shape", x, end=axis), *sizes, self("Shape", x, start=axis + 1), axis=0)

    def merge_axes(self, x):
        axis = self.axis(x)
        self.require(axis)
        size = [-1] if self.chance(0.5) else self("Mul", self.size_of(x, axis - 1), self.size_of(x, axis))
        shape = self("Concat", self("Shape", x, end=axis - 1), size, self("Shape", x, start=axis + 1), axis=0)
        return self("Reshape", x, shape)

    def split_axis(self, x):
        axis = self.axis(x)
        sizes = [[-1], self.some_size() if self.chance(0.5) else [self.pick([2, 3, 4])]]
        return self("Reshape", x, self.with_size(x, axis, *self.random.sample(sizes, 2)))

    def reshape_as(self, x):
        return self(
            "Reshape", x, self("Shape", self.pick([y for y in self.values if y.array.size == x.array.size]))
        )

    def repeat(self, x):
        axis = self.integer(0, x.rank)
        x = self("Unsqueeze", x, [axis])
        return self("Expand", x, self.with_size(x, axis, self.some_size()))

    def slice_by_size(self, x):
        bounds = [
            self.some_size() if self.chance(0.5) else [n] for n in self.pick([(0, -1), (1, 999), (-3, 999)])
        ]
        return self("Slice", x, *bounds, [self.axis(x)], [self.pick([1, 1, 2])])

    def reverse(self, x):
        return self("Slice", x, [-1], [-(2**63)], [self.axis(x)], [self.pick([-1, -2])])

    def pad_to_multiple(self, x):
        axis = self.axis(x)
        missing = self("Mod", self("Mul", self.size_of(x, axis), [3]), [4])
        return self(
            "Pad",
            x,
            self("Concat", *self.random.sample([missing, Value(np.array([1]))], 2), axis=0),
            1,
            [axis],
        )

    def join(self, x):
        axis = self.axis(x)
        shape = [*x.shape[:axis], self.pick(FIRST_SIZES), *x.shape[axis + 1 :]]
        return self("Concat", *self.random.sample([x, self.fresh(shape, x.dtype)], 2), axis=axis)

    def count(self, size):
        return self("Range", Value(np.array(0)), self.scalar(size), Value(np.array(1)))

    def mask_by_position(self, x):
        self.require(x.rank)
        positions = self.count(self.size_of(x, x.rank - 1))
        return self("Where", self(self.pick(["Less", "Equal"]), positions, self.some_size()), x, 0)

    def gather_by_size(self, x):
        axis = self.axis(x)
        index = self.some_size()
        return self(
            "Gather", x, self.count(index) if self.chance(0.5) else self("Sub", index, [1]), axis=axis
        )

    def scale_by_size(self, x):
        return self(
            self.pick(["Add", "Mul"]), x, self("Cast", self.scalar(self.some_size()), to=onnx_type(x.dtype))
        )

    def upsample(self, x):
        self.require(x.rank == 4 and x.dtype == np.float32)
        return self("Resize", x, Value(np.float32([])), Value(np.float32([1, 1, self.integer(1, 3), 2])))

    def same_window(self, x):
        self.require(x.rank == 4 and x.dtype == np.float32 and np.isfinite(x.array).all())
        how = self.pick([{"ceil_mode": 1}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {}])
        return self(self.pick(["MaxPool", "AveragePool"]), x, kernel_shape=[3, 2], strides=[2, 2], **how)

    def shape_itself(self, x):
        return self("Shape", x)


SIZED = str.split(
    "merge_axes merge_axes merge_axes split_axis split_axis reshape_as repeat slice_by_size "
    "slice_by_size reverse pad_to_multiple join join mask_by_position gather_by_size scale_by_size "
    "upsample same_window same_window shape_itself"
)
# A Reshape to numbers holds for one size only.
ALL_STEPS = [step for step in STEPS if step is not Step.reshape] + [
    getattr(SizedStep, name) for name in SIZED
]


def grow(seed):
    first = SizedStep(seed, [], False)
    shape = [0]
    while not 0 < math.prod(shape) <= MAX_ELEMENTS // 20:
        rank = first.pick([1, 2, 2, 3, 3, 4, 4])
        shape = [first.pick(FIRST_SIZES if first.chance(0.6) else SIZES) for _ in range(rank)]
    values = [first.fresh(shape, first.pick(TYPES), fed=True)]
    for _ in range(first.integer(2, MAX_STEPS)):
        for _ in range(ATTEMPTS):
            step = SizedStep(first.integer(0, 2**32), values, False)
            with contextlib.suppress(NoOracle), np.errstate(all="ignore"):
                values.append(
                    step.pick(ALL_STEPS)(step, values[-1] if step.chance(0.75) else step.pick(values))
                )
                break
    read = {operand for value in Graph(values).values() for operand in value.operands}
    graph = Graph([value for value in values if value not in read])
    for value in graph.values():
        value.fed |= not value.op and any(size in FIRST_SIZES for size in value.shape)
    return graph


def require_meaning(value, operands):
    x = operands[0]
    if value.op in NEED_ELEMENTS and not x.array.size:
        raise NoOracle
    if value.op in ("Div", "Mod") and not x.real and not operands[1].array.all():
        raise NoOracle
    taps = value.attributes.get("kernel_shape", ())
    if any(size < 2 * n for size, n in zip(x.shape[2:], taps, strict=False)):
        raise NoOracle


def resized(graph, sizes, rng):
    """The graph with other sizes for its symbols. Raises NoOracle if it does not take them."""
    new = {}
    for value in graph.values():
        if value.op:
            operands = [new[x] for x in value.operands]
            require_meaning(value, operands)
            new[value] = apply(value.op, operands, value.attributes, rng)
        elif value.fed:
            shape = [sizes.get(size, size) for size in value.shape]
            if math.prod(shape) > MAX_ELEMENTS:
                raise NoOracle
            new[value] = Value(np.resize(value.array, shape), fed=True)
        else:
            new[value] = value
    return Graph([new[value] for value in graph.outputs])


@dataclass(frozen=True)
class SymbolicCase:
    seed: int
    flags = ()

    def graphs(self):
        graph, rng = grow(self.seed), np.random.default_rng(self.seed)
        found = [graph]
        for _ in range(3 * DATA_SETS):
            sizes = {first: int(rng.choice(OTHER_SIZES)) for first in FIRST_SIZES if rng.random() < 0.8}
            with contextlib.suppress(NoOracle), np.errstate(all="ignore"):
                found += [resized(graph, sizes, rng)] if len(found) < DATA_SETS else []
        return found

    def write(self, folder):
        graphs = self.graphs()
        model, _ = graphs[0].model()
        for port in model.graph.input:
            for dim in port.type.tensor_type.shape.dim:
                if dim.dim_value in FIRST_SIZES:  # some models name no axis, and so no two alike
                    dim.dim_param = f"n{dim.dim_value}" if self.seed % 3 else ""
        folder.mkdir(parents=True)
        onnx.save(model, folder / "model.onnx")
        for number, graph in enumerate(reversed(graphs) if self.seed % 2 else graphs):
            data = folder / f"test_data_set_{number}"
            data.mkdir()
            for kind, arrays in (
                ("input", graph.model()[1].values()),
                ("output", [v.array for v in graph.outputs]),
            ):
                for i, array in enumerate(arrays):
                    onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{i}.pb")
        tolerance = max(value.tolerance for graph in graphs for value in graph.outputs)
        (folder / "data.json").write_text(json.dumps({"rtol": tolerance, "atol": tolerance}) + "\n")
        return folder
