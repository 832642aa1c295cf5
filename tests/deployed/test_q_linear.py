"""The 8-bit operators of com.microsoft. Integer results equal ONNX Runtime's."""

import numpy as np
import pytest
from deployed.microsoft_rows import errors_of, report_fixture, row, runs_of
from ops.harness import Stored, f32, fed, flags, i32, name_rows, stored, u8, uniform


def i8(*shape):
    return u8(*shape).view(np.int8)


def weights(dtype, *shape):
    """Of 7 bits, since ONNX Runtime's products saturate on a CPU that has only AVX2."""
    return Stored(uniform(dtype, *shape, low=-64 if dtype == np.int8 else 0, high=64))


def scales(*shape):
    return Stored(f32(*shape, low=0.004, high=0.012))


def unsigned(scale, zero):
    return scale, stored(zero, np.uint8)


def signed(scale, zero):
    return scale, stored(zero, np.int8)


def reduce_mean(axes, keepdims):
    """ONNX Runtime has no kernel for it."""
    mean = ((CODES - 120.0) * 0.031).mean(tuple(axes), keepdims=bool(keepdims))
    y = np.clip(np.round(mean / 0.0173) + 131, 0, 255).astype(np.uint8)
    return row("QLinearReduceMean", *U, *unsigned(0.0173, 131), axes=axes, keepdims=keepdims, expect=[y])


def lstm(dtype, directions, columns=(), *, batch=2, lengths=None, states=False, **attributes):
    shape = (directions, *columns)
    zeros = stored(np.full(shape, 0 if dtype == np.int8 else 30), dtype)
    given = [f32(directions, batch, 6, high=high) for high in (1, 2)] + [Stored(f32(directions, 18))]
    return row(
        "DynamicQuantizeLSTM",
        f32(10, batch, 5) * np.linspace(1, 2, 10, dtype=np.float32)[:, None, None],
        weights(dtype, directions, 5, 24),
        weights(dtype, directions, 6, 24),
        Stored(f32(directions, 48, low=-0.5, high=0.5)),
        lengths,
        *(given if states else [None] * 3),
        *[scales(*shape), zeros] * 2,
        outputs=3,
        hidden_size=6,
        **attributes,
    )


def embed(segments):
    def each(values):
        return [value if segments or i != 2 else None for i, value in enumerate(values)]

    return row(
        "QEmbedLayerNormalization",
        i32(2, 5, low=0, high=11),
        i32(2, 5, low=0, high=2) if segments else None,
        *each(Stored(table) for table in (u8(11, 20), u8(7, 20), u8(2, 20), u8(20), u8(20, high=200))),
        fed([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], np.int32) if segments else None,
        *each([0.01, 0.02, 0.03, 0.011, 0.005]),
        *each(stored(zero, np.uint8) for zero in (128, 100, 90, 3, 77)),
        outputs=2,
    )


CODES = u8(2, 4, 5, 6)
U, S = (CODES, *unsigned(0.031, 120)), (i8(2, 4, 5, 6), *signed(0.027, -7))
TO_U, TO_S = unsigned(0.0473, 131), signed(0.0391, 5)
MATRIX, INT_BIAS = (u8(7, 40), *unsigned(0.031, 120)), Stored(i32(24, low=-900, high=900))
FILTERS = (weights(np.int8, 24, 6, 3, 2), scales(24), stored([0] * 24, np.int8))
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}

ROWS = name_rows(
    [
        row("QLinearAdd", *U, u8(5, 1), *unsigned(0.0217, 3), *TO_U),
        row("QLinearAdd", *S, i8(6), *signed(0.0217, 0), *TO_S),
        row("QLinearAdd", u8(99), *unsigned(0.25, 1), u8(99, high=99), *unsigned(0.5, 2), *unsigned(1.0, 3)),
        row("QLinearMul", *U, u8(4, 1, 1), *unsigned(0.0117, 99), *TO_U),
        row("QLinearMul", *S, i8(2, 4, 5, 6), *signed(0.0117, 9), *TO_S),
        row("QLinearSigmoid", *U, *unsigned(1 / 256, 0)),
        row("QLinearSigmoid", S[0], 0.03, None, 0.01, None),
        row("QLinearLeakyRelu", *S, *TO_S, alpha=0.2),
        row("QLinearSoftmax", *U, *unsigned(1 / 256, 0), opset=13, axis=1),
        row("QLinearSoftmax", *S, *signed(1 / 255, -128), opset=11, axis=2),
        row("QLinearSoftmax", *U, *unsigned(0.0031, 0), opset=13),
        row("QLinearConcat", *TO_U, *U, u8(2, 4, 1, 6), *TO_U, axis=-2),
        row("QLinearWhere", flags(2, 4, 5, 6), *S, i8(6), *TO_S, *TO_S),
        row("QLinearAveragePool", *U, *TO_U, **WINDOW),
        row("QLinearAveragePool", *S, *TO_S, **WINDOW, channels_last=1, count_include_pad=1),
        row("QLinearAveragePool", *U, *TO_U, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
        row(
            "QLinearAveragePool",
            *U,
            *TO_U,
            kernel_shape=[2, 3],
            strides=[2, 2],
            ceil_mode=1,
            count_include_pad=1,
        ),
        row("QLinearAveragePool", u8(2, 3, 9), *U[1:], *TO_U, kernel_shape=[4], auto_pad="SAME_LOWER"),
        row("QLinearGlobalAveragePool", *U, *unsigned(0.0071, 100)),
        row("QLinearGlobalAveragePool", *S, *signed(0.0071, 3), channels_last=1),
        reduce_mean([1, -1], 0),
        reduce_mean([2], 1),
        row("QLinearConv", *U, *FILTERS, *TO_U, INT_BIAS, channels_last=1, **WINDOW),
        row("QLinearConv", *S, weights(np.int8, 4, 1, 3, 3), *signed(0.01, 0), *TO_S, group=4),
        row("QGemm", *MATRIX, weights(np.int8, 24, 40), scales(24), FILTERS[2], INT_BIAS, *TO_U, transB=1),
        row(
            "QGemm",
            i8(40, 7),
            *S[1:],
            weights(np.int8, 40, 24),
            *signed(0.01, 2),
            i32(7, 1),
            transA=1,
            alpha=0.7,
        ),
        row(
            "DynamicQuantizeMatMul",
            f32(2, 7, 40),
            weights(np.int8, 40, 24),
            scales(24),
            None,
            Stored(f32(24)),
        ),
        row("DynamicQuantizeMatMul", f32(40), weights(np.uint8, 40, 24), *unsigned(0.01, 30)),
        row(
            "MatMulIntegerToFloat",
            u8(7, 40),
            weights(np.uint8, 40, 24),
            0.02,
            scales(24),
            U[2],
            Stored(u8(24)),
            f32(24),
        ),
        row(
            "MatMulIntegerToFloat",
            i8(2, 7, 40),
            weights(np.int8, 2, 40, 24),
            scales(2, 7, 1),
            scales(2, 1, 24),
        ),
        row("QuantizeLinear", f32(3, 4), scales(3), stored([0, 100, -7], np.int16), axis=0),
        row("QuantizeLinear", f32(3, 4), *TO_U),
        row("DequantizeLinear", i8(3, 4), scales(4), stored([0, 1, 2, 3], np.int8), axis=1),
        row("DequantizeLinear", i32(3, 4), 0.3),
        embed(segments=True),
        embed(segments=False),
        lstm(np.int8, 2, direction="bidirectional"),
        lstm(np.uint8, 1, [24], states=True, direction="reverse", clip=1.5, input_forget=1),
        lstm(np.int8, 2, batch=3, lengths=fed([4, 8, 6], np.int32), direction="bidirectional"),
    ]
)
RUNS = runs_of(ROWS, ["QLinearAdd", "QLinearSoftmax", "QGemm", "DynamicQuantizeMatMul"])
report = report_fixture(ROWS, RUNS)


@pytest.mark.parametrize("name, device", RUNS)
def test_row(report, name, device):
    assert report(device)[name]["passed"], report(device)[name]


RIGHT = weights(np.int8, 40, 24)
REFUSALS = {
    row("QLinearSigmoid", f32(3), *U[1:], *TO_U): "input 0: expected int8 or uint8, got float32",
    row("QLinearSigmoid", *U, *TO_S): "expected a zero point of type uint8, got int8",
    row("QLinearSigmoid", CODES, scales(4), None, *TO_U): "'the scale': expected 1 value(s), got 4",
    row("QLinearSoftmax", *U, *TO_U): "attribute 'opset' is required",
    row("QLinearConcat", *TO_U, *U, CODES, axis=0): "a scale and a zero point after each part",
    row("QGemm", *MATRIX, RIGHT, scales(23), stored(0, np.int8)): "expected shape [24], got [23]",
    row("QGemm", *MATRIX, RIGHT, *signed(0.1, 0), None, 0.1): "both 'y_scale' and 'y_zero_point'",
    row("DynamicQuantizeMatMul", f32(7, 40), RIGHT, scales(23)): "[23]",
    row("DynamicQuantizeMatMul", f32(7, 40), RIGHT, 0.1, None, f32(23)): "'bias': expected 24 value(s)",
    lstm(np.int8, 1, [23]): "'W_scale': expected shape [1,24]",
    lstm(np.int8, 1, direction="bidirectional"): "'W': expected shape [2,5,24]",
}


def test_refusals(tmp_path):
    for case, error in errors_of(REFUSALS, tmp_path).items():
        assert REFUSALS[case] in error
