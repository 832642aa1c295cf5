"""NaN and infinity go through library calls as through the unfused graph. NumPy gives the results."""

import functools
import itertools

import numpy as np
import pytest
from fusion.graphs import Graph
from fusion.test_attention import CUDNN
from ops.harness import run_directories

SPECIAL = {"nan": np.nan, "inf": np.inf, "minus-inf": -np.inf}
ACTIVATIONS = {
    "relu": (lambda g, x: g("Relu", x), lambda x: np.maximum(x, 0)),
    "clip": (lambda g, x: g("Clip", x, 0.0, 6.0), lambda x: np.clip(x, 0, 6)),
}


def layer(kind, activation, special, dtype):
    """A conv or Gemm with a bias, a residual and an activation, and a special value in two operands."""
    g = Graph(dtype=dtype)
    x, w, bias, residual = g.random((200, 16)), g.random((16, 16)), g.random(16), g.random((200, 16))
    x[3, 5] = residual[77, 2] = SPECIAL[special]
    with np.errstate(invalid="ignore"):
        y = (x[:, None, :].astype(np.float32) * w).sum(-1) + bias + residual
    y = ACTIVATIONS[activation][1](y).astype(dtype)
    if kind == "gemm":
        product = g("Gemm", g.feed(x), g.store(w), g.store(bias), transB=1)
    else:
        x, residual, y = (rows.T.reshape(1, 16, 10, 20) for rows in (x, residual, y))
        product = g("Conv", g.feed(x), g.store(w[:, :, None, None]), g.store(bias))
    g.outputs = [ACTIVATIONS[activation][0](g, g("Add", product, g.feed(residual)))]
    g.expected = lambda: [y]
    return g


def attention(form, operand):
    """In float16, which cuDNN takes. Key 5 is hidden from all queries, and query 2 sees no key."""
    g = Graph(dtype=np.float16)
    operands = dict(zip("qkv", (g.random((1, 2, 16, 32)) for _ in range(3)), strict=True))
    operands[operand][0, 1, 5, 7] = np.nan
    seen = np.ones((16, 16), bool)
    seen[:, 5] = False
    seen[2] = form == "replaced" and seen[0]
    bias = np.where(seen, 0, -np.inf).astype(np.float16)
    q, k, v = map(g.feed, operands.values())
    wide_q, wide_k, wide_v = (x.astype(np.float32) for x in operands.values())
    with np.errstate(invalid="ignore"):
        scores = wide_q @ wide_k.swapaxes(2, 3)
        scores = np.where(seen, scores, -np.inf) if form == "replaced" else scores + bias
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
    if form == "operator":
        g.outputs = [g("Attention", q, k, v, g.feed(bias), scale=1.0)]
        weights[:, :, 2] = 0
    else:
        product = g("MatMul", q, g("Transpose", k, perm=[0, 1, 3, 2]))
        masked = (
            g("Where", g.feed(seen), product, -np.inf)
            if form == "replaced"
            else g("Add", product, g.feed(bias))
        )
        softmax = g("Softmax", masked)
        if form == "guarded":
            softmax = g("Where", g("IsNaN", softmax), 0.0, softmax)
            weights[np.isnan(weights)] = 0
        g.outputs = [g("MatMul", softmax, v)]
    g.expected = lambda: [(weights[..., None] * wide_v[:, :, None]).sum(-2).astype(np.float16)]
    return g


CASES = {
    "-".join(key): functools.partial(layer, *key)
    for key in itertools.product(["conv", "gemm"], ACTIVATIONS, SPECIAL, ["float32", "float16"])
} | {
    "attention-" + "-".join(key): functools.partial(attention, *key)
    for key in itertools.product(["added", "guarded", "replaced", "operator"], "qkv")
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("special")
    folders = [build().write(root / name) for name, build in CASES.items()]
    return functools.cache(lambda device, *options: run_directories(folders, device, *options))


@pytest.mark.parametrize("device", ["ref", "cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_by_default(report, name, device):
    assert report(device)[name]["passed"], report(device)[name]["error"]


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("attention")])
def test_with_cudnn_attention(report, name):
    case = report("cuda", *CUDNN)[name]
    assert case["passed"], case["error"]


@pytest.mark.parametrize("special", [None, np.nan, np.inf, -np.inf, 3e38])
def test_a_large_conv_keeps_each_special_value_within_its_windows(tmp_path, special):
    """With trained weights and finite data, the CPU takes Winograd's form, whose differences would not."""
    g = Graph()
    x, w = g.random((1, 48, 20, 18)), g.random((50, 48, 3, 3), 0.1)
    if special is not None:
        x[0, 7, 4, 5], x[0, 7, 6, 5] = special, -special
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    with np.errstate(invalid="ignore"):
        y = np.einsum("chwrs,mcrs->mhw", windows.astype(np.float64), w.astype(np.float64))
    g.outputs, g.expected = (
        [g("Conv", g.feed(x), g.store(w), pads=[1] * 4)],
        lambda: [y[None].astype(np.float32)],
    )
    (case,) = run_directories([g.write(tmp_path / "conv")], "cpu").values()
    assert case["passed"], case["error"]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_wide_depthwise_conv_keeps_each_special_value_within_its_windows(tmp_path, activation):
    g = Graph()
    x, w = g.random((1, 9, 31, 19)), g.random((19, 1, 7, 7))
    x[0, 4, 1, 3], x[0, 0, 14, 18], x[0, 8, 30, 7] = SPECIAL.values()
    padded = np.pad(x[0], [(3, 3), (3, 3), (0, 0)]).astype(np.float64)
    y = np.einsum("hwcrs,crs->chw", np.lib.stride_tricks.sliding_window_view(padded, (7, 7), (0, 1)), w[:, 0])
    image = g("Transpose", g.feed(x), perm=[0, 3, 1, 2])
    g.outputs = [ACTIVATIONS[activation][0](g, g("Conv", image, g.store(w), group=19, pads=[3] * 4))]
    g.expected = lambda: [ACTIVATIONS[activation][1](y)[None].astype(np.float32)]
    (case,) = run_directories([g.write(tmp_path / "conv")], "cpu").values()
    assert case["passed"], case["error"]


def test_strict_nan_overrides_finite_math(report):
    assert all(case["passed"] for case in report("cpu", "--finite-math", "--strict-nan").values())
