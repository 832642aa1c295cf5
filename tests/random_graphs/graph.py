"""A graph that knows each value as it grows, and takes only nodes whose result a tolerance can judge.

Beside each value runs a shadow, which gets noise of a rounding's size at every inexact operator. A node is
left out if its shadow strays, so no tolerance depends on a result of onnx-tc's.
"""

import json
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper
from random_graphs.oracle import FLOATS, HALVES, QUANTISED, NoOracle, model_of, results

MAX_ELEMENTS = 60000
ROUNDING = dict(zip(FLOATS, [5e-4, 4e-3, 5e-7, 1e-15], strict=True))
TOLERANCE = dict(zip(FLOATS, [2e-2, 1e-1, 1e-4, 1e-4], strict=True))  # those of --verify
MARGIN = 8  # between a shadow's error and the tolerance

MOVES = {"Transpose", "Reshape", "Unsqueeze", "Slice", "Pad", "Concat", "Tile", "Expand", "Trilu", "Where"}
MOVES |= {"Gather", "GatherElements"}
SELECTIONS = {"Neg", "Abs", "Relu", "Max", "Min", "Clip", "ReduceMax", "ReduceMin", "MaxPool", "Cast"}
SELECTIONS |= {"TopK"}
JUMPS = {"Floor", "Ceil", "Round", "Sign", "Mod"}
WRAPPING = MOVES | {"Add", "Sub", "Mul", "Neg", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"}
SUMS = {"ReduceSum", "ReduceMean", "CumSum", "MatMul", "Gemm", "Conv"}


@dataclass(eq=False)
class Value:
    array: np.ndarray
    fed: bool = False  # of a value without a node: an input, not a weight
    op: str = ""
    operands: list = field(default_factory=list)
    attributes: dict = field(default_factory=dict)
    shadow: np.ndarray = None  # None if every device must give the same bits
    tolerance: float = 0.0

    shape = property(lambda self: self.array.shape)
    rank = property(lambda self: self.array.ndim)
    dtype = property(lambda self: self.array.dtype)
    real = property(lambda self: self.array.dtype in FLOATS)


def as_value(operand, dtype):
    """A list stands for stored int64s, and a number for a stored scalar of the first operand's type."""
    if isinstance(operand, Value):
        return operand
    return Value(
        np.array(operand, np.int64) if isinstance(operand, list) else np.array(operand).astype(dtype)
    )


def outputs_of(op, name):
    return [name, f"{name}_indices"] if op == "TopK" else [name]


def result_type(op, operands, attributes, computed):
    if op == "Cast":
        return helper.tensor_dtype_to_np_dtype(attributes["to"])
    if computed.dtype == bool or op in {"ArgMax", "ArgMin", "Shape"} | QUANTISED:
        return computed.dtype
    return operands[op == "Where"].dtype


def check_schema(op, operands):
    schema = onnx.defs.get_schema(op, 23)
    for formal, operand in zip(schema.inputs, operands, strict=False):
        name = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(operand.dtype)).lower()
        if f"tensor({name})" not in formal.types:
            raise NoOracle


def strays(array, shadow, tolerance):
    wide = array.astype(np.float64)
    if np.abs(wide[np.isfinite(wide)]).max(initial=0) > (6e4 / MARGIN if array.dtype in HALVES else 1e6):
        return True
    return not np.allclose(shadow, wide, tolerance / MARGIN, tolerance / MARGIN, equal_nan=True)


def noise(op, array, rounding, rng):
    size = np.abs(np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0))
    size = size.max(initial=0) if op in SUMS else size  # terms may cancel
    return rounding * np.maximum(size, 1) * rng.choice([-1, 1], array.shape)


def overflows_when_squared(value):
    """As a cast of a wrapped integer may. The oracle's float64 would not overflow, where float32 does."""
    size = np.abs(value.array.astype(np.float64))
    return value.real and size[np.isfinite(size)].max(initial=0) > 1e15


def apply(op, operands, attributes, rng):
    """The value of a new node. Raises NoOracle if the node is not valid, or its result cannot be judged."""
    operands = [as_value(operand, operands[op == "Where"].dtype) for operand in operands]
    check_schema(op, operands)
    names = [f"x{i}" for i in range(len(operands))]
    feeds = [{name: x.array for name, x in zip(names, operands, strict=True)}]
    inherited = op != "Shape" and max(x.tolerance for x in operands)
    if inherited:
        feeds.append({n: x.shadow if x.tolerance else x.array for n, x in zip(names, operands, strict=True)})
    stand_in = {"to": onnx.TensorProto.DOUBLE} if attributes.get("to") == onnx.TensorProto.BFLOAT16 else {}
    node = helper.make_node(op, names, outputs_of(op, "y"), **attributes | stand_in)
    computed = results(node, *feeds, wrapping=op in WRAPPING)
    dtype = result_type(op, operands, attributes, computed[0])
    value = Value(computed[0].astype(dtype), op=op, operands=operands, attributes=attributes)
    if value.array.size > MAX_ELEMENTS or value.rank > 6 or (inherited and (op in JUMPS or not value.real)):
        raise NoOracle
    keeps_bits = op in MOVES | SELECTIONS | JUMPS and not (op == "Cast" and inherited)
    if not value.real or (keeps_bits and not inherited):
        return value
    if not keeps_bits and any(map(overflows_when_squared, operands)):
        raise NoOracle
    value.tolerance = inherited if keeps_bits else max(inherited, TOLERANCE[dtype])
    value.shadow = computed[-1].astype(np.float64)
    if not keeps_bits:
        value.shadow = np.asarray(value.shadow + noise(op, value.array, ROUNDING[dtype], rng))
    if strays(value.array, value.shadow, value.tolerance):
        raise NoOracle
    return value


@dataclass
class Graph:
    outputs: list
    cuts: frozenset = frozenset()  # computed values that are given as inputs instead

    def values(self):
        """In an order in which they can be computed."""
        seen = {}

        def visit(value):
            if value not in seen:
                for operand in [] if value in self.cuts else value.operands:
                    visit(operand)
                seen[value] = None

        for output in self.outputs:
            visit(output)
        return list(seen)

    def nodes(self):
        return [value for value in self.values() if value.op and value not in self.cuts]

    def model(self):
        names = {value: f"v{i}" for i, value in enumerate(self.values())}
        nodes = [
            helper.make_node(v.op, [names[x] for x in v.operands], outputs_of(v.op, names[v]), **v.attributes)
            for v in self.nodes()
        ]
        feeds = {name: v.array for v, name in names.items() if v.fed or v in self.cuts}
        stored = [
            numpy_helper.from_array(v.array, name) for v, name in names.items() if not v.op and not v.fed
        ]
        return model_of(nodes, feeds, [names[v] for v in self.outputs], stored), feeds

    def write(self, folder, arguments=()):
        data = folder / "test_data_set_0"
        data.mkdir(parents=True)
        model, feeds = self.model()
        onnx.save(model, folder / "model.onnx")
        for kind, arrays in (("input", feeds.values()), ("output", [v.array for v in self.outputs])):
            for i, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{i}.pb")
        tolerance = max(value.tolerance for value in self.outputs)
        about = {"rtol": tolerance, "atol": tolerance, "arguments": arguments}
        (folder / "data.json").write_text(json.dumps(about) + "\n")
        return folder
