"""Fourier transforms, windows and determinants. The reference's transforms are NumPy's."""

import numpy as np
from onnx import TensorProto
from ops.harness import NAN, Row, f16, f32, fed, stored, uniform


def f64(*shape):
    return uniform(np.float64, *shape)


def quiet(*shape):
    """A signal whose spectrum is of size 1, as the absolute tolerance expects."""
    bound = shape[-2] ** -0.5
    return f32(*shape, low=-bound, high=bound)


def dft(x, length=None, axis=None, **attributes):
    return Row("DFT", 20, x, length, *([] if axis is None else [axis]), expect="reference", **attributes)


def steady_frame():
    """All bins but two nearly cancel, and their phases are lost if they round to 0."""
    signal, window = np.full((1, 20, 1), 0.0642, np.float32), np.float32(np.hanning(21)[:20])
    bins = np.fft.rfft(np.float64(signal.ravel()) * window)
    expected = np.float32(np.stack([bins.real, bins.imag], -1))[None, None]
    return Row("STFT", 17, signal, 5, stored(window), expect=[expected], atol=1e-13)


TRANSFORMS = [
    Row("DFT", 17, f32(2, 5, 3, 1)),
    Row("DFT", 17, f32(2, 3, 8, 2), fed(6), axis=-2, inverse=1),
    dft(f32(1, 2)),
    dft(f32(7, 2, 1), 9, 0, onesided=1),
    dft(f32(2, 6, 1), inverse=1),
    dft(f16(2, 12, 2)),
    *(dft(f32(2, 5, 2), length, inverse=1, onesided=1) for length in (None, 9, 6, 14)),
    # One factor, several, a prime, and a factor times a prime
    *(dft(quiet(3, length, 2)) for length in (400, 20480, 257, 2 * 331)),
    *(dft(quiet(2, 300, 1), length, onesided=1) for length in (1024, 315, 263)),
    *(dft(f32(2, 200, 2), length, inverse=1, onesided=1) for length in (None, 315, 401)),
    dft(f64(2, 1009, 3, 2), None, -3, inverse=1),
    dft(f32(0, 300, 1)),
    Row("STFT", 17, f32(2, 50, 1), fed(7), f32(16)),
    Row("STFT", 17, f32(2, 50, 2), 20, None, 9, onesided=0, expect="reference"),
    Row("STFT", 17, quiet(1, 2000, 1), 160, stored(f32(400)), 400, expect="reference"),
    Row("STFT", 17, f32(2, 40), 4, None, 8),
    steady_frame(),
]

WINDOWS = [
    Row("HannWindow", 17, 12),
    Row("HammingWindow", 17, fed(9, np.int32), periodic=0),
    Row("BlackmanWindow", 17, 400, output_datatype=TensorProto.DOUBLE),
    Row("HannWindow", 17, 0, expect=[f32(0)]),
    Row("MelWeightMatrix", 17, 80, 400, 16000, 0.0, 8000.0),
    Row(
        "MelWeightMatrix",
        17,
        10,
        255,
        22050,
        300.0,
        fed(7600, np.float32),
        output_datatype=TensorProto.DOUBLE,
    ),
]

SCALES = np.diag([1e200, 1e200, 1e-200, 3e-200])
DETERMINANTS = [
    Row("Det", 11, f32(2, 3, 5, 5)),
    Row("Det", 22, f64(40, 40), expect="reference"),
    Row("Det", 11, f16(3, 1, 1), expect=[f16(3, 1, 1)[:, 0, 0]]),
    Row("Det", 11, fed([[0, 2, 0], [0, 0, 3], [1e-20, 1, 1]], np.float32) * 1e7, expect="reference"),
    Row(
        "Det", 11, fed([[[0, 1], [0, 2]], [[0, NAN], [0, 2]]], np.float32), expect=[fed([0, NAN], np.float32)]
    ),
    Row("Det", 11, SCALES, expect=[fed(3, np.float64)]),
    Row("Det", 11, f32(2, 0, 0), expect=[fed([1, 1], np.float32)]),
]

ROWS = [*TRANSFORMS, *WINDOWS, *DETERMINANTS]
