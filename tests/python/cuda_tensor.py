"""A DLPack producer for memory from CUDA's driver, and streams to go with it."""

import ctypes
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np

CUDA = 2
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class ManagedTensor(ctypes.Structure):
    _fields_ = [
        *[("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)],
        *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
        *[("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)],
        *[("context", c_void_p), ("deleter", c_void_p)],
    ]


class Gpu:
    def __init__(self, cleanup):
        self.driver, self.cleanup = ctypes.CDLL("libcuda.so.1"), cleanup
        self.dropped = []  # the addresses that a pool would hand out again
        context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        cleanup.callback(self.call, "cuDevicePrimaryCtxRelease_v2", 0)
        self.call("cuCtxPushCurrent_v2", context)
        cleanup.callback(self.call, "cuCtxPopCurrent_v2", byref(context))
        self.copies = c_void_p(self.stream())

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def stream(self):
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), 1)
        self.cleanup.callback(self.call, "cuStreamDestroy_v2", stream)
        return stream.value

    def use_of(self, stream):
        """From the simulator: how much work the stream was given, and how often the host waited for it."""

        class Use(ctypes.Structure):
            _fields_ = [("enqueued", ctypes.c_long), ("waits", ctypes.c_long)]

        use = ctypes.CFUNCTYPE(Use, c_void_p)(("otc_double_use_of", self.driver))(stream)
        return use.enqueued, use.waits


@contextmanager
def open_gpu():
    with ExitStack() as cleanup:
        yield Gpu(cleanup)


class CudaTensor:
    """A copy of an array, with its order of axes."""

    def __init__(self, gpu, array):
        self.gpu, self.host, self.pointer, self.streams = gpu, array.copy("K"), c_void_p(), []
        gpu.call("cuMemAlloc_v2", byref(self.pointer), c_size_t(array.nbytes))
        gpu.cleanup.callback(gpu.call, "cuMemFree_v2", self.pointer)
        self.write(array)
        sizes = c_int64 * array.ndim
        shape, strides = sizes(*array.shape), sizes(*np.array(self.host.strides) // array.itemsize)
        code = "iuf".index(array.dtype.kind)
        self.managed = ManagedTensor(
            self.pointer, CUDA, 0, array.ndim, code, 8 * array.itemsize, 1, shape, strides
        )

    def __del__(self):
        self.gpu.dropped.append(self.pointer.value)

    def _copy(self, function, to, source):
        self.gpu.call(function, to, source, c_size_t(self.host.nbytes), self.gpu.copies)
        self.gpu.call("cuStreamSynchronize", self.gpu.copies)

    def write(self, values):
        self.host[...] = values
        self._copy("cuMemcpyHtoDAsync_v2", self.pointer, c_void_p(self.host.ctypes.data))

    def numpy(self):
        self._copy("cuMemcpyDtoHAsync_v2", c_void_p(self.host.ctypes.data), self.pointer)
        return self.host

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, *, stream, max_version=None):
        self.streams.append(stream)
        return new_capsule(ctypes.addressof(self.managed), b"dltensor", None)
