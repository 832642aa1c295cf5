"""How a case of the operator sweep is written, and how it becomes a model with inputs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from agreement import TOLERANCE
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
Sizes = tuple[int, ...]
MICROSOFT = "com.microsoft"
USUAL_OPSET = 21  # ONNX Runtime lacks kernels for several operators of opset 22
DEPRECATED_AFTER = {"Scatter": 10}
GROWTH = 10
# Each measurement has a new process, so a case's values do not depend on which cases ran before it.
RANDOM = np.random.default_rng(0)


@cache
def operator_table() -> dict[str, range]:
    """The opsets of each operator in docs/operators.md. Those of com.microsoft are named `ms.Name`."""
    page = (Path(__file__).parents[1] / "docs/operators.md").read_text()
    domains = page.split("<!-- begin operators -->")[1].split(f"`{MICROSOFT}`")
    return {
        prefix + name: range(int(first), int(last or first) + 1)
        for prefix, text in zip(("", "ms."), domains, strict=True)
        for name, first, last in re.findall(r"^\| `(\w+)` \| (\d+)–?(\d*)", text, re.M)
    }


@dataclass(frozen=True)
class Fed:
    """An input of the model. Any other operand is an initializer, or is left out if it is None."""

    values: Array


def x(*shape: int, dtype: str = "float32") -> Fed:
    return Fed(RANDOM.standard_normal(shape, np.float32).astype(dtype, copy=False))


def between(low: float, high: float, *shape: int, dtype: str = "float32") -> Fed:
    return Fed(np.asarray(low + (high - low) * RANDOM.random(shape, np.float32), dtype))


def ids(end: int, *shape: int, dtype: str = "int64") -> Fed:
    return Fed(RANDOM.integers(0, end, shape).astype(dtype))


def mask(*shape: int) -> Fed:
    return ids(2, *shape, dtype="bool")


def u8(*shape: int) -> Fed:
    return ids(256, *shape, dtype="uint8")


def w(*shape: int) -> Array:
    return x(*shape).values * np.float32(0.05)


def w8(*shape: int) -> Array:
    """Of 7 bits, since ONNX Runtime's products with uint8 saturate on a processor without VNNI."""
    return RANDOM.integers(-63, 64, shape, np.int8)


def f32(*values: float) -> Array:
    return np.array(values, np.float32)


@dataclass(frozen=True)
class Graph:
    operands: Sequence[Any]
    outputs: int = 1
    attributes: dict[str, Any] = field(default_factory=dict)
    text: str = ""


def op(*operands: Any, outputs: int = 1, **attributes: Any) -> Graph:
    """One node, of the operator that the case is named after."""
    return Graph(operands, outputs, attributes)


def nodes(text: str, *operands: Any) -> Graph:
    """Nodes in ONNX's text syntax, which compute y0 from x0, x1 and so on."""
    return Graph(operands, text=text)


@dataclass(frozen=True)
class Case:
    name: str  # `Operator` or `Operator/variant`
    graph: Callable[..., Graph]
    shapes: tuple[Sizes, ...]  # arguments of `graph`; the job grows in proportion to the first of each
    tolerance: float | None  # None compares only shapes and types

    @property
    def operator(self) -> str:
        return self.name.split("/")[0]

    @property
    def large(self) -> Sizes:
        first, *others = self.shapes[0]
        return (GROWTH * first, *others)

    def build(self, sizes: Sizes, symbolic: bool) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """With `symbolic`, the inputs' axes that have the first of the sizes are dynamic."""
        written = self.graph(*sizes)
        names = ["" if operand is None else f"x{i}" for i, operand in enumerate(written.operands)]
        outputs = [f"y{i}" for i in range(written.outputs)]
        graph = onnx.parser.parse_graph(f"sweep () => ({', '.join(outputs)}) {{ {written.text} }}")
        opset, domain = USUAL_OPSET, MICROSOFT
        if not self.operator.startswith("ms."):
            opsets = operator_table()[self.operator]
            opset, domain = min(max(opset, opsets[0]), DEPRECATED_AFTER.get(self.operator, opsets[-1])), ""
        if not written.text:
            kind = self.operator.removeprefix("ms.")
            graph.node.append(
                helper.make_node(kind, names, outputs, kind, None, domain, **written.attributes)
            )
        feeds = {}
        for name, operand in zip(names, written.operands, strict=True):
            if isinstance(operand, Fed):
                feeds[name] = operand.values
                shape = ["n" if symbolic and n == sizes[0] else n for n in operand.values.shape]
                element = helper.np_dtype_to_tensor_dtype(operand.values.dtype)
                graph.input.append(helper.make_tensor_value_info(name, element, shape))
            elif name:
                values = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
                graph.initializer.append(numpy_helper.from_array(values, name))
        imports = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def case(
    names: str, graph: Callable[..., Graph], *shapes: Sizes | int, tolerance: float | None = TOLERANCE
) -> list[Case]:
    """`Add Sub/bias` gives the cases `Add/bias` and `Sub/bias`."""
    operators, slash, variant = names.partition("/")
    sizes = tuple((shape,) if isinstance(shape, int) else shape for shape in shapes)
    return [Case(operator + slash + variant, graph, sizes, tolerance) for operator in operators.split()]


def write_test_folder(
    folder: Path, model: bytes, feeds: dict[str, Array], expected: Sequence[Array] = ()
) -> None:
    """The feeds must be in the order of the model's inputs."""
    data_set = folder / "test_data_set_0"
    data_set.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model)
    for index, (name, values) in enumerate(feeds.items()):
        onnx.save_tensor(numpy_helper.from_array(values, name), data_set / f"input_{index}.pb")
    for index, values in enumerate(expected):
        onnx.save_tensor(numpy_helper.from_array(values), data_set / f"output_{index}.pb")
