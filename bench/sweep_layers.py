"""Sweep cases for matrix products, attention, recurrent layers and signal processing."""

from functools import partial
from typing import Any

import numpy as np
from sweep_case import Fed, Graph, between, case, ids, op, w, x

# BERT-base's projection for a text, and a language model's for one token.
PRODUCTS = (128, 768, 768), (1, 2048, 2048)
# Steps, batch and hidden size: a line of text in OCR, and a batch of short sequences.
RECURRENCES = (100, 1, 256), (25, 16, 64)


def recurrent(gates: int, t: int, n: int, c: int, directions: int = 1, **more: Any) -> Graph:
    weights = w(directions, gates * c, c), w(directions, gates * c, c), w(directions, 2 * gates * c)
    direction = "bidirectional" if directions == 2 else "forward"
    return op(x(t, n, c), *weights, hidden_size=c, direction=direction, outputs=2, **more)


def grouped_attention(past: int, t: int) -> Graph:
    new, cache = (x(1, t, c) for c in (1024, 256, 256)), (x(1, 4, past, 64) for _ in "kv")
    lengths = Fed(np.array([past + t - 1], np.int32)), Fed(np.array(past + t, np.int32))
    return op(*new, *cache, *lengths, num_heads=16, kv_num_heads=4, outputs=3)


def linear_attention(t: int, d: int) -> Graph:
    q, k, v = (Fed(w(1, t, 8 * d)) for _ in "qkv")
    gates = between(-1, 0, 1, t, 8), between(0, 1, 1, t, 8)
    return op(q, k, v, x(1, 8, d, d), *gates, q_num_heads=8, kv_num_heads=8, outputs=2)


def embed(n: int, c: int) -> Graph:
    tokens = ids(8000, n, 128, dtype="int32"), ids(2, n, 128, dtype="int32")
    return op(*tokens, w(8000, c), w(512, c), w(2, c), w(c), w(c), outputs=2)


def positions(t: int) -> Fed:
    return Fed(np.arange(t)[None])


# fmt: off
ROWS = [
    case("MatMul", lambda m, k, n: op(x(m, k), w(k, n)), *PRODUCTS),
    case("MatMul/batched", lambda b, t, d: op(x(b, t, d), x(b, d, t)), (12, 128, 64), (192, 49, 32)),
    case("MatMul/tiny-batched", lambda b, d: op(x(b, d, d), x(b, d, d)), (5000, 4), (5000, 3)),
    case("MatMul/narrow", lambda m, k, n: op(x(m, k), w(k, n)), (8400, 16, 1), (20000, 3, 3)),
    case("MatMul/vector", lambda m: op(x(m, 384), x(384)), 2000),
    case("MatMul/float64", lambda m: op(x(m, 256, dtype="float64"), x(256, 256, dtype="float64")), 128),
    case("MatMul/int32", lambda m: op(ids(9, m, 128, dtype="int32"), ids(9, 128, 128, dtype="int32")), 128),
    case("Gemm", lambda m, k, n: op(x(m, k), w(n, k), w(n), transB=1), *PRODUCTS),
    case("ms.FusedGemm", lambda m, k, n: op(x(m, k), w(k, n), w(n), activation="Relu"), *PRODUCTS),
    case("ms.FusedMatMul ms.TransposeMatMul",
         lambda b, t, d: op(x(b, t, d), x(b, t, d), transB=1, alpha=0.125),
         (12, 128, 64), (192, 49, 32)),
    case("Einsum/scores", lambda b, t: op(x(b, t, 12, 64), x(b, t, 12, 64), equation="bqhd,bkhd->bhqk"),
         (1, 128), (4, 49)),
    case("Einsum/masks", lambda h: op(x(1, 100, 256), x(1, 256, h, 64), equation="bqc,bchw->bqhw"), 32),
    case("Einsum/outer", lambda t: op(x(t), x(64), equation="i,j->ij"), 2048),
    case("Einsum/row-dots", lambda n: op(x(n, 384), x(n, 384), equation="nd,nd->n"), 512),
    case("Det", lambda n, d: op(x(n, d, d)), (2000, 3), (16, 32), tolerance=1e-3),
    case("Attention", lambda n, t: op(*(x(n, 12, t, 64) for _ in "qkv")), (1, 128), (16, 49)),
    case("Attention/causal", lambda n: op(*(x(n, 8, 256, 64) for _ in "qkv"), is_causal=1), 1),
    case("Attention/decode", lambda t: op(x(1, 16, 1, 64), x(1, 4, t, 64), x(1, 4, t, 64)), 512),
    case("ms.Attention", lambda n, t, c: op(x(n, t, c), w(c, 3 * c), w(3 * c), num_heads=12), (1, 128, 384),
         (1, 32, 768)),
    case("ms.MultiHeadAttention", lambda t, s: op(x(1, t, 512), x(1, s, 512), x(1, s, 512), num_heads=8),
         (128, 128), (1, 1500)),
    case("ms.GroupQueryAttention", grouped_attention, (512, 1), (0, 128)),
    case("LinearAttention", linear_attention, (64, 64), (1, 128)),
    case("ms.LinearAttention", linear_attention, (64, 64), (1, 128)),
    case("ms.LinearAttentionGate", lambda t, h: op(x(1, t, h), w(h), w(h), x(1, t, h), outputs=2), (512, 32),
         (128, 16)),
    case("ms.GatedRMSNorm", lambda t, c: op(x(1, t, c), w(128), x(1, t, c)), (128, 2048), (1, 4096)),
    case("ms.MRotaryEmbedding", lambda t, h: op(x(1, h, t, 64), ids(t, 3, 1, t), w(t, 32), w(t, 32),
         mrope_section=[8, 12, 12]), (128, 16), (1, 32)),
    case("RotaryEmbedding", lambda t, d: op(x(1, 16, t, d), w(t, d // 2), w(t, d // 2), positions(t)),
         (128, 64), (1, 128)),
    case("RotaryEmbedding/interleaved", lambda t: op(x(1, 16, t, 64), w(t, 32), w(t, 32), positions(t),
         interleaved=1), 128),
    case("ms.RotaryEmbedding", lambda t, d: op(x(1, 16, t, d), positions(t), w(t, d // 2), w(t, d // 2)),
         (128, 64), (1, 128)),
    case("ms.EmbedLayerNormalization", embed, (1, 768), (8, 384)),
    case("LSTM", partial(recurrent, 4), *RECURRENCES),
    case("LSTM/bidirectional", partial(recurrent, 4, directions=2), (80, 1, 48), (50, 1, 256)),
    case("LSTM/streaming", partial(recurrent, 4), (1, 1, 128)),
    case("GRU", partial(recurrent, 3, linear_before_reset=1), *RECURRENCES),
    case("GRU/reset-first", partial(recurrent, 3), (100, 1, 128)),
    case("RNN", partial(recurrent, 1), *RECURRENCES),
    case("DFT", lambda n, t: op(x(n, t, 1), onesided=1), (100, 512), (20, 400), (1, 16384), tolerance=1e-3),
    case("DFT/inverse", lambda n, t: op(x(n, t, 2), inverse=1), (100, 1024)),
    case("STFT", lambda t, k, hop: op(x(1, t, 1), hop, np.hanning(k).astype(np.float32)), (16000, 512, 160),
         (8000, 400, 160), (12000, 20, 5), tolerance=1e-3),
]
# fmt: on
