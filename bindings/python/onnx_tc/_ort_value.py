"""ONNX Runtime's OrtValue: a contiguous tensor on the host or on a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core, _tensors
from ._core import Error
from ._gpu_memory import GpuTensor, array_at
from ._model import ONNX_TYPE_NAMES

# By their numbers in ONNX's TensorProto. Types of under 8 bits are missing, since ONNX Runtime packs them.
ELEMENT_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    24: "float8_e8m0fnu",
}
TYPE_NUMBERS = {name: number for number, name in ELEMENT_TYPES.items()}


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From NumPy's type or ONNX's number."""
    name = ELEMENT_TYPES.get(element_type) if isinstance(element_type, int) else np.dtype(element_type).name
    if name not in TYPE_NUMBERS:
        raise Error(f"an OrtValue cannot have the element type {element_type}")
    return np.dtype(name)


def gpu_named(device_type: str, device_id: int) -> int | None:
    if device_type not in ("cpu", "cuda"):
        raise Error(f"the device type must be 'cpu' or 'cuda', not '{device_type}'")
    return device_id if device_type == "cuda" else None


def _sizes_of(shape: Sequence[int]) -> tuple[int, ...]:
    if min(shape, default=0) < 0:
        raise Error(f"the shape {list(shape)} has a negative size")
    return tuple(map(int, shape))


def value_at(
    gpu: int | None, address: int, shape: Sequence[int], element_type: DTypeLike | int, owner: object = None
) -> OrtValue:
    sizes, dtype = _sizes_of(shape), dtype_of(element_type)
    if not address and all(sizes):
        raise Error(f"a tensor of shape {list(sizes)} cannot be at address 0")
    if gpu is None:
        return OrtValue(array_at(address, sizes, dtype, owner))
    return OrtValue(GpuTensor(gpu, address, sizes, dtype, owner))


class OrtValue:
    def __init__(self, tensor: NDArray[Any] | GpuTensor) -> None:
        self._tensor = tensor

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """On the CPU it shares a contiguous array's memory."""
        array = np.asarray(numpy_obj, dtype_of(numpy_obj.dtype), order="C")
        return cls(array)._on(gpu_named(device_type, device_id))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> OrtValue:
        """Reads the array's bits as another type of the same width, such as uint16 as bfloat16."""
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise Error(f"{data.dtype} cannot be read as {dtype}, which has another width")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        gpu, sizes, dtype = gpu_named(device_type, device_id), _sizes_of(shape), dtype_of(element_type)
        return cls(np.zeros(sizes, dtype) if gpu is None else GpuTensor.empty(gpu, sizes, dtype))

    @classmethod
    def from_dlpack(cls, data: object) -> OrtValue:
        """Shares the memory of a contiguous tensor, or of a DLPack capsule."""
        capsule = _tensors.capsule("data", data, None, None) if hasattr(data, "__dlpack__") else data
        (dtype, shape), address, gpu = _core.locate(capsule)
        return value_at(gpu, address, shape, dtype, (capsule, data))

    def _gpu(self) -> int | None:
        return self._tensor.ordinal if isinstance(self._tensor, GpuTensor) else None

    def _on(self, gpu: int | None) -> OrtValue:
        if gpu == self._gpu():
            return self
        return OrtValue(self.numpy() if gpu is None else GpuTensor.copy_of(gpu, self.numpy()))

    def numpy(self) -> NDArray[Any]:
        """The value's own memory on the CPU, and a copy from a GPU."""
        return self._tensor.download() if isinstance(self._tensor, GpuTensor) else self._tensor

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        array, own = data.numpy() if isinstance(data, OrtValue) else data, self._tensor
        if array.dtype != own.dtype or array.size != math.prod(own.shape):
            raise Error(f"{array.dtype}{list(array.shape)} cannot update {own.dtype}{list(own.shape)}")
        if isinstance(own, GpuTensor):
            own.upload(array)
        else:
            own[...] = array.reshape(own.shape)

    def data_ptr(self) -> int:
        return self._tensor.address if isinstance(self._tensor, GpuTensor) else self._tensor.ctypes.data

    def device_name(self) -> str:
        return "cpu" if self._gpu() is None else "cuda"

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        name = self._tensor.dtype.name
        return f"tensor({ONNX_TYPE_NAMES.get(name, name)})"

    def element_type(self) -> int:
        return TYPE_NUMBERS[dtype_of(self._tensor.dtype).name]

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self._tensor.shape) * self._tensor.dtype.itemsize

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, *, max_version: tuple[int, int] | None = None, **_: object) -> object:
        if isinstance(self._tensor, GpuTensor):
            return self._tensor.__dlpack__(max_version=max_version)
        return _tensors.export_array(self._tensor, max_version)
