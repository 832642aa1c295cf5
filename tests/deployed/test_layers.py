"""The norms, activations and fused products of com.microsoft."""

import math

import numpy as np
import pytest
from deployed.microsoft_rows import errors_of, report_fixture, row, runs_of
from ops.harness import Row, Stored, f16, f32, fed, i32, name_rows, u8, uniform


def vector(size, seed=0, dtype=np.float32):
    return Stored(uniform(dtype, size, high=2 + seed / 8))


def ids(count, *shape):
    return i32(*shape, low=0, high=count)


# ---- What ONNX Runtime has no CPU kernel for ----


def gelu(x):
    return (x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2).astype(x.dtype)


def group_norm(x, groups, skip=None, bias=None, channels_last=1, activation=0, epsilon=1e-5):
    """The row and its results. `x` and a `skip` of rank 4 are given with their channels last."""
    gamma, beta = vector(x.shape[3]), vector(x.shape[3], 1)
    total = x.astype(np.float64)
    if skip is not None:
        total = total + (skip[:, None, None] if skip.ndim == 2 else skip) + (bias.array if bias else 0)
    split = total.reshape(*x.shape[:3], groups, -1)
    y = (split - split.mean((1, 2, 4), keepdims=True)) / np.sqrt(
        split.var((1, 2, 4), keepdims=True) + epsilon
    )
    y = y.reshape(x.shape) * gamma.array + beta.array
    if activation:
        y = y / (1 + np.exp(-y))

    def laid_out(array):
        return array if channels_last or array.ndim < 4 else array.transpose(0, 3, 1, 2).copy()

    results = [laid_out(result.astype(x.dtype)) for result in ([y] if skip is None else [y, total])]
    op, more = ("GroupNorm", []) if skip is None else ("SkipGroupNorm", [laid_out(skip), bias])
    attributes = {
        "groups": groups,
        "activation": activation,
        "channels_last": channels_last,
        "epsilon": epsilon,
    }
    return row(op, laid_out(x), gamma, beta, *more, outputs=len(results), expect=results, **attributes)


def bias_split_gelu(x, bias):
    value, gate = np.split(x + bias.array, 2, -1)
    return row("BiasSplitGelu", x, bias, expect=[value * gelu(gate)])


def bias_softmax(x, bias, axis, inner):
    e = np.exp(x + bias)
    y = e / e.sum(tuple(range(axis, x.ndim)), keepdims=True)
    return row("BiasSoftmax", x, bias, axis=axis, is_inner_broadcast=inner, expect=[y])


def nhwc_conv(x, w, bias, **attributes):
    first = [array.transpose(0, 3, 1, 2).copy() for array in (x, w)]
    (y,) = Row("Conv", 21, *first, bias, **attributes).expected()
    return row("NhwcConv", x, Stored(w), bias, expect=[y.transpose(0, 2, 3, 1)], **attributes)


def relative_position_bias(length, both_ways):
    """T5 begins the buckets that hold several distances at these, with 32 buckets and a reach of 128."""
    starts = (
        [12, 16, 23, 32, 46, 64, 91]
        if both_ways
        else [19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]
    )
    starts = [*range(1, len(starts) + 2), *starts]
    table, back = f32(3, 32), np.arange(length)[:, None] - np.arange(length)
    buckets = np.digitize(abs(back), starts) + 16 * (back < 0) if both_ways else np.digitize(back, starts)
    operands = (Stored(table.reshape(32, 3)), fed(length), fed(length))
    return row(
        "RelativePositionBias",
        *operands,
        max_distance=128,
        is_bidirectional=both_ways,
        expect=[table[None, :, buckets]],
    )


# ---- Rows ----

X, SKIP, GAMMA, BETA, BIAS = f32(2, 3, 20), f32(2, 3, 20, low=-1), vector(20), vector(20, 1), vector(20, 2)
WORDS, POSITIONS, SEGMENTS = (Stored(f32(count, 20)) for count in (11, 7, 2))
MASK = fed([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], np.int32)
PLAIN = (ids(11, 2, 5), None, WORDS, POSITIONS, None, GAMMA, BETA)
SEGMENTED = (ids(11, 2, 5), ids(2, 2, 5), WORDS, POSITIONS, SEGMENTS, GAMMA, BETA)
MATRICES = (f32(3, 5), Stored(f32(5, 20)), BIAS)
IMAGE, FILTERS = f32(1, 4, 6, 5), Stored(f32(6, 4, 3, 3, low=-0.5, high=0.5))
GEMM_ACTIVATIONS = {
    "Elu": {"alpha": 0.7},
    "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
    "LeakyRelu": {"alpha": 0.2},
    "ParametricSoftplus": {"alpha": 0.5, "beta": 1.5},
    "Relu": {},
    "ScaledTanh": {"alpha": 2.0, "beta": 0.3},
    "Selu": {"alpha": 1.5, "gamma": 1.2},
    "Sigmoid": {},
    "Softplus": {},
    "Softsign": {},
    "Tanh": {},
    "ThresholdedRelu": {"alpha": 0.5},
}
CONV_ACTIVATIONS = {"Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4], "LeakyRelu": [0.2]}

ROWS = name_rows(
    [
        row("SkipLayerNormalization", X, SKIP, GAMMA, BETA, BIAS, outputs=4),
        row("SkipLayerNormalization", X, f32(3, 20), GAMMA, epsilon=0.1),
        row("SkipLayerNormalization", X, f32(1, 3, 20), GAMMA, None, BIAS),
        row("SkipLayerNormalization", f16(2, 3, 20), f16(3, 20), vector(20, dtype=np.float16)),
        row("SkipSimplifiedLayerNormalization", X, SKIP, GAMMA, BIAS, outputs=4),
        row("SkipSimplifiedLayerNormalization", f32(3, 20), f32(3, 20, low=-1), GAMMA, epsilon=0.1),
        row("EmbedLayerNormalization", *SEGMENTED, MASK, outputs=3, mask_index_type=1),
        row("EmbedLayerNormalization", *PLAIN, outputs=2, epsilon=0.1),
        row("EmbedLayerNormalization", *PLAIN, None, ids(7, 2, 5), outputs=2),
        row("EmbedLayerNormalization", *PLAIN, MASK, ids(7, 1, 5), outputs=2),
        group_norm(f32(2, 3, 4, 6), 3, activation=1),
        group_norm(f16(2, 3, 4, 6), 2, channels_last=0, epsilon=0.125),
        group_norm(f32(2, 3, 4, 6), 3, f32(2, 3, 4, 6, low=-1), vector(6, 2), activation=1),
        group_norm(f32(2, 3, 4, 6), 6, f32(2, 1, 1, 6)),
        group_norm(f32(2, 3, 4, 6), 1, f32(2, 6), vector(6, 2), channels_last=0),
        row("BiasGelu", X, BIAS),
        row("Gelu", X),
        row("FastGelu", X),
        row("FastGelu", X, BIAS),
        row("QuickGelu", X),
        row("QuickGelu", X, alpha=1.0),
        bias_split_gelu(X, BIAS),
        row("BiasAdd", X, BIAS, SKIP, expect=[X + BIAS.array + SKIP]),
        bias_softmax(f32(2, 3, 4, 5), f32(2, 1, 4, 5), 2, inner=1),
        bias_softmax(f32(2, 3, 4, 5), f32(3, 4, 5), 3, inner=0),
        relative_position_bias(140, both_ways=1),
        relative_position_bias(131, both_ways=0),
        row("FusedMatMul", f32(2, 5, 3), f32(2, 4, 5), transA=1, transB=1, alpha=0.5),
        row("FusedMatMul", f32(3, 2, 6, 5), f32(4, 2, 6, 5), transBatchA=1, transBatchB=1, transB=1),
        row("FusedMatMul", f32(5, 2, 3), f32(2, 5, 4), transBatchA=1, transA=1),
        row("FusedMatMul", f32(5), f32(4, 5), transA=1, transB=1),
        row("TransposeMatMul", f32(2, 3, 5), f32(4, 5), transB=1, alpha=-2.0),
        row(
            "GemmFastGelu",
            *MATRICES,
            expect=row("FastGelu", MATRICES[0] @ MATRICES[1].array, BIAS).expected(),
        ),
        row(
            "FusedGemm",
            f32(5, 3),
            f32(20, 5),
            BIAS,
            transA=1,
            transB=1,
            alpha=0.5,
            beta=2.0,
            activation="Relu",
        ),
        *(
            row("FusedGemm", *MATRICES, activation=name, **{f"activation_{k}": v for k, v in given.items()})
            for name, given in GEMM_ACTIVATIONS.items()
        ),
        row("FusedConv", IMAGE, FILTERS, vector(6), f32(1, 6, 6, 5), pads=[1] * 4, activation="Relu"),
        row("FusedConv", IMAGE, Stored(f32(6, 2, 2, 2)), group=2, strides=[2, 1], dilations=[1, 2]),
        row("FusedConv", IMAGE, FILTERS, auto_pad="SAME_UPPER", activation="Sigmoid"),
        *(
            row("FusedConv", IMAGE, FILTERS, activation=name, activation_params=given)
            for name, given in CONV_ACTIVATIONS.items()
        ),
        nhwc_conv(f32(2, 6, 5, 4), f32(6, 3, 2, 2), vector(6), group=2, pads=[1, 0, 0, 1], strides=[2, 1]),
        row(
            "NhwcMaxPool", u8(2, 6, 7, 3), kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1
        ),
        row("NhwcMaxPool", u8(1, 9, 3).view(np.int8), kernel_shape=[2], dilations=[2]),
    ]
)
RUNS = runs_of(ROWS, ["SkipLayerNormalization", "EmbedLayerNormalization", "SkipGroupNorm", "FusedMatMul"])
report = report_fixture(ROWS, RUNS)


@pytest.mark.parametrize("name, device", RUNS)
def test_row(report, name, device):
    assert report(device)[name]["passed"], report(device)[name]


REFUSALS = {
    row("MurmurHash3", i32(3)): "this operator of domain 'com.microsoft' is not supported",
    row("Gelu", X, approximate="tanh"): "attribute 'approximate' is not supported",
    row("SkipLayerNormalization", X, SKIP, vector(19)): "'gamma': expected shape [20]",
    row("SkipLayerNormalization", X, f32(2, 3, 1), GAMMA): "the last axis of skip",
    row("EmbedLayerNormalization", fed([[1, 11]], np.int32), *PLAIN[1:]): "out of range",
    row("EmbedLayerNormalization", fed([[1, -1]], np.int32), *PLAIN[1:]): "out of range",
    row("EmbedLayerNormalization", ids(11, 1, 8), *PLAIN[1:]): "'the sequence length': expected at most 7",
    row("EmbedLayerNormalization", *SEGMENTED[:2], *PLAIN[2:]): "both 'segment_ids' and 'segment_embedding'",
    row("GroupNorm", f32(1, 2, 2, 20), GAMMA, BETA, groups=3, activation=0): "expected a multiple of 3",
    row("GroupNorm", f32(1, 2, 2, 20), GAMMA, BETA, groups=2, activation=2): "'activation': expected 0 or 1",
    row("BiasGelu", X, vector(3)): "'bias': expected shape [20]",
    row("BiasSplitGelu", f32(1, 2, 3), vector(3)): "expected a multiple of 2",
    row("FusedMatMul", *MATRICES[:2], transBatchA=1): "'A': expected rank 3",
    row("FusedGemm", *MATRICES, activation="Mish"): "'Mish' is not supported",
    row(
        "FusedConv", IMAGE, FILTERS, activation="Clip", activation_params=[0.0]
    ): "expected 2 value(s), got 1",
    row("FusedConv", IMAGE, FILTERS, None, IMAGE): "'Z': expected shape [1,6,4,3]",
}


def test_refusals(tmp_path):
    for case, error in errors_of(REFUSALS, tmp_path).items():
        assert REFUSALS[case] in error
