"""define: a comprehension as a function of tensors."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _definition, _tensors
from ._bench import Tuned
from ._model import Path
from ._session import Options

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Comprehension:
    """What `define` returns. It takes the definition's inputs, and gives its output or a tuple of them."""

    def __init__(
        self,
        source: str,
        name: str | None = None,
        backward: str | Comprehension | None = None,
        device: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"there is no option '{min(unknown)}'")
        if isinstance(backward, str):
            backward = Comprehension(source, backward, None, device, **options)
        self.source, self.name, self.backward = source, name, backward
        self._device, self._options = device, options
        self._own_description = _definition.describe(self.source, self.name, self._device, self._options)
        # Its own, so that it has its own random state. PyTorch's operator finds one that equals share.
        self._definition = _definition.Definition(self._description())
        self._inputs = tuple(self._definition.inputs)
        self._may_sample = self._definition.may_sample
        self._forward: Comprehension | None = None  # that it was derived from

    def _description(self) -> str:
        return self._own_description + ("" if self.backward is None else "\n" + self.backward._description())

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Comprehension, **self._options), (self.source, self.name, self.backward, self._device)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        values = self._in_order(inputs, named)
        if any([_tensors.is_torch(value) for value in values]):
            from . import _torch_operator

            outputs = _torch_operator.call(self._description(), values, self._may_sample)
        else:
            outputs = self._definition.instance(values).run(values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def gradient(self, *inputs: Any, **named: Any) -> Comprehension:
        """The derived gradient, for inputs of these types and ranks, or with none as the text has them.

        It gives dX for each input X that requires a gradient or, if none does, for each that holds floats.
        Its `source` is its text, and what its `autotune` finds serves this one's backward pass.
        """
        values = self._in_order(inputs, named) if inputs or named else []
        instance = self._definition.instance(values, tuples_are_shapes=True)
        wanted = [
            name for name, x in zip(self._inputs, values, strict=False) if getattr(x, "requires_grad", False)
        ]
        source = instance.gradient_source(wanted or instance.float_inputs, instance.float_outputs)
        gradient = Comprehension(source, None, None, self._device, **self._options)
        gradient._forward = self
        return gradient

    def autotune(self, *inputs: Any, cache: Path, budget: float = 60) -> list[Tuned]:
        """Tunes for these inputs, or shapes as tuples, for `budget` seconds. Later calls use the result.

        It is merged into the file `cache`, which `define(..., tuning=cache)` reads in another process.
        """
        values = self._in_order(inputs, {})
        session = self._definition.instance(values, tuples_are_shapes=True).session(values)
        results = session.tune(cache, self._definition.feeds(values), budget=budget)
        self._use_tuning(os.path.abspath(cache))
        return results

    def _use_tuning(self, path: str) -> None:
        self.wait()
        self._options["tuning"] = self._definition.options["tuning"] = path
        self._own_description = _definition.describe(self.source, self.name, self._device, self._options)
        shared = _definition.find(self._description())  # its sessions may have read the file before
        shared.direct_calls.clear()
        for instance in shared.instances():
            instance.sessions.clear()
            instance.gradients.clear()
        if self._forward:
            self._forward._use_tuning(path)

    def wait(self) -> None:
        """Waits for its runs on GPUs, backward too, and raises their failure."""
        self._definition.wait()
        _definition.find(self._description()).wait()
        if self.backward:
            self.backward.wait()

    def _in_order(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        if not named and len(inputs) == len(self._inputs):
            return list(inputs)
        rest = self._inputs[len(inputs) :]
        if len(inputs) > len(self._inputs) or set(named) != set(rest):
            given = ", ".join([f"{len(inputs)} by position", *named])
            raise TypeError(f"the comprehension takes {', '.join(self._inputs)}, but it was given {given}")
        return [*inputs, *[named[name] for name in rest]]


def define(
    source: str,
    name: str | None = None,
    backward: str | Comprehension | None = None,
    *,
    device: str | None = None,
    **options: Unpack[Options],
) -> Comprehension:
    """The definition `name` in `source`, or the only one. It runs where its tensors are, or on `device`.

    Its gradient is derived, unless `backward` is given: another definition, or its name in `source`. That
    takes any of this one's inputs and outputs by their names, and the gradient of an output Y as dY. It gives
    the gradient of an input X as dX.
    """
    return Comprehension(source, name, backward, device, **options)
