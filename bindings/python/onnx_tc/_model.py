"""A loaded model, and its inputs and outputs."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from . import _core

Path: TypeAlias = str | os.PathLike[str]
ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    None: "undefined",
    "float8_e4m3fn": "float8e4m3fn",
    "float8_e4m3fnuz": "float8e4m3fnuz",
    "float8_e5m2": "float8e5m2",
    "float8_e5m2fnuz": "float8e5m2fnuz",
    "float8_e8m0fnu": "float8e8m0",
    "float4_e2m1fn": "float4e2m1",
}


@dataclass
class NodeArg:
    """An input or output, in ONNX Runtime's terms. A size is a number, a name, or None if it is unknown."""

    name: str
    type: str
    shape: list[int | str | None]


class Port(NamedTuple):
    name: str
    dtype: str | None
    shape: list[int | str | None] | None
    has_default: bool

    def node_arg(self) -> NodeArg:
        element = ONNX_TYPE_NAMES.get(self.dtype, self.dtype)
        return NodeArg(self.name, f"tensor({element})", list(self.shape or []))


class Model:
    def __init__(self, handle: _core.Model, file: os.stat_result | None = None) -> None:
        self.handle = handle
        self.file = file
        inputs, outputs = _core.ports(handle)
        self.inputs = [Port(*port) for port in inputs]
        self.outputs = [Port(*port) for port in outputs]
        self.input_types = {port.name: port.dtype for port in self.inputs}
        self.output_positions = {port.name: index for index, port in enumerate(self.outputs)}

    def output_position(self, name: str) -> int:
        if name not in self.output_positions:
            raise _core.Error(f"the model has no output '{name}'; it has {', '.join(self.output_positions)}")
        return self.output_positions[name]

    def would_be_lost_at(self, path: Path) -> bool:
        """A bundle may replace another, since it holds all that the other did."""
        if not self.file or not os.path.exists(path) or _core.is_bundle(self.handle):
            return False
        return os.path.samestat(self.file, os.stat(path))


def absolute(model: Path | bytes) -> str | bytes:
    """What `load` will also find from another working directory."""
    return model if isinstance(model, bytes) else os.path.abspath(model)


def load(model: Path | bytes, definition: str | None) -> Model:
    if not isinstance(model, bytes):
        return Model(_core.load(os.fsencode(model), definition), os.stat(model))
    if definition is not None:
        raise _core.Error("`definition` names one in a .tc file; give a comprehension's text to define()")
    return Model(_core.load_bytes(model))
