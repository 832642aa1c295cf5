"""Comprehensions as one PyTorch operator, with its shapes and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.types import Number

from . import _core, _tensors, _torch_export, _torch_shapes
from ._definition import find, gradients_of


def _merged(tensors: Sequence[Any], numbers: Sequence[Any], kinds: str) -> list[Any]:
    sources = {"t": iter(tensors), "n": iter(numbers)}
    return [next(sources[kind]) for kind in kinds]


# Numbers stay numbers, because their values may decide shapes. `kinds` has a "t" or an "n" for each input.
@torch.library.custom_op(
    "onnx_tc::comprehension",
    mutates_args=(),
    schema="(Tensor[] tensors, Scalar[] numbers, str kinds, str description, Tensor? seed) -> Tensor[]",
)
def _operator(
    tensors: list[Tensor], numbers: list[Number], kinds: str, description: str, seed: Tensor | None
) -> list[Tensor]:
    definition, values = find(description), _merged(tensors, numbers, kinds)
    return definition.run(values) if seed is None else definition.run_seeded(values, int(seed))


@_operator.register_fake
def _fake(
    tensors: list[Tensor], numbers: list[Number], kinds: str, description: str, seed: Tensor | None
) -> list[Tensor]:
    device = next((tensor.device for tensor in tensors if tensor.device.type != "cpu"), tensors[0].device)
    described = _torch_shapes.outputs(find(description), _merged(tensors, numbers, kinds))
    return [torch.empty(shape, dtype=dtype, device=device) for dtype, shape in described]


def _keep_for_backward(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensors, numbers, kinds, description, _ = inputs
    ctx.definition = forward = find(description)
    ctx.number_count = len(numbers)
    ctx.tensor_names = [name for name, kind in zip(forward.inputs, kinds, strict=True) if kind == "t"]
    ctx.shapes = [tensor.shape for tensor in tensors]
    if not forward.backward:
        return
    needed = find(forward.backward).inputs
    values = forward.feeds(_merged(tensors, numbers, kinds)) | dict(zip(forward.outputs, output, strict=True))
    kept = {name: values[name] for name in needed if name in values}
    ctx.numbers = {name: value for name, value in kept.items() if not isinstance(value, Tensor)}
    ctx.saved_names = [name for name in kept if name not in ctx.numbers]
    ctx.save_for_backward(*[kept[name] for name in ctx.saved_names])
    gradients = zip(gradients_of(forward.outputs), output, strict=True)
    ctx.mark_non_differentiable(*[tensor for name, tensor in gradients if name not in needed])


def _backward(ctx: Any, incoming: list[Tensor]) -> tuple[Any, ...]:
    forward = ctx.definition
    if not forward.backward:
        raise _core.Error("a gradient must pass through a comprehension that was defined without `backward`")
    backward = find(forward.backward)
    values = ctx.numbers | dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
    values |= dict(zip(gradients_of(forward.outputs), incoming, strict=True))
    results = _apply(forward.backward, [values[name] for name in backward.inputs], backward.may_sample)
    computed = dict(zip(backward.outputs, results, strict=True))
    gradients = []
    for name, shape, is_needed in zip(ctx.tensor_names, ctx.shapes, ctx.needs_input_grad[0], strict=True):
        gradient = computed.get(f"d{name}") if is_needed else None
        if is_needed and gradient is None:
            raise _core.Error(f"'{name}' needs a gradient, but the backward comprehension gives no d{name}")
        if gradient is not None and gradient.shape != shape:  # PyTorch would sum it as if it were broadcast
            raise _core.Error(f"d{name} has the shape {list(gradient.shape)}, but {name} {list(shape)}")
        gradients.append(gradient)
    # PyTorch takes a list of numbers for one argument, but an empty list for one of tensors.
    return gradients, None if ctx.number_count else [], None, None, None


_operator.register_autograd(_backward, setup_context=_keep_for_backward)


def _as_tensor(value: Any, description: str, position: int) -> Tensor:
    if isinstance(value, list | tuple | np.ndarray):
        array = _tensors.as_array(value, find(description).model.inputs[position].dtype)
        return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    tensor = torch.as_tensor(value) if not isinstance(value, Tensor) else value
    # PyTorch would take the tangent of a custom operator to be 0.
    if not torch.compiler.is_compiling() and unpack_dual(tensor).tangent is not None:
        raise _core.Error("a comprehension has no forward-mode derivative; use backward mode")
    return tensor


def _apply(description: str, values: list[Any], may_sample: bool) -> list[Tensor]:
    tensors, numbers, kinds = [], [], ""
    for position, value in enumerate(values):
        if isinstance(value, int | float | torch.SymInt | torch.SymFloat):
            numbers.append(value)
            kinds += "n"
        else:
            tensors.append(_as_tensor(value, description, position))
            kinds += "t"
    # PyTorch merges and repeats calls with equal arguments, so the samples must follow from one of them.
    seed = torch.randint(2**62, (), device="cpu") if may_sample else None
    outputs: list[Tensor] = _operator(tensors, numbers, kinds, description, seed)
    return outputs


def call(description: str, values: list[Any], may_sample: bool) -> Sequence[Tensor]:
    if torch.onnx.is_in_onnx_export():
        return _torch_export.node(find(description), values)
    return _apply(description, values, may_sample)
