"""CPU kernels that are written in explicit vectors are right at every length, width and compiler."""

import functools
import os
import re
import shutil
from unittest import mock

import numpy as np
import pytest
from cli.command import PROGRAM, execute
from fusion.graphs import Graph
from ops.harness import run_directories


def with_specials(g, shape):
    values = g.random(shape)
    values.flat[3::37], values.flat[5::101], values.flat[7::89] = np.nan, np.inf, -np.inf
    return values


def known(g, outputs, *results):
    g.outputs, g.expected = outputs, lambda: list(results)


def sines(g):
    x = g.random((5, 37), 100)
    x.flat[::11] = [1e9, -3e38, np.inf, np.nan, 65536, 65537, -0.0, *[2.5e5] * 10]
    fed = g.feed(x)
    with np.errstate(invalid="ignore"):
        results = [f(x.astype(np.float64)).astype(np.float32) for f in (np.sin, np.cos)]
    known(g, [g("Sin", fed), g("Cos", fed)], *results)


def triangle(g, k, upper):
    x = g.random((2, 21, 43))
    y = np.where((np.arange(43) - np.arange(21)[:, None]) * (2 * upper - 1) >= k * (2 * upper - 1), x, 0)
    known(g, [g("Trilu", g.feed(x), g.store(np.int64(k)), upper=upper)], y)


def clamp(g):
    x = with_specials(g, (3, 45))
    known(g, [g("Clip", g.feed(x), -0.25, 0.5)], np.clip(x, -0.25, 0.5))


def max_pool(g, shape, size, stride, pad):
    x = with_specials(g, shape)
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
    y = g("MaxPool", g.feed(x), kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4)
    known(g, [y], windows.max((4, 5)))


def strided_sums(g):
    x = g.input(1, 3, 13, 51)
    window = {"strides": [2, 2], "pads": [1] * 4}
    g.outputs = [
        g("AveragePool", x, kernel_shape=[3, 3], **window),
        g("Conv", x, g.weight(3, 1, 3, 3), group=3, **window),
    ]


def strided_and_dense(g):
    """The pool's lanes are out of order, and must still meet the right elements and positions."""
    x, other = g.random((1, 2, 38, 38)), g.random((1, 2, 19, 19))
    pooled = g("MaxPool", g.feed(x), kernel_shape=[2, 2], strides=[2, 2])
    y = g("Trilu", g("Add", pooled, g.feed(other)))
    expected = np.triu(x.reshape(1, 2, 19, 2, 19, 2).max((3, 5)) + other)
    codes = g("Cast", g("Clip", g("Round", g("Mul", pooled, 64.0)), 0.0, 255.0), to=2)
    levels = np.clip(np.rint(x.reshape(1, 2, 19, 2, 19, 2).max((3, 5)) * 64), 0, 255)
    known(g, [y, codes], expected, levels.astype(np.uint8))


def far_diagonals(g):
    x = g.random((3, 40))
    fed, offsets = g.feed(x), [2**32 + 1, -(2**32) - 1, 2**63 - 1, -(2**63)]
    outputs = [g("Trilu", fed, g.feed(np.array(k, np.int64))) for k in offsets]
    known(g, outputs, *(x * (k < 0) for k in offsets))


def saturated_bytes(g):
    x = np.resize(np.float32([-np.inf, -3e38, -7e4, -0.6, 0.4, 127.6, 255.4, 256, 7e4, 3e38, np.inf]), 75)
    y = g("QuantizeLinear", g.feed(x), 1.0, g.store(np.uint8(0)))
    known(g, [y], np.clip(np.rint(x), 0, 255).astype(np.uint8))


def shared_terms(g, dtype, rows=19):
    a, b = (g.rng.integers(-9, 10, shape).astype(dtype) for shape in [(rows, 75), (75, 301)])
    known(g, [g("MatMul", g.feed(a), g.feed(b))], a @ b)


def functions_of_bytes(g):
    codes = g.feed(g.rng.integers(-128, 128, (4, 53), np.int8))
    x = g("DequantizeLinear", codes, 0.03, g.store(np.int8(5)))
    is_small = g("And", g("Less", x, 1.0), g("Not", g.feed(g.rng.random((4, 53)) < 0.3)))
    g.outputs = [g("Where", is_small, g("Exp", x), g("Neg", x)), is_small]


def ties_to_bytes(g):
    x = (np.arange(-40, 560) / 2).astype(np.float32)
    y = g("Cast", g("Clip", g("Round", g.feed(x)), 0.0, 255.0), to=2)
    known(g, [y], np.clip(np.rint(x), 0, 255).astype(np.uint8))


def transposed_bytes(g):
    x = g.rng.integers(0, 256, (2, 37, 50), np.uint8)
    known(g, [g("Transpose", g.feed(x), perm=[0, 2, 1])], x.transpose(0, 2, 1))


def sums_of_bytes(g, dtype):
    x = g.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, (3, 2, 333), dtype)
    y = g("ReduceSum", g("Cast", g.feed(x), to=6), [2], keepdims=0)
    known(g, [y], x.sum(2, np.int32))


def one_column(g):
    """The product's tile has room for a whole panel of columns, so its rows are not adjacent."""
    a, b = (g.rng.integers(-3, 4, shape).astype(np.float16) for shape in [(300, 64), (64, 1)])
    known(g, [g("MatMul", g.feed(a), g.store(b))], a @ b)


def few_filters(g):
    g.outputs = [g("Relu", g("Conv", g.input(2, 19, 9, 131), g.weight(3, 19, 1, 1), g.weight(3)))]


def strided_filters(g):
    y = g(
        "Conv",
        g.input(2, 48, 11, 14),
        g.weight(40, 48, 3, 3),
        g.weight(40),
        strides=[2, 2],
        pads=[1, 0, 1, 1],
    )
    g.outputs = [g("Relu", y)]


# Each with a function that its kernels must call.
CASES = {
    "sines": (sines, "otc_trig_lanes"),
    "upper-triangle": (functools.partial(triangle, k=3, upper=1), "otc_lane_of"),
    "lower-triangle": (functools.partial(triangle, k=-2, upper=0), "otc_lane_of"),
    "clamp": (clamp, "otc_at_most"),
    "strided-max": (
        functools.partial(max_pool, shape=(1, 3, 17, 43), size=3, stride=2, pad=1),
        "otc_load_every_other",
    ),
    "even-max": (
        functools.partial(max_pool, shape=(2, 2, 6, 18), size=2, stride=2, pad=0),
        "otc_load_every_other",
    ),
    "dense-max": (
        functools.partial(max_pool, shape=(1, 2, 9, 70), size=3, stride=1, pad=1),
        "otc_maximum_lanes",
    ),
    "short-strided-max": (
        functools.partial(max_pool, shape=(1, 3, 9, 21), size=3, stride=2, pad=0),
        "otc_load_every_other",
    ),
    "short-dense-max": (
        functools.partial(max_pool, shape=(1, 2, 9, 13), size=3, stride=1, pad=0),
        "otc_maximum_lanes",
    ),
    "strided-sums": (strided_sums, "otc_load_every_other"),
    "strided-and-dense": (strided_and_dense, "otc_swap_pairs(otc_lane_numbers"),
    "far-diagonals": (far_diagonals, "otc_lane_of"),
    "saturated-bytes": (saturated_bytes, "otc_store_saturated"),
    "shared-float64": (functools.partial(shared_terms, dtype=np.float64), "T0[8]["),
    "shared-in-pairs": (functools.partial(shared_terms, dtype=np.float64, rows=22), "T0[8]["),
    "shared-int32": (functools.partial(shared_terms, dtype=np.int32), "T0[8]["),
    "functions-of-bytes": (functions_of_bytes, "OTC_BY_LANE"),
    "ties-to-bytes": (ties_to_bytes, "otc_nearest_integers"),
    "sums-of-uint8": (functools.partial(sums_of_bytes, dtype=np.uint8), "otc_add_bytes"),
    "sums-of-int8": (functools.partial(sums_of_bytes, dtype=np.int8), "otc_add_bytes"),
    "one-column": (one_column, "product_"),
    "few-filters": (few_filters, "product_"),
    "strided-filters": (strided_filters, "product_"),
    "transposed-bytes": (transposed_bytes, "otc_stage_bytes"),
}
COMPILERS = ["cc", "cc -mno-avx512f", "cc -mno-avx", "clang"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    for name, (build, _) in CASES.items():
        for symbolic in (False, True):
            g = Graph()
            build(g)
            g.write(folder / (name + "-symbolic" * symbolic), symbolic)
    return folder


@pytest.fixture(scope="module")
def report(root):
    @functools.cache
    def compiled_by(compiler):
        with mock.patch.dict(os.environ, CC=compiler):
            return run_directories(sorted(root.iterdir()), "cpu")

    return compiled_by


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("form", ["", "-symbolic"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_right(report, name, form, compiler):
    if not shutil.which(compiler.split()[0]) or (" " in compiler and os.uname().machine != "x86_64"):
        pytest.skip(f"there is no '{compiler}'")
    case = report(compiler)[name + form]
    assert case["passed"], case["error"]


@pytest.mark.parametrize("name", CASES)
def test_it_is_written_in_vectors(root, name):
    source = execute(PROGRAM, "inspect", root / name / "model.onnx", "--target", "cpu", "--stage", "source")
    assert CASES[name][1] in "".join(re.findall(r"^void \w+\(void \*const.*?^}", source.stdout, re.M | re.S))


def test_two_results_of_one_row_share_a_pass(tmp_path):
    g = Graph()
    x = g.input(40, 4096)
    g.outputs = [g(op, x, g.store(np.int64([1]))) for op in ("ReduceMin", "ReduceMax")]
    model = g.write(tmp_path / "range") / "model.onnx"
    schedule = execute(PROGRAM, "inspect", model, "--target", "cpu", "--stage", "schedule").stdout
    (passes,) = re.findall(r"# passes: (.*)", schedule)
    assert len(passes.split(";")[0].split()) == 2
