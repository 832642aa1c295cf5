"""The usual eager call on the CPU, with all that follows from its types worked out once.

The general way takes longer in Python than a small layer does in its kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C._functorch import is_batchedtensor, is_legacy_batchedtensor
from torch.utils.dlpack import to_dlpack

from . import _core, _torch_memory
from ._definition import Definition

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
HOST = _torch_memory.Memory(None)
Apply = Callable[[str, list[Any], bool], Sequence[Tensor]]


def with_memory(gradient: Tensor) -> Tensor:
    """Autograd passes a gradient that it knows to be zero as a tensor without any."""
    if is_legacy_batchedtensor(gradient) or is_batchedtensor(gradient):
        raise _core.Error(
            "a comprehension takes no batched gradients; turn off `vectorize` or `is_grads_batched`"
        )
    if gradient._is_zerotensor():
        return torch.zeros(gradient.shape, dtype=gradient.dtype, device=gradient.device)
    return gradient


class DirectCall:
    """For tensors of certain types and ranks, of which the same ones require a gradient."""

    def __init__(self, definition: Definition, values: list[Any], wanted: list[int], apply: Apply) -> None:
        instance = definition.instance(values)
        self.session, self.apply = instance.session(values), apply
        self.ports = [(port.name, port.dtype) for port in instance.model.inputs]
        self.wanted = wanted
        if self.wanted:
            backward = instance.gradient([definition.inputs[i] for i in self.wanted], definition.outputs)
            names = [*definition.inputs, *definition.outputs]
            self.backward = backward.description
            self.kept = [names.index(name) for name, is_gradient in backward.takes if not is_gradient]

    def run(self, values: Sequence[Any]) -> list[Tensor]:
        feeds = {
            name: np.array(x, dtype).__dlpack__() if type(x) is float else to_dlpack(x)
            for (name, dtype), x in zip(self.ports, values, strict=True)
        }
        return self.session._run_capsules(feeds, HOST)

    def __call__(self, values: list[Any]) -> Sequence[Tensor]:
        return [_Differentiable.apply(self, *values)] if self.wanted else self.run(values)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: DirectCall, *values: Any) -> Tensor:
        everything = [*values, *call.run(values)]
        kept = [everything[i] for i in call.kept]
        ctx.call, ctx.numbers = call, [x if type(x) is float else None for x in kept]
        ctx.save_for_backward(*[None if type(x) is float else x for x in kept])
        ctx.set_materialize_grads(False)
        result: Tensor = everything[-1]
        return result

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        call: DirectCall = ctx.call
        gradients: list[Tensor | None] = [None] * (1 + len(call.ports))
        if incoming[0] is not None:
            kept = [n if x is None else x for x, n in zip(ctx.saved_tensors, ctx.numbers, strict=True)]
            for i, gradient in zip(
                call.wanted, call.apply(call.backward, [*kept, with_memory(incoming[0])], False), strict=True
            ):
                gradients[1 + i] = gradient
        return tuple(gradients)


def _is_plain(value: Any, dtype: str | None) -> bool:
    if type(value) is float:
        return dtype in ("float32", "float64")
    return (
        type(value) in PLAIN_TENSORS and value.is_cpu and value.layout == torch.strided and not value.is_neg()
    )


def _prepare(definition: Definition, values: list[Any], apply: Apply) -> DirectCall | None:
    wanted = [
        i for i, x in enumerate(values) if torch.is_grad_enabled() and getattr(x, "requires_grad", False)
    ]
    if (
        definition.may_sample
        or definition.device
        or (wanted and (definition.backward or len(definition.outputs) > 1))
    ):
        return None
    ports = definition.instance(values).model.inputs
    if not all(_is_plain(x, port.dtype) for x, port in zip(values, ports, strict=True)):
        return None
    try:
        return DirectCall(definition, values, wanted, apply)
    except _core.Error:  # which the general way reports, if and when it matters
        return None


def direct_call(definition: Definition, values: list[Any], apply: Apply) -> DirectCall | None:
    """None unless the call is of that usual kind. `apply` runs the backward comprehension."""
    forms = [
        (x.dtype, x.ndim, x.requires_grad, x.is_cpu, x.layout, x.is_neg())
        if type(x) in PLAIN_TENSORS
        else type(x)
        for x in values
    ]
    key = torch.is_grad_enabled(), *forms
    try:
        found: DirectCall | None = definition.direct_calls[key]
    except KeyError:
        found = definition.direct_calls[key] = _prepare(definition, values, apply)
    return found
