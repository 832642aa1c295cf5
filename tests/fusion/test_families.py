"""Each mapping family is chosen where it should be, and is right at sizes around its tiles."""

import functools

import numpy as np
import onnx
import pytest
from cli.command import onnx_tc, onnx_tc_json
from fusion.graphs import Graph
from fusion.patterns import bias_gelu, masked_softmax, residual_layer_norm, rotary_embedding
from ops.harness import run_directories


def transposed_sum(g, batch, rows, columns):
    turned = [g("Transpose", g.input(batch, rows, columns), perm=[0, 2, 1]) for _ in range(2)]
    return [g("Sub", g("Add", turned[0], g.input(batch, columns, rows)), turned[1])]


def pool(g, op, *shape, channels_last=False):
    x = g("Transpose", g.input(*shape), perm=[0, 3, 1, 2]) if channels_last else g.input(*shape)
    y = g(op, x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    return [g("Transpose", y, perm=[0, 2, 3, 1]) if channels_last else y]


def reduced_concat(g, op, parts, *shape):
    return [g(op, g("Concat", *[g.input(*shape) for _ in range(parts)], axis=1), [0])]


def wide_terms(g, *shape):
    total = g("Add", *[g.feed(g.random(shape).astype(np.float64)) for _ in range(2)])
    narrow = g("Cast", total, to=onnx.TensorProto.FLOAT)
    product = g("ReduceProd", g("Transpose", narrow, perm=[2, 0, 1]), [2])
    return [product, g("Add", total, total), g("Neg", narrow)]


def moments(g, axis, *shape):
    x = g.input(*shape)
    mean = g("ReduceMean", x, [axis])
    centred = g("Sub", x, mean)
    return [mean, g("ReduceMean", g("Mul", centred, centred), [axis])]


def log_softmax_with_gaps(g, rows, length):
    x = 8 * g.random((rows, length))
    x[0, : length // 2] = x[-1, 1000:] = -np.inf
    return [g("LogSoftmax", g.feed(x))]


def whole(g, op, *shape):
    return [g(op, g.input(*shape))]


def pattern(g, build, rows, width):
    return [build(g, rows, width, True)]


# A name's graph, and its kernels' families on the CPU and on sm_90.
CASES = {
    "transpose": ((transposed_sum, 2, 64, 96), "transpose", "transpose"),
    "transpose-odd": ((transposed_sum, 3, 301, 35), "transpose", "transpose"),
    "transpose-large-tiles": ((transposed_sum, 1, 1030, 1028), "transpose", "transpose"),
    "transpose-half": ((transposed_sum, 2, 72, 40), "transpose", "transpose"),
    "transpose-thin": ((transposed_sum, 2, 3, 500), "pointwise", "pointwise"),
    "window": ((pool, "MaxPool", 2, 3, 40, 80), "window", "window"),
    "window-odd": ((pool, "AveragePool", 1, 5, 23, 75), "window", "window"),
    "window-channels-last": (
        (functools.partial(pool, channels_last=True), "MaxPool", 2, 13, 12, 136),
        "window",
        "window",
    ),
    "window-guarded-vectors": ((reduced_concat, "ReduceMax", 2, 32, 64), "window", "window"),
    "window-most-guards": ((reduced_concat, "ReduceMax", 4, 32, 64), "window", "column"),
    "window-wide-terms": ((wide_terms, 2, 31, 256), "window", "window"),
    "column-many-guards": ((reduced_concat, "ReduceSum", 7, 28, 16), "column", "column"),
    "column": ((moments, 0, 300, 100), "column", "column"),
    "column-split": ((moments, 0, 2048, 1024), "column window", "column column"),
    "column-split-odd": ((moments, 0, 9311, 229), "column column", "column column"),
    "row-ragged": ((pattern, residual_layer_norm, 5, 771), "row", "row"),
    "row-ragged-half": ((pattern, masked_softmax, 3, 197), "row", "row"),
    "row-cluster": ((log_softmax_with_gaps, 2, 100003), "row", "row"),
    "row-split-softmax": ((log_softmax_with_gaps, 2, 300001), "row row pointwise", "row row pointwise"),
    "row-split-moments": ((moments, 1, 2, 270001), "row row", "row row"),
    "split-mean": ((whole, "ReduceMean", 701, 403), "row row", "row row"),
    "split-maximum-half": ((whole, "ReduceMax", 512, 1024), "row row", "row row"),
    "pointwise-ragged": ((pattern, bias_gelu, 7, 131), "pointwise", "pointwise"),
    "pointwise-peeled": ((pattern, rotary_embedding, 5, 100), "pointwise", "pointwise"),
}


def graph_of(name):
    build, *arguments = CASES[name][0]
    g = Graph(dtype=np.float16 if name.endswith("half") else np.float32)
    g.outputs = build(g, *arguments)
    return g


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    return functools.cache(lambda name: graph_of(name).write(root / name))


@pytest.fixture(scope="module")
def report(folder):
    return functools.cache(lambda device: run_directories(map(folder, CASES), device))


def source(folder, target):
    text = onnx_tc("inspect", folder / "model.onnx", "--target", target, "--stage", "source").stdout
    return text[text.index(", in step") :]


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("name", CASES)
def test_the_family(folder, name, target):
    steps = onnx_tc_json("inspect", folder(name) / "model.onnx", "--target", target)["steps"]
    assert (
        " ".join(step["detail"].split("_")[0] for step in steps) == CASES[name][1 if target == "cpu" else 2]
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_right(report, device, name):
    case = report(device)[name]
    assert case["passed"], case["error"]


def test_only_sm_90_keeps_a_long_row_in_a_cluster(folder):
    clustered = source(folder("row-cluster"), "sm_90")
    assert "__cluster_dims__(8, 1, 1)" in clustered and clustered.count("__global__") == 1
    assert "cluster" not in source(folder("row-cluster"), "sm_80")


def test_a_windows_interior_has_no_bounds_checks(folder):
    loops = source(folder("window"), "cpu").split("#pragma omp simd")[1:]
    assert any("X0[" in loop and "if (v" not in loop for loop in loops)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("axis", "shape"), [(1, (1, 300001)), (0, (16099, 131))])
def test_a_split_variance_keeps_a_small_spread_about_a_large_mean(tmp_path, device, axis, shape):
    g = Graph()
    g.outputs = moments(g, axis, *shape)[1:]
    g.feeds["x0"] += np.float32(10000)
    g.expected = lambda: [g.feeds["x0"].astype(np.float64).var(axis, keepdims=True).astype(np.float32)]
    (case,) = run_directories([g.write(tmp_path)], device).values()
    assert case["passed"], case["error"]


@pytest.mark.parametrize(
    "case",
    [
        (pattern, residual_layer_norm, 4100, 1024),
        (pattern, bias_gelu, 130, 32288),
        (transposed_sum, 2, 2080, 2020),
    ],
)
def test_results_beyond_the_caches_are_streamed(tmp_path, case):
    g = Graph()
    g.outputs = case[0](g, *case[1:])
    assert "otc_stream(" in source(g.write(tmp_path), "cpu")
    (result,) = run_directories([tmp_path], "cpu").values()
    assert result["passed"], result["error"]
