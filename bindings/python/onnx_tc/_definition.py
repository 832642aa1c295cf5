"""One comprehension and its sessions, found by a text that describes it whole.

PyTorch's graphs can hold only plain values, and so they hold that text.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from . import _core, _tensors
from ._model import Model
from ._session import Options, Session

SAMPLER = re.compile(r"\bstandard_gamma\s*[(#/]")
# A CUDA graph refers to their memory, and its owner has no way to keep them.
_captured_sessions: set[Session] = set()


def describe(source: str, name: str | None, device: str | None, options: Options) -> str:
    """One line. The backward comprehension's description, if there is one, follows on the next."""
    return json.dumps([source, name, device, options], sort_keys=True, default=os.fspath)


class Definition:
    def __init__(self, description: str) -> None:
        self.source: str
        self.name: str | None
        self.device: str | None
        self.options: Options
        own, _, self.backward = description.partition("\n")
        self.source, self.name, self.device, self.options = json.loads(own)
        self.may_sample = bool(SAMPLER.search(self.source))
        self.model = Model(_core.define(self.source, self.name))
        self.inputs = [port.name for port in self.model.inputs]
        self.outputs = [port.name for port in self.model.outputs]
        self.sessions: dict[str, Session] = {}
        if self.backward:
            self._check_backward(find(self.backward))

    def _check_backward(self, backward: Definition) -> None:
        for names, known, verb in [
            (backward.inputs, [*self.inputs, *self.outputs, *gradients_of(self.outputs)], "takes"),
            (backward.outputs, gradients_of(self.inputs), "gives"),
        ]:
            for name in names:
                if name not in known or known.count(name) > 1:
                    choice = f"just one of {', '.join(known)}"
                    raise _core.Error(f"the backward comprehension {verb} '{name}', which must be {choice}")
        if not set(backward.inputs) & set(gradients_of(self.outputs)):
            raise _core.Error(
                f"the backward comprehension must take one of {', '.join(gradients_of(self.outputs))}"
            )

    def device_for(self, values: Sequence[Any]) -> str:
        gpu = _tensors.gpu_of(values)
        return self.device or ("cpu" if gpu is None else f"cuda:{gpu}")

    def session(self, values: Sequence[Any]) -> Session:
        device = self.device_for(values)
        if device not in self.sessions:
            self.sessions.setdefault(device, Session(self.model, device, **self.options))
        if device != "cpu" and _tensors.is_captured_by_torch(values):
            _captured_sessions.add(self.sessions[device])
        return self.sessions[device]

    def feeds(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.inputs, values, strict=True))

    def run(self, values: Sequence[Any]) -> list[Any]:
        return self.session(values).run(None, self.feeds(values))

    def run_seeded(self, values: Sequence[Any], seed: int) -> list[Any]:
        """The library takes a seed only as a session opens."""
        options = self.options.copy()
        options["seed"] = options.get("seed", 0) ^ seed
        self.session(values)  # which keeps the device open
        session = Session(self.model, self.device_for(values), **options)
        results = session.run(None, self.feeds(values))
        session.wait()
        return results

    def planned_shapes(self, values: Sequence[Any]) -> list[tuple[int, ...]]:
        """A tuple among the values stands for a tensor of that shape."""
        session = Session(self.model, "ref")
        with session._bound(session._handle, self.feeds(values)):
            return [shape for _, shape in _core.plan(session._handle)]


def gradients_of(names: Sequence[str]) -> list[str]:
    return [f"d{name}" for name in names]


@lru_cache(maxsize=256)
def find(description: str) -> Definition:
    return Definition(description)
