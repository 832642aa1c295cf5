"""A comprehension as an ONNX node, for both of PyTorch's exporters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _tensors, _torch_shapes
from ._definition import Definition, Instance

NODE = "onnx-tc::Comprehension"


def _attributes(definition: Definition) -> dict[str, Any]:
    return {"source": definition.source} | ({"name": definition.name} if definition.name else {})


class _Traced(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, instance: Instance, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(instance.run(tensors))

    @staticmethod
    def symbolic(graph: Any, instance: Instance, *inputs: Any) -> Any:
        attributes = {f"{key}_s": text for key, text in _attributes(instance.definition).items()}
        results = graph.op(NODE, *inputs, outputs=len(instance.model.outputs), **attributes)
        outputs = results if isinstance(results, tuple) else [results]
        for value, port in zip(outputs, instance.model.outputs, strict=True):
            sizes = [size if isinstance(size, int) else None for size in port.shape or []]
            typed = torch.TensorType.create_from_tensor(torch.empty(0, dtype=getattr(torch, str(port.dtype))))
            value.setType(typed.with_sizes(sizes))
        return results


def _as_tensor(value: Any, dtype: str | None) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return torch.scalar_tensor(value, dtype=getattr(torch, str(dtype)))
    array = _tensors.as_array(value, dtype)
    return torch.tensor(array.tolist(), dtype=getattr(torch, array.dtype.name))


def node(definition: Definition, values: Sequence[Any]) -> Sequence[Tensor]:
    instance = definition.instance(values)
    tensors = [
        _as_tensor(value, port.dtype) for value, port in zip(values, instance.model.inputs, strict=True)
    ]
    outputs: Sequence[Tensor]
    if torch.jit.is_tracing():
        outputs = _Traced.apply(instance, *tensors)
    else:
        dtypes, shapes = zip(*_torch_shapes.outputs(instance, values), strict=True)
        outputs = torch.onnx.ops.symbolic_multi_out(
            NODE, tensors, _attributes(definition), dtypes=dtypes, shapes=shapes, version=1
        )
    return outputs
