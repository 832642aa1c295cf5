"""Turns the caller's values into DLPack capsules."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import ml_dtypes  # noqa: F401  (it teaches NumPy the names below)
import numpy as np

from . import _core

GPU_DEVICE_TYPES = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged
DEFAULT_STREAM = 0
DLPACK_DEFAULT_STREAM = 1  # the protocol forbids 0
VERSION = (1, 0)  # the first that can describe a read-only array

# DLPack's code and bits for the types that NumPy cannot export.
EXTRA_TYPES = {
    "bfloat16": (4, 16),
    "int4": (0, 4),
    "uint4": (1, 4),
    "int2": (0, 2),
    "uint2": (1, 2),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
    "float4_e2m1fn": (17, 4),
}


def is_torch(value: object) -> bool:
    """It does not import PyTorch, without which there can be no such tensor."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def gpu_of(values: Iterable[Any]) -> int | None:
    """The ordinal of the first value that is on a GPU."""
    for value in values:
        if is_torch(value):
            if value.is_cuda:
                return int(value.device.index)
        elif hasattr(value, "__dlpack_device__"):
            kind, ordinal = value.__dlpack_device__()
            if kind in GPU_DEVICE_TYPES:
                return int(ordinal)
    return None


def is_captured_by_torch(values: Iterable[Any]) -> bool:
    on_gpu = any(is_torch(value) and value.is_cuda for value in values)
    return on_gpu and bool(sys.modules["torch"].cuda.is_current_stream_capturing())


def as_array(value: object, dtype: str | None) -> np.ndarray[Any, Any]:
    """Python's numbers and lists take the declared type, unless that would drop a fraction."""
    natural = np.asarray(value)
    if isinstance(value, np.generic) or not isinstance(value, int | float | list | tuple) or not dtype:
        return natural
    kinds = "b" if dtype == "bool" else "biu" if "int" in dtype else "biuf"
    if natural.size and natural.dtype.kind not in kinds:
        return natural
    typed = np.asarray(value, dtype)
    if "int" in dtype and not np.array_equal(typed, natural):  # NumPy checks only Python's own integers
        raise OverflowError(f"a value is out of bounds for {dtype}")
    return typed


def _from_array(array: np.ndarray[Any, Any], for_writing: bool) -> object:
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask")
    extra = EXTRA_TYPES.get(array.dtype.type.__name__)
    if extra and array.dtype.isnative:
        return _core.retype(_from_array(array.view(f"u{array.itemsize}"), for_writing), *extra)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"NumPy's type {array.dtype} is not supported")
    if not for_writing and not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    return array.__dlpack__(max_version=VERSION)


def owned_bytes(owner: object, address: int, size: int) -> np.ndarray[Any, Any]:
    """That memory, as an array that keeps `owner` alive."""
    interface = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def export_array(array: np.ndarray[Any, Any], max_version: tuple[int, int] | None) -> object:
    """A capsule of the array's own memory, in the form that a consumer asks for."""
    return _from_array(array, True) if max_version and max_version >= VERSION else array.__dlpack__()


def _from_producer(value: Any, stream: int | None) -> object:
    ordering = {} if gpu_of([value]) is None else {"stream": stream or DLPACK_DEFAULT_STREAM}
    try:
        return value.__dlpack__(max_version=VERSION, **ordering)
    except TypeError:  # it is older than that keyword
        return value.__dlpack__(**ordering)


def _capsule(value: Any, dtype: str | None, stream: int | None, for_writing: bool) -> object:
    if isinstance(value, np.ndarray):
        return _from_array(value, for_writing)
    if is_torch(value):
        if for_writing and (value.requires_grad or value.is_neg()):
            raise TypeError("it requires a gradient or is a negated view, so it cannot be written")
        if for_writing and not value.is_inference():  # so that autograd knows, if it has saved this tensor
            sys.modules["torch"].autograd.graph.increment_version(value)
        return sys.modules["torch"].utils.dlpack.to_dlpack(value.detach().resolve_neg())
    if hasattr(value, "__dlpack__"):
        return _from_producer(value, stream)
    if for_writing:
        raise TypeError(f"a {type(value).__name__} is no tensor")
    return _from_array(as_array(value, dtype), False)


def capsule(
    name: str, value: object, dtype: str | None, stream: int | None, is_output: bool = False
) -> object:
    try:
        return _capsule(value, dtype, stream, is_output)
    except (TypeError, ValueError, BufferError, OverflowError, RuntimeError) as error:
        raise _core.Error(f"{'output' if is_output else 'input'} '{name}': {error}") from error
