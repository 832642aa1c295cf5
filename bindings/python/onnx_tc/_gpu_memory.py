"""Tensors at a given address, and memory on a GPU for programs that have no other library for it."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core, _tensors

DLPACK_CUDA = 2


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise _core.Error(f"cannot load NVIDIA's driver: {error}") from error


def _call(function: str, *arguments: object) -> None:
    if code := getattr(_driver(), function)(*arguments):
        name = c_char_p()
        _driver().cuGetErrorName(code, byref(name))
        raise _core.Error(f"{function} failed: {name.value.decode() if name.value else code}")


def _retain_context(ordinal: int) -> tuple[c_int, c_void_p]:
    """The primary one, which sessions use too."""
    device, context = c_int(), c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), ordinal)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return device, context


@contextmanager
def _on_gpu(ordinal: int) -> Iterator[None]:
    device, context = _retain_context(ordinal)
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(context))
        _call("cuDevicePrimaryCtxRelease_v2", device)


def synchronize(ordinal: int) -> None:
    with _on_gpu(ordinal):
        _call("cuCtxSynchronize")


def _free(ordinal: int, device: c_int, address: c_void_p) -> None:
    with _on_gpu(ordinal):
        _call("cuMemFree_v2", address)
    _call("cuDevicePrimaryCtxRelease_v2", device)


def array_at(
    address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object = None
) -> NDArray[Any]:
    """A contiguous array in memory that is not NumPy's. It keeps `owner` alive."""
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return np.empty(shape, dtype)
    interface = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype).reshape(shape)


@dataclass(eq=False)
class GpuTensor:
    """It is contiguous."""

    ordinal: int
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object = None

    @classmethod
    def empty(cls, ordinal: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> GpuTensor:
        address = c_void_p()
        with _on_gpu(ordinal):
            _call("cuMemAlloc_v2", byref(address), c_size_t(max(math.prod(shape) * dtype.itemsize, 1)))
            device, _ = _retain_context(ordinal)  # the memory would go with the context
        tensor = cls(ordinal, address.value or 0, shape, dtype)
        weakref.finalize(tensor, _free, ordinal, device, address)
        return tensor

    @classmethod
    def copy_of(cls, ordinal: int, array: NDArray[Any]) -> GpuTensor:
        tensor = cls.empty(ordinal, array.shape, array.dtype.newbyteorder("="))
        tensor.upload(array)
        return tensor

    def upload(self, array: NDArray[Any]) -> None:
        dense = np.asarray(array, self.dtype, order="C")
        self._copy("cuMemcpyHtoDAsync_v2", self.address, dense.ctypes.data, dense.nbytes)

    def download(self) -> NDArray[Any]:
        array = np.empty(self.shape, self.dtype)
        self._copy("cuMemcpyDtoHAsync_v2", array.ctypes.data, self.address, array.nbytes)
        return array

    def _copy(self, function: str, to: int, source: int, size: int) -> None:
        """On the default stream, as runs with such tensors are."""
        if not size:
            return
        with _on_gpu(self.ordinal):
            _call(function, c_void_p(to), c_void_p(source), c_size_t(size), None)
            _call("cuStreamSynchronize", None)

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuTensor.copy_of, (self.ordinal, self.download())

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.ordinal

    def __dlpack__(self, *, max_version: tuple[int, int] | None = None, **_: object) -> object:
        """NumPy writes the description, and never reads the memory."""
        view = array_at(self.address, self.shape, self.dtype, self)
        return _core.mark_on_gpu(_tensors.export_array(view, max_version), self.ordinal)


class GpuOutputs:
    """Makes a run's outputs as GpuTensors."""

    def __init__(self, ordinal: int) -> None:
        self.gpu: int | None = ordinal
        self._ordinal = ordinal

    def __call__(self, described: _core.Described) -> tuple[object, object]:
        dtype, shape = described
        tensor = GpuTensor.empty(self._ordinal, shape, np.dtype(dtype))
        return tensor, tensor.__dlpack__(max_version=_tensors.VERSION)

    def adopt(self, result: Any) -> Any:
        """An output that came by way of the host is moved later, if it is wanted on the GPU."""
        return result
