"""ONNX Runtime's IOBinding: the memory that runs read and write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike, NDArray

from ._core import Error
from ._gpu_memory import synchronize
from ._ort_value import OrtValue, gpu_named, value_at

if TYPE_CHECKING:
    from ._ort_session import InferenceSession


class IOBinding:
    """Each run reads the bound memory anew. The caller keeps memory alive that it binds by address."""

    def __init__(self, session: InferenceSession) -> None:
        self._model = session._model
        self._inputs: dict[str, OrtValue] = {}
        # A buffer, or else where each run allocates the output: a GPU, or None for the host.
        self._outputs: dict[str, OrtValue | int | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._model.input_types:
            raise Error(f"the model has no input '{name}'; it has {', '.join(self._model.input_types)}")
        self._inputs[name] = _require_value(ortvalue)

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        gpu = gpu_named(device_type, device_id)
        self.bind_ortvalue_input(name, value_at(gpu, buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._model.output_position(name)  # which refuses an unknown one
        self._outputs[name] = self._results[name] = _require_value(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output on that device."""
        gpu = gpu_named(device_type, device_id)
        if buffer_ptr is None:
            self._model.output_position(name)
            self._outputs[name] = gpu
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError(f"output '{name}' is bound to a buffer, so it needs element_type and shape")
        else:
            self.bind_ortvalue_output(name, value_at(gpu, buffer_ptr, shape, element_type))

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        if missing := [name for name in self._outputs if name not in self._results]:
            raise Error(f"output '{missing[0]}' has no value until run_with_iobinding has succeeded")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        values = self.get_outputs()
        return [value.numpy().copy() if value._gpu() is None else value.numpy() for value in values]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Waits for whatever may still be writing the inputs on a GPU, on any stream."""
        for gpu in {value._gpu() for value in self._inputs.values()}:
            if gpu is not None:
                synchronize(gpu)

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for, since a run has already waited."""

    def _buffers(self) -> dict[str, OrtValue]:
        if not self._outputs:
            raise Error("no output is bound")
        return {name: place for name, place in self._outputs.items() if isinstance(place, OrtValue)}

    def _gpu_to_allocate_on(self) -> int | None:
        return next((place for place in self._outputs.values() if isinstance(place, int)), None)

    def _take_results(self, results: list[Any]) -> None:
        for name, place in self._outputs.items():
            if not isinstance(place, OrtValue):
                self._results[name] = OrtValue(results[self._model.output_position(name)])._on(place)


def _require_value(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise TypeError(f"expected onnx_tc.OrtValue, not {type(value)}")
    return value
