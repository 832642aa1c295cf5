"""ONNX Runtime's InferenceSession, on a Session."""

from __future__ import annotations

import copy
import os
import secrets
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import _core, _model, _ort_providers
from ._core import Error
from ._gpu_memory import GpuOutputs
from ._model import NodeArg, Path
from ._ort_binding import IOBinding
from ._ort_options import NO_CPU_FALLBACK, SessionOptions, session_keywords
from ._ort_providers import CPU, CUDA, Provider, ProviderOptions, Providers
from ._ort_value import OrtValue
from ._run_options import RunOptions
from ._session import Notice, Session

Names = Sequence[str] | None
_seed: int | None = None


def set_seed(seed: int) -> None:
    """Seeds the Random operators of later sessions, which otherwise differ from session to session."""
    global _seed
    _seed = seed


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """The whole model runs on the first of `providers` that works here, or without any on the best device."""

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        disabled_optimizers: object = None,  # they name ONNX Runtime's own passes, which do not run here
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be onnx_tc.SessionOptions, not {type(sess_options)}")
        self._source = _model.absolute(path_or_bytes)
        # Clients such as optimum read this attribute.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model = _model.load(path_or_bytes, None)
        self._options = copy.deepcopy(sess_options or SessionOptions())
        self._fixed_axes = [
            (port.name, axis, self._options._sizes[size])
            for port in self._model.inputs
            for axis, size in enumerate(port.shape or [])
            if isinstance(size, str) and size in self._options._sizes
        ]
        self.set_providers(providers, provider_options)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._stream is not None:
            raise TypeError("a session with a user_compute_stream cannot be pickled")
        return type(self), (self._source, self._options, self._requested)

    # ---- Providers ----

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        requested = _ort_providers.listed(providers, provider_options)
        session, provider = self._open_first(requested) if requested else self._open_best()
        if provider.name == CPU and self._options._entries.get(NO_CPU_FALLBACK) == "1":
            raise Error(f"the model would run on the CPU, which {NO_CPU_FALLBACK} forbids")
        self._stream = provider.stream()
        self._session, self._provider, self._requested = session, provider, requested

    def _open(self, keywords: Mapping[str, Any]) -> Session:
        """Once overrides leave no size of an input dynamic, kernels can have all of them as constants."""
        sizes = [size for port in self.get_inputs() for size in port.shape]
        options: dict[str, Any] = {
            **session_keywords(self._options),
            "fixed_sizes": bool(self._fixed_axes) and all(isinstance(size, int) for size in sizes),
            "seed": secrets.randbits(64) if _seed is None else _seed,
        }
        return Session(self._model, **options, **keywords)

    def _open_best(self) -> tuple[Session, Provider]:
        session = self._open({})
        return session, Provider(CPU if session.device == "cpu" else CUDA, {})

    def _open_first(self, requested: list[Provider]) -> tuple[Session, Provider]:
        skipped: list[str] = []
        for provider in requested:
            if provider.name not in (CPU, CUDA):
                skipped.append(f"onnx-tc has no {provider.name}")
                continue
            try:
                session = self._open(provider.keywords())
            except Error as error:
                if provider.name == CPU or _ort_providers.has_usable_gpu():
                    raise
                skipped.append(f"{CUDA} is not available: {error}")
                continue
            if skipped:
                warnings.warn(f"{'; '.join(skipped)}; the model runs on {provider.name}", Notice, 4)
            return session, provider
        raise Error(f"{'; '.join(skipped)}; add {CPU} to providers to allow the CPU")

    def get_providers(self) -> list[str]:
        """The first runs the model. As in ONNX Runtime, the CPU's always comes last."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        options = dict(self._provider.options)
        if self._provider.name == CPU:
            return {CPU: options}
        return {CUDA: options | {"device_id": self._session.device.removeprefix("cuda:")}, CPU: {}}

    def disable_fallback(self) -> None:
        """A run that fails is never repeated on another device."""

    # ---- The model ----

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._options)

    def get_inputs(self) -> list[NodeArg]:
        return [self._node_arg(port) for port in self._model.inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._node_arg(port) for port in self._model.inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [self._node_arg(port) for port in self._model.outputs]

    def _node_arg(self, port: _model.Port) -> NodeArg:
        declared, fixed = port.node_arg(), self._options._sizes
        shape = [fixed.get(size, size) if isinstance(size, str) else size for size in declared.shape]
        return replace(declared, shape=shape)

    def get_modelmeta(self) -> ModelMetadata:
        fields, pairs = _core.metadata(self._model.handle)
        return ModelMetadata(*fields, dict(pairs))

    # ---- Running ----

    def run(
        self, output_names: Names, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if self._fixed_axes:
            self._require_fixed_sizes(input_feed)
        return self._session.run(output_names, input_feed, run_options, stream=self._stream)

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which gives `callback` the outputs, `user_data`, and a failure's message."""

        def run(feeds: Mapping[str, Any]) -> None:
            try:
                outputs = self.run(output_names, feeds, run_options)
            except Exception as error:
                callback([], user_data, str(error))
            else:
                callback(outputs, user_data, "")

        threading.Thread(target=run, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """It returns when the outputs are written."""
        self._require_fixed_sizes(iobinding._inputs)
        given, gpu = iobinding._buffers(), iobinding._gpu_to_allocate_on()
        memory = None if gpu is None else GpuOutputs(gpu)
        results = self._session._run_any(iobinding._inputs, given, self._stream, None, run_options, memory)
        if self._stream is not None:
            self._session.wait()
        if self._session._notices:
            self._session._warn()
        iobinding._take_results(results)

    def _require_fixed_sizes(self, feeds: Mapping[str, Any]) -> None:
        for name, axis, size in self._fixed_axes:
            value: Any = feeds.get(name)
            shape = value.shape() if isinstance(value, OrtValue) else list(np.shape(value))
            if axis < len(shape) and shape[axis] != size:  # the session reports a missing input or axis
                raise Error(f"input '{name}': axis {axis} is {shape[axis]}, but the options fix it to {size}")
