"""Sweep cases for quantised operators. An integer result may differ by 1, from rounding near a tie."""

from functools import partial
from typing import Any

import numpy as np
from sweep_case import Array, Graph, between, case, ids, mask, op, u8, w, w8, x

SHAPES = (128, 768), (64, 56, 56)
PRODUCTS = (128, 768, 768), (1, 2048, 2048)
CONVS = (28, 64, 28), (14, 128, 14)
# Scales and zero points.
ZERO, SIGNED_ZERO = np.uint8(128), np.int8(0)
IN, WEIGHT, OUT, UNIT = (0.02, ZERO), (0.001, SIGNED_ZERO), (0.05, ZERO), (1 / 256, np.uint8(0))
DYNAMIC_TOLERANCE = 1e-2  # for float results of operators that quantise their inputs


def scales(*shape: int) -> Array:
    return between(0.001, 0.002, *shape).values


def conv(shape: list[int], weights: Array, **more: Any) -> Graph:
    return op(u8(*shape), *IN, weights, *WEIGHT, *OUT, pads=[weights.shape[2] // 2] * 4, **more)


def n_bits(m: int, k: int, n: int, bits: int = 4, **more: Any) -> Graph:
    weights = u8(n, k // 32, 4 * bits).values
    return op(x(m, k), weights, scales(n, k // 32), K=k, N=n, bits=bits, block_size=32, **more)


def bnb4(m: int, k: int, n: int) -> Graph:
    return op(x(m, k), u8(n * k // 2).values, scales(n * k // 64), K=k, N=n, block_size=64, quant_type=1)


def lstm(t: int, n: int, c: int) -> Graph:
    quantisation = [scales(1), np.zeros(1, np.int8)] * 2
    weights = w8(1, c, 4 * c), w8(1, c, 4 * c), w(1, 8 * c)
    return op(x(t, n, c), *weights, None, None, None, None, *quantisation, hidden_size=c)


def attention(n: int, t: int, c: int) -> Graph:
    return op(u8(n, t, c), w8(c, 3 * c), w(3 * c), 0.02, 0.001, None, ZERO, SIGNED_ZERO, num_heads=12)


def embed(n: int, c: int) -> Graph:
    tokens = ids(8000, n, 128, dtype="int32"), ids(2, n, 128, dtype="int32")
    tables = (u8(*rows, c).values for rows in ([8000], [512], [2], [], []))
    return op(*tokens, *tables, None, *[0.02] * 5, *[ZERO] * 5, outputs=2)


# fmt: off
ROWS = [
    case("QuantizeLinear ms.QuantizeLinear", lambda *s: op(x(*s), *IN), *SHAPES, tolerance=1),
    case("DequantizeLinear ms.DequantizeLinear", lambda *s: op(u8(*s), *IN), *SHAPES),
    case("DequantizeLinear/blocks", lambda n: op(u8(n, 768), scales(n, 24), axis=1, block_size=32), 256),
    case("DynamicQuantizeLinear", lambda *s: op(x(*s), outputs=3), *SHAPES, tolerance=1),
    case("MatMulInteger", lambda m, k, n: op(u8(m, k), w8(k, n), ZERO, SIGNED_ZERO), *PRODUCTS),
    case("QLinearMatMul", lambda m, k, n: op(u8(m, k), *IN, w8(k, n), *WEIGHT, *OUT), *PRODUCTS, tolerance=1),
    case("QLinearMatMul/batched", lambda b: op(u8(b, 128, 64), *IN, u8(b, 64, 128), *IN, 0.5, ZERO), 12,
         tolerance=1),
    case("ms.QGemm", lambda m, k, n: op(u8(m, k), *IN, w8(n, k), *WEIGHT, None, *OUT, transB=1), *PRODUCTS,
         tolerance=1),
    case("ms.MatMulIntegerToFloat", lambda m, k, n: op(u8(m, k), w8(k, n), 0.02, scales(n), ZERO), *PRODUCTS),
    case("ms.DynamicQuantizeMatMul", lambda m, k, n: op(x(m, k), w8(k, n), scales(n)), *PRODUCTS,
         tolerance=DYNAMIC_TOLERANCE),
    case("ms.MatMulNBits", n_bits, *PRODUCTS),
    case("ms.MatMulNBits/8-bits", partial(n_bits, bits=8), *PRODUCTS),
    case("ms.MatMulNBits/int8-compute", partial(n_bits, accuracy_level=4), *PRODUCTS,
         tolerance=2 * DYNAMIC_TOLERANCE),
    case("ms.MatMulBnb4", bnb4, *PRODUCTS),
    case("ms.GatherBlockQuantized",
         lambda n, c: op(u8(8000, c // 2).values, ids(8000, n), scales(8000, c // 32),
         bits=4, block_size=32), (128, 768), (1, 2048)),
    case("ConvInteger", lambda h, c, v: op(u8(1, c, h, v), u8(c, c, 3, 3).values, ZERO, ZERO, pads=[1] * 4),
         *CONVS),
    case("QLinearConv", lambda h, c, v: conv([1, c, h, v], w8(c, c, 3, 3)), *CONVS, tolerance=1),
    case("QLinearConv/1x1", lambda h: conv([1, 64, h, 56], w8(256, 64, 1, 1)), 28, tolerance=1),
    case("QLinearConv/depthwise", lambda h: conv([1, 144, h, 56], w8(144, 1, 3, 3), group=144),
         56, tolerance=1),
    case("ms.QLinearConv", lambda h, c, v: conv([1, h, v, c], w8(c, c, 3, 3), channels_last=1), *CONVS,
         tolerance=1),
    case("ms.QLinearAdd ms.QLinearMul", lambda *s: op(u8(*s), *IN, u8(*s), *IN, *OUT), *SHAPES, tolerance=1),
    case("ms.QLinearLeakyRelu ms.QLinearSigmoid", lambda *s: op(u8(*s), *IN, *OUT), *SHAPES, tolerance=1),
    case("ms.QLinearSoftmax", lambda *s: op(u8(*s), *IN, *UNIT, axis=-1, opset=13), (1536, 128), (8, 1000),
         tolerance=1),
    case("ms.QLinearWhere", lambda *s: op(mask(*s), u8(*s), *IN, u8(*s), *IN, *OUT), *SHAPES, tolerance=1),
    case("ms.QLinearConcat", lambda *s: op(*OUT, u8(*s), *IN, u8(*s), *OUT, axis=1), *SHAPES, tolerance=1),
    case("ms.QLinearAveragePool", lambda h, c, v: op(u8(1, c, h, v), *IN, *IN, kernel_shape=[2, 2],
         strides=[2, 2]), (56, 128, 56), (14, 512, 14), tolerance=1),
    case("ms.QLinearGlobalAveragePool", lambda n, c, v: op(u8(n, c, v, v), *IN, *IN),
         (1, 96, 56), (1, 2048, 7),
         tolerance=1),
    case("ms.NhwcMaxPool",
         lambda h, c, v: op(u8(1, h, v, c), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
         (112, 64, 112), (28, 256, 28)),
    case("ms.DynamicQuantizeLSTM", lstm, (100, 1, 256), (25, 16, 64), tolerance=DYNAMIC_TOLERANCE),
    case("ms.QAttention", attention, (1, 128, 384), (1, 32, 768)),
    case("ms.QEmbedLayerNormalization", embed, (1, 768), (8, 384)),
]
# fmt: on
