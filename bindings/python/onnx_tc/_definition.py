"""One comprehension and its sessions, found by a text that describes it whole.

PyTorch's graphs can hold only plain values, and so they hold that text.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from . import _core, _tensors
from ._model import Model
from ._session import Options, Session

SAMPLER = re.compile(r"\bstandard_gamma\s*[(#/]")
DLPACK_CODES = {"int": 0, "uint": 1, "float": 2, "bool": 6}
# A CUDA graph refers to their memory, and its owner has no way to keep them.
_captured_sessions: set[Session] = set()


def describe(source: str, name: str | None, device: str | None, options: Options) -> str:
    """One line. The backward comprehension's description, if there is one, follows on the next."""
    return json.dumps([source, name, device, options], sort_keys=True, default=os.fspath)


class Backward(NamedTuple):
    """A backward comprehension, in terms of the forward one's tensors."""

    description: str
    takes: list[tuple[str, bool]]  # a name, and whether the gradient of that tensor is meant
    gives: list[str]  # the inputs whose gradients it gives


class Definition:
    def __init__(self, description: str) -> None:
        self.source: str
        self.name: str | None
        self.device: str | None
        self.options: Options
        own, _, backward = description.partition("\n")
        self.source, self.name, self.device, self.options = json.loads(own)
        self.may_sample = bool(SAMPLER.search(self.source))
        self._by_forms: dict[tuple[Any, ...], Instance] = {}
        self._by_ports: dict[str, Instance] = {}
        self.direct_calls: dict[tuple[Any, ...], Any] = {}  # see _torch_direct
        self.default = self._instance_for([])
        self.inputs = [port.name for port in self.default.model.inputs]
        self.outputs = [port.name for port in self.default.model.outputs]
        self.backward = self._written_backward(backward) if backward else None

    def _written_backward(self, description: str) -> Backward:
        backward, gradients = find(description), gradients_of(self.outputs)
        for names, known, verb in [
            (backward.inputs, [*self.inputs, *self.outputs, *gradients], "takes"),
            (backward.outputs, gradients_of(self.inputs), "gives"),
        ]:
            for name in names:
                if name not in known or known.count(name) > 1:
                    choice = f"just one of {', '.join(known)}"
                    raise _core.Error(f"the backward comprehension {verb} '{name}', which must be {choice}")
        if not set(backward.inputs) & set(gradients):
            raise _core.Error(f"the backward comprehension must take one of {', '.join(gradients)}")
        takes = [(name[1:], True) if name in gradients else (name, False) for name in backward.inputs]
        return Backward(description, takes, [name[1:] for name in backward.outputs])

    def _instance_for(self, arguments: list[_core.Argument]) -> Instance:
        model = Model(_core.define(self.source, self.name, arguments))
        return self._by_ports.setdefault(repr(model.inputs), Instance(self, arguments, model))

    def instance(self, values: Sequence[Any], tuples_are_shapes: bool = False) -> Instance:
        forms = tuple([_form_of(value, tuples_are_shapes) for value in values])
        if forms not in self._by_forms:
            arguments = [(*_dlpack_type(dtype), rank) for dtype, rank in forms]
            self._by_forms[forms] = self._instance_for(arguments)
        return self._by_forms[forms]

    def instances(self) -> list[Instance]:
        return list(self._by_ports.values())

    def wait(self) -> None:
        for instance in self.instances():
            for session in list(instance.sessions.values()):
                session.wait()
            for gradient in list(instance.gradients.values()):
                find(gradient.description).wait()

    def feeds(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.inputs, values, strict=True))


class Instance:
    """A definition for inputs of certain types and ranks, which decide what `real` and `...` mean."""

    def __init__(self, definition: Definition, arguments: list[_core.Argument], model: Model) -> None:
        self.definition, self.arguments, self.model = definition, arguments, model
        self.sessions: dict[str, Session] = {}
        self.gradients: dict[tuple[str, ...], Backward] = {}
        self.float_inputs = [port.name for port in model.inputs if "float" in str(port.dtype)]
        self.float_outputs = [port.name for port in model.outputs if "float" in str(port.dtype)]

    def gradient_source(self, inputs: Sequence[str], outputs: Sequence[str]) -> str:
        definition = self.definition
        return _core.gradient(definition.source, definition.name, self.arguments, (*inputs, *outputs))

    def gradient(self, inputs: Sequence[str], outputs: Sequence[str]) -> Backward:
        """The derived gradients of those inputs, from those of those outputs. Both are in order."""
        key = (*inputs, *outputs)
        if key not in self.gradients:
            source = self.gradient_source(inputs, outputs)
            description = describe(source, None, self.definition.device, self.definition.options)
            # The gradients come last. Their names may be numbered, as in the gradient of a gradient.
            takes = [(name, False) for name in find(description).inputs[: -len(outputs)]]
            takes += [(name, True) for name in outputs]
            self.gradients[key] = Backward(description, takes, list(inputs))
        return self.gradients[key]

    def device_for(self, values: Sequence[Any]) -> str:
        gpu = _tensors.gpu_of(values)
        return self.definition.device or ("cpu" if gpu is None else f"cuda:{gpu}")

    def session(self, values: Sequence[Any]) -> Session:
        device = self.device_for(values)
        if device not in self.sessions:
            self.sessions.setdefault(device, Session(self.model, device, **self.definition.options))
        if device != "cpu" and _tensors.is_captured_by_torch(values):
            _captured_sessions.add(self.sessions[device])
        return self.sessions[device]

    def run(self, values: Sequence[Any]) -> list[Any]:
        return self.session(values).run(None, self.definition.feeds(values))

    def run_seeded(self, values: Sequence[Any], seed: int) -> list[Any]:
        """The library takes a seed only as a session opens."""
        options = self.definition.options.copy()
        options["seed"] = options.get("seed", 0) ^ seed
        self.session(values)  # which keeps the device open
        session = Session(self.model, self.device_for(values), **options)
        results = session.run(None, self.definition.feeds(values))
        session.wait()
        return results

    def planned_shapes(self, values: Sequence[Any]) -> list[tuple[int, ...]]:
        """A tuple among the values stands for a tensor of that shape."""
        session = Session(self.model, "ref")
        with session._bound(session._handle, self.definition.feeds(values)):
            return [shape for _, shape in _core.plan(session._handle)]


def _form_of(value: Any, tuples_are_shapes: bool) -> tuple[Any, int]:
    """Its type and rank, as far as it has them. Python's numbers and lists take the declared type."""
    if hasattr(value, "shape"):
        return getattr(value, "dtype", None), len(value.shape)
    if tuples_are_shapes and isinstance(value, tuple):
        return None, len(value)
    if not isinstance(value, list | tuple):
        return None, -1
    return None, 1 + max(_form_of(value[0], False)[1], 0) if value else 1


def _dlpack_type(dtype: Any) -> tuple[int, int]:
    """Of a type of NumPy, or of a library that names its types alike."""
    name = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    if name in _tensors.EXTRA_TYPES:
        return _tensors.EXTRA_TYPES[name]
    kind = name.rstrip("0123456789")
    return (DLPACK_CODES[kind], int(name[len(kind) :] or 8)) if kind in DLPACK_CODES else (0, 0)


def gradients_of(names: Sequence[str]) -> list[str]:
    return [f"d{name}" for name in names]


@lru_cache(maxsize=256)
def find(description: str) -> Definition:
    return Definition(description)
