"""Scans, scatters, sorts and suppression are kernels, at lengths on both sides of each change of method."""

import functools
import itertools

import numpy as np
import onnx
import pytest
from cli.command import PROGRAM, execute, onnx_tc, onnx_tc_json, simulator
from fusion.graphs import Graph
from ops.harness import run_directories


def scalar(g, value, dtype=np.int64):
    return g.store(np.array(value, dtype))


def scan(g, shape, axis, **attributes):
    running = g("CumSum", g("Tanh", g.input(*shape)), scalar(g, axis), **attributes)
    return [g("Mul", g("Add", running, g.input(*shape)), 0.125)]


def integer_scan(g):
    return [g("CumSum", g.feed(g.rng.integers(-(2**40), 2**40, (2, 5000))), scalar(g, 1))]


def top_k(g, shape, k, axis=-1, dtype=np.float32, levels=1000, **attributes):
    """Keys repeat, so the order of ties is tested."""
    x = g.feed((g.rng.integers(0, levels, shape) - levels // 2 * (dtype != np.uint8)).astype(dtype))
    return g.both("TopK", x, [k], axis=axis, **attributes)


def rising_top_k(g):
    return g.both("TopK", g.feed(np.arange(3000, dtype=np.float32)), [7])


def scatter(g, shape, count, reduction="none", axis=0):
    updates = [count if k == axis else n for k, n in enumerate(shape)]
    indices = g.feed(g.rng.integers(-shape[axis], shape[axis], updates))
    data = g("Tanh", g.input(*shape))
    return [g("ScatterElements", data, indices, g("Neg", g.input(*updates)), axis=axis, reduction=reduction)]


def scatter_rows(g, count):
    """The data is a product's result, which another node also reads."""
    data = g("MatMul", g.input(40, 8), g.weight(8, 300))
    indices = g.feed(g.rng.integers(0, 40, (count, 1)))
    once = g("ScatterND", data, indices, g.input(count, 300), reduction="add")
    return [g("ScatterND", once, indices, g.input(count, 300), reduction="max"), g("Relu", data)]


def non_zero(g, *shape):
    return [g("NonZero", g("Relu", g("Sub", g.input(*shape), 0.5)))]


def suppression(g, boxes, limit, centred=0):
    corners = np.concatenate([g.rng.uniform(0, 1, (2, boxes, 2)), g.rng.uniform(0.1, 0.9, (2, boxes, 2))], -1)
    settings = [limit], scalar(g, [0.3], np.float32), scalar(g, [-0.5], np.float32)
    scores = g.input(2, 3, boxes)
    return [
        g(
            "NonMaxSuppression",
            g.feed(corners.astype(np.float32)),
            scores,
            *settings,
            center_point_box=centred,
        )
    ]


def sampling(g, vocabulary):
    """Temperature, top-k and top-p, with the random number as an input."""
    logits, tokens = g.both("TopK", g("Div", g("Mul", g.input(1, vocabulary), 40.0), 0.7), [50])
    chances = g("Softmax", logits)
    is_kept = g("Less", g("CumSum", chances, scalar(g, 1), exclusive=1), 0.9)
    sums = g("CumSum", g("Where", is_kept, chances, 0.0), scalar(g, 1))
    mark = g("Mul", g("ReduceMax", sums, [1]), g.feed(np.float32([[0.6]])))
    chosen = g("ReduceSum", g("Cast", g("Less", sums, mark), to=onnx.TensorProto.INT64), [1])
    return [g("GatherElements", tokens, chosen, axis=1)]


def case(form, *arguments, **options):
    return lambda g: form(g, *arguments, **options)


CASES = {
    "scan-short": case(scan, (70, 9), 1),
    "scan-rows": case(scan, (3, 257), 1, reverse=1),
    "scan-columns": case(scan, (2, 40, 300), 1, exclusive=1),
    "scan-long": case(scan, (1, 4500, 2), 1, exclusive=1, reverse=1),
    "scan-integers": integer_scan,
    "sort-short": case(top_k, (50, 8), 2, levels=5),
    "sort-block": case(top_k, (3, 700), 200, largest=0),
    "sort-columns": case(top_k, (2, 300, 3), 33, axis=1, dtype=np.int32),
    "sort-merged": case(top_k, (2, 4200), 50),
    "sort-whole": case(top_k, (2500,), 2500, dtype=np.float64),
    "sort-twice-merged": case(top_k, (33000,), 3, dtype=np.int64, levels=2**40),
    "sort-rising": rising_top_k,
    "scatter-few": case(scatter, (30, 260), 7),
    "scatter-last-wins": case(scatter, (2, 50), 300, axis=1),
    "scatter-sum": case(scatter, (9, 2), 2100, "add"),
    "scatter-rows": case(scatter_rows, 5),
    "scatter-many-rows": case(scatter_rows, 70),
    "non-zero": case(non_zero, 7, 41),
    "non-zero-long": case(non_zero, 3, 5, 700),
    "suppression": case(suppression, 300, 2**62),
    "suppression-limited": case(suppression, 40, 3, centred=1),
    "sampling": case(sampling, 5000),
}


def graph_of(make):
    g = Graph()
    g.outputs = list(make(g))
    return g


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("lines")
    return {name: graph_of(make).write(root / name) for name, make in CASES.items()}


@pytest.fixture(scope="module")
def report(folders):
    return functools.cache(lambda device: run_directories(folders.values(), device))


def families(folder, target):
    steps = onnx_tc_json("inspect", folder / "model.onnx", "--target", target)["steps"]
    return [step["detail"].split("_")[0] if step["kind"] == "fused" else step["kind"] for step in steps]


@pytest.mark.parametrize("device", ["ref", "cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_right(report, name, device):
    assert report(device)[name]["passed"], report(device)[name]["error"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_lengths_can_change(tmp_path, device):
    forms = {
        "sort": lambda n: case(top_k, (2, n), 3),
        "scan": lambda n: case(scan, (2, n), 1),
        "non-zero": lambda n: case(non_zero, 2, n),
    }
    for (name, form), (number, length) in itertools.product(forms.items(), enumerate([100, 17, 2300])):
        written = graph_of(form(length)).write(tmp_path / f"{name}-{number}")
        model = onnx.load(written / "model.onnx")
        for port in model.graph.input:
            port.type.tensor_type.shape.dim[1].dim_param = "length"
        (tmp_path / name).mkdir(exist_ok=True)
        onnx.save(model, tmp_path / name / "model.onnx")
        (written / "data.json").rename(tmp_path / name / "data.json")
        (written / "test_data_set_0").rename(tmp_path / name / f"test_data_set_{number}")
    for result in run_directories([tmp_path / name for name in forms], device).values():
        assert result["passed"], result["error"]


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize(
    ("name", "expected"), [("scan-rows", ["scan"]), ("scatter-few", ["pointwise", "scatter"])]
)
def test_producers_and_consumers_fuse(folders, name, expected, target):
    assert families(folders[name], target) == expected


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("name", ["non-zero", "suppression"])
def test_only_a_count_reaches_the_host(folders, name, target):
    steps = onnx_tc_json("inspect", folders[name] / "model.onnx", "--target", target)["steps"]
    assert [step["bytes"] for step in steps if step["kind"] == "host"] == [4]


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_sampling_has_no_host_step(tmp_path, target):
    assert "host" not in families(graph_of(case(sampling, 128256)).write(tmp_path / "m"), target)


def test_a_running_sum_of_probabilities_never_falls_and_ends_at_1(tmp_path):
    g = Graph()
    chances = g.rng.exponential(size=(1, 128256)) ** 8
    g.outputs = [g("CumSum", g.feed(np.float32(chances / chances.sum())), scalar(g, 1))]
    folder = g.write(tmp_path / "m")
    options = "--inputs", folder / "test_data_set_0", "--output-dir", tmp_path / "out"
    onnx_tc("run", folder / "model.onnx", "--device", "cpu", *options)
    (sums,) = np.load(tmp_path / "out" / "output_0.npy")
    assert np.diff(sums).min() >= 0 and abs(sums[-1] - 1) < 2e-7


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("axis", [0, 1])
def test_near_ties_are_no_false_alarm(tmp_path, device, axis):
    """Every sum has the same terms in another order, so only rounding sets the keys apart."""
    g = Graph()
    terms = g.rng.permuted(np.tile(g.random(300), (40, 70, 1)), axis=2)
    g.outputs = g.both("TopK", g("ReduceSum", g.feed(terms), [2], keepdims=0), [5], axis=axis)
    folder = g.write(tmp_path / "m")
    options = "--device", device, "--inputs", folder / "test_data_set_0", "--verify"
    execute(*(simulator() if device == "cuda" else ()), PROGRAM, "run", folder / "model.onnx", *options)
