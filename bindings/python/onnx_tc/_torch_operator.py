"""Comprehensions as one PyTorch operator, with its shapes and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.types import Number

from . import _core, _tensors, _torch_export, _torch_shapes
from ._definition import Backward, Instance, find
from ._torch_direct import PLAIN_TENSORS, direct_call, with_memory


def _merged(tensors: Sequence[Any], numbers: Sequence[Any], kinds: str) -> list[Any]:
    sources = {"t": iter(tensors), "n": iter(numbers)}
    return [next(sources[kind]) for kind in kinds]


def _run(
    tensors: Sequence[Tensor], numbers: list[Number], kinds: str, description: str, seed: Tensor | None
) -> list[Tensor]:
    values = _merged(tensors, numbers, kinds)
    instance = find(description).instance(values)
    return instance.run(values) if seed is None else instance.run_seeded(values, int(seed))


# Numbers stay numbers, because their values may decide shapes. `kinds` has a "t" or an "n" for each input.
@torch.library.custom_op(
    "onnx_tc::comprehension",
    mutates_args=(),
    schema="(Tensor[] tensors, Scalar[] numbers, str kinds, str description, Tensor? seed) -> Tensor[]",
)
def _operator(
    tensors: list[Tensor], numbers: list[Number], kinds: str, description: str, seed: Tensor | None
) -> list[Tensor]:
    return _run(tensors, numbers, kinds, description, seed)


@_operator.register_fake
def _fake(
    tensors: list[Tensor], numbers: list[Number], kinds: str, description: str, seed: Tensor | None
) -> list[Tensor]:
    device = next((tensor.device for tensor in tensors if tensor.device.type != "cpu"), tensors[0].device)
    values = _merged(tensors, numbers, kinds)
    described = _torch_shapes.outputs(find(description).instance(values), values)
    return [torch.empty(shape, dtype=dtype, device=device) for dtype, shape in described]


def _keep_for_backward(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensors, numbers, kinds, description, _ = inputs
    definition, arguments = find(description), _merged(tensors, numbers, kinds)
    ctx.instance = instance = definition.instance(arguments)
    ctx.number_count = len(numbers)
    names = [name for name, kind in zip(definition.inputs, kinds, strict=True) if kind == "t"]
    ctx.tensor_names = names
    ctx.wanted = [name for name, tensor in zip(names, tensors, strict=True) if tensor.requires_grad]
    outputs = dict(zip(definition.outputs, output, strict=True))
    values = definition.feeds(arguments) | outputs
    if definition.backward:
        takes = definition.backward.takes
        ctx.shapes = {name: values[name].shape for name in ctx.wanted}
        ctx.mark_non_differentiable(*[y for name, y in outputs.items() if (name, True) not in takes])
    else:
        ctx.set_materialize_grads(False)
        if len(output) > 1:
            ctx.output_forms = {name: (y.shape, y.dtype, y.device) for name, y in outputs.items()}
        try:
            takes = instance.gradient(ctx.wanted, instance.float_outputs).takes
        except _core.Error:  # which matters only if a gradient comes this way
            takes = [(name, False) for name in values]
    kept = {name: values[name] for name, is_gradient in takes if not is_gradient}
    ctx.numbers = {name: value for name, value in kept.items() if not isinstance(value, Tensor)}
    ctx.saved_names = [name for name in kept if name not in ctx.numbers]
    ctx.save_for_backward(*[kept[name] for name in ctx.saved_names])


def _derived_backward(ctx: Any, saved: dict[str, Any], incoming: dict[str, Tensor]) -> Backward:
    """Leaves out the outputs that nothing used, since 0 times an infinite derivative would be NaN."""
    instance: Instance = ctx.instance
    backward = instance.gradient(ctx.wanted, list(incoming))
    if len(incoming) == len(instance.float_outputs) or all(
        is_gradient or name in saved for name, is_gradient in backward.takes
    ):
        return backward
    for name in set(instance.float_outputs) - incoming.keys():
        shape, dtype, device = ctx.output_forms[name]
        incoming[name] = torch.zeros(shape, dtype=dtype, device=device)
    return instance.gradient(ctx.wanted, instance.float_outputs)


def _input_gradients(ctx: Any, incoming: dict[str, Tensor]) -> dict[str, Tensor]:
    saved = ctx.numbers | dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
    backward = ctx.instance.definition.backward or _derived_backward(ctx, saved, incoming)
    values = [(incoming if is_gradient else saved)[name] for name, is_gradient in backward.takes]
    results = _apply(backward.description, values, find(backward.description).may_sample)
    computed = dict(zip(backward.gives, results, strict=True))
    return _checked(ctx, computed) if ctx.instance.definition.backward else computed


def _checked(ctx: Any, computed: dict[str, Tensor]) -> dict[str, Tensor]:
    """The wanted ones among the results of a backward that was written by hand."""
    for name in ctx.wanted:
        if name not in computed:
            raise _core.Error(f"'{name}' needs a gradient, but the backward comprehension gives no d{name}")
        shape, expected = list(computed[name].shape), list(ctx.shapes[name])
        if shape != expected:  # PyTorch would sum it as if it were broadcast
            raise _core.Error(f"d{name} has the shape {shape}, but {name} {expected}")
    return {name: computed[name] for name in ctx.wanted}


def _backward(ctx: Any, gradients: Sequence[Tensor | None]) -> tuple[Any, ...]:
    named = zip(ctx.instance.definition.outputs, gradients, strict=True)
    incoming = {name: with_memory(gradient) for name, gradient in named if gradient is not None}
    computed = _input_gradients(ctx, incoming) if incoming else {}
    # PyTorch takes a list of numbers for one argument, but an empty list for one of tensors.
    return list(map(computed.get, ctx.tensor_names)), None if ctx.number_count else [], None, None, None


_operator.register_autograd(_backward, setup_context=_keep_for_backward)


class _Eager(torch.autograd.Function):
    """The operator without PyTorch's dispatcher, whose handling of lists costs more than a small layer."""

    @staticmethod
    def forward(ctx: Any, rest: tuple[Any, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs = _run(tensors, *rest)
        _keep_for_backward(ctx, (tensors, *rest), outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_backward(ctx, gradients)[0]


def _is_intercepted(values: list[Any]) -> bool:
    """Whether anything records or transforms the call."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch.overrides.has_torch_function(values)
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
    )


def _needs_dispatcher(tensors: list[Tensor]) -> bool:
    return _is_intercepted(tensors) or any([type(x) not in PLAIN_TENSORS or x.is_meta for x in tensors])


def _as_tensor(values: list[Any], description: str, position: int) -> Tensor:
    value = values[position]
    if isinstance(value, list | tuple | np.ndarray):
        array = _tensors.as_array(value, find(description).instance(values).model.inputs[position].dtype)
        return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    tensor = torch.as_tensor(value) if not isinstance(value, Tensor) else value
    # PyTorch would take the tangent of a custom operator to be 0.
    if not torch.compiler.is_compiling() and forward_ad.unpack_dual(tensor).tangent is not None:
        raise _core.Error("a comprehension has no forward-mode derivative; use backward mode")
    return tensor


def _apply(description: str, values: list[Any], may_sample: bool) -> Sequence[Tensor]:
    tensors, numbers, kinds = [], [], ""
    for position, value in enumerate(values):
        if isinstance(value, int | float | torch.SymInt | torch.SymFloat):
            numbers.append(value)
            kinds += "n"
        else:
            tensors.append(_as_tensor(values, description, position))
            kinds += "t"
    # PyTorch merges and repeats calls with equal arguments, so the samples must follow from one of them.
    seed = torch.randint(2**62, (), device="cpu") if may_sample else None
    rest = numbers, kinds, description, seed
    outputs: Sequence[Tensor]
    if _needs_dispatcher(tensors):
        outputs = _operator(tensors, *rest)
    elif torch.is_grad_enabled() and any([x.requires_grad for x in tensors]):
        outputs = _Eager.apply(rest, *tensors)
    else:
        outputs = _run(tensors, *rest)
    return outputs


def call(description: str, values: list[Any], may_sample: bool) -> Sequence[Tensor]:
    is_eager = not _is_intercepted(values) and forward_ad._current_level < 0
    if is_eager and (direct := direct_call(find(description), values, call)):
        return direct(values)
    if torch.onnx.is_in_onnx_export():
        return _torch_export.node(find(description), values)
    return _apply(description, values, may_sample)
