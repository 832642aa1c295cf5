"""The types and shapes of a comprehension's outputs, for tensors that have no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ._definition import Instance


def _concrete(value: Any) -> Any:
    """Reading a symbolic size makes PyTorch compile again when it changes."""
    if isinstance(value, torch.Tensor):
        return tuple(map(int, value.shape))
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value


def outputs(instance: Instance, values: Sequence[Any]) -> list[tuple[torch.dtype, Sequence[Any]]]:
    """Sizes stay symbolic if each is an input's. Otherwise the library works them out, from numbers."""
    named: dict[Any, Any] = {}
    for port, value in zip(instance.model.inputs, values, strict=True):
        for declared, size in zip(port.shape or [], getattr(value, "shape", []), strict=False):
            if isinstance(declared, str):
                named.setdefault(declared, size)
    ports = instance.model.outputs
    shapes: Sequence[Sequence[Any]]
    shapes = [
        [size if isinstance(size, int) else named.get(size) for size in port.shape or []] for port in ports
    ]
    if any(size is None for shape in shapes for size in shape):
        shapes = instance.planned_shapes(list(map(_concrete, values)))
    return [(getattr(torch, str(port.dtype)), shape) for port, shape in zip(ports, shapes, strict=True)]
