"""Scans and scatters as exporters write them: their results, their steps, and what they refuse."""

import json
import os
import subprocess

import numpy as np
import pytest
from fusion.graphs import Graph
from onnx import TensorProto
from ops.harness import Row, f32, fed, flags, i32, name_rows, run_directories, stored
from ops.rows_scatters import CACHE, CUBE, SKEWED, UNPOOL

DEVICES = ["ref", "cpu", "cuda"]


def slice_assignment(g):
    """x[:, :, 10:50:2] = y"""
    ranges = [g("Range", *bounds) for bounds in [(0, 4, 1), (0, 30, 1), (10, 50, 2)]]
    aligned = [g("Reshape", values, [-1] + [1] * (2 - axis)) for axis, values in enumerate(ranges)]
    indices = g("Concat", *[g("Unsqueeze", g("Expand", x, [4, 30, 20]), [-1]) for x in aligned], axis=-1)
    return g("Relu", g("ScatterND", g.input(4, 30, 64), indices, g.input(4, 30, 20)))


def mask_positions(g):
    mask = g.feed(flags(4, 300).astype(np.int64))
    return g("Mul", g("Sub", g("CumSum", mask, -1), 1), mask)


def cache_update(g):
    return g("ScatterND", g.input(512, 64), g.feed([[17]]), g.input(1, 64))


def segment_sum(g):
    indices = g("Expand", g("Unsqueeze", g.feed(SKEWED), [1]), [len(SKEWED), 8])
    return g("ScatterElements", g.input(700, 8), indices, g.input(len(SKEWED), 8), reduction="add")


def shared_leading_axis(g):
    indices = g("Expand", g.feed(i32(4, 2, low=0, high=5)), [3, 4, 2])
    return g("ScatterElements", g.input(3, 4, 5), indices, g.input(3, 4, 2), axis=2, reduction="mul")


def pool_and_unpool(g):
    values = g("MaxPool", g.input(2, 3, 9, 7), **UNPOOL)
    g.nodes[-1].output.append("where")
    return g("MaxUnpool", values, "where", [2, 3, 9, 7], **UNPOOL)


def fold(g):
    return g("Col2Im", g.input(1, 4 * 9, 64 * 64), [128, 128], [3, 3], pads=[1] * 4, strides=[2, 2])


ONE_KERNEL = [slice_assignment, mask_positions, fold]


def write(pattern, root):
    g = Graph()
    g.outputs = [pattern(g)]
    return g.write(root / pattern.__name__)


@pytest.mark.parametrize("device", DEVICES)
def test_results(tmp_path, device):
    patterns = [*ONE_KERNEL, cache_update, segment_sum, shared_leading_axis, pool_and_unpool]
    report = run_directories([write(pattern, tmp_path) for pattern in patterns], device)
    assert {name: case.get("error") for name, case in report.items()} == {p.__name__: None for p in patterns}


@pytest.mark.parametrize("pattern", ONE_KERNEL)
def test_one_kernel_that_reads_no_table(tmp_path, pattern):
    folder = write(pattern, tmp_path)
    command = [os.environ["ONNX_TC"], "inspect", folder / "model.onnx", "--json", "--target", "sm_90"]
    (step,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["steps"]
    g = Graph()
    g.outputs = [pattern(g)]
    assert step["kind"] == "fused"
    assert step["bytes"] == sum(array.nbytes for array in [*g.feeds.values(), *g.expected()])


def update_of_a_result(g):
    return g("ScatterND", g("Neg", g.input(512, 64)), g.feed([[17]]), g.input(1, 64))


@pytest.mark.parametrize("pattern", [cache_update, update_of_a_result])
def test_the_data_is_written_once_and_then_updated_in_place(tmp_path, pattern):
    """The first kernel copies the caller's input, or computes the data."""
    model = write(pattern, tmp_path) / "model.onnx"
    command = [os.environ["ONNX_TC"], "inspect", model, "--json", "--target", "sm_90"]
    steps = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["steps"]
    assert [step["detail"].split("_")[0] for step in steps] == ["pointwise", "scatter"]


OUT_OF_RANGE = name_rows(
    [
        Row("ScatterElements", 18, f32(5), fed([0, 5]), f32(2)),
        Row("ScatterElements", 18, f32(5), fed([-6]), f32(1), reduction="add"),
        Row("ScatterElements", 18, f32(1), fed([1]), f32(1)),
        Row("ScatterElements", 18, f32(5), [3, 4, 5], f32(3)),
        Row("ScatterElements", 18, f32(2000), np.arange(1, 2001), f32(2000)),
        Row("ScatterElements", 18, f32(0), fed([0]), f32(1)),
        Row("ScatterND", 18, CUBE, fed([[0, 5]]), f32(1, 6)),
        Row("ScatterND", 18, CUBE, [[0, 5]], f32(1, 6)),
        Row("TensorScatter", 24, CACHE, f32(2, 3, 2, 4), fed([0, 4])),
        Row("TensorScatter", 24, CACHE, f32(2, 3, 1, 4), fed([-1, 0])),
        Row("TensorScatter", 24, CACHE, CACHE, fed([0, 1])),
        Row("MaxUnpool", 11, f32(1, 1, 1, 1), fed([[[[4]]]]), **UNPOOL),
    ]
)
REFUSALS = {
    Row("CumSum", 14, CUBE, 3): "axis 3 is outside rank 3",
    Row("CumSum", 14, CUBE, [0, 1]): "'axis': expected 1 value(s), got 2",
    Row("CumSum", 14, flags(3), 0): "expected numbers, got bool",
    Row("ScatterElements", 18, f32(3), [0], f32(1), reduction="mean"): "max min; got 'mean'",
    Row("ScatterElements", 29, flags(3), [0], flags(1), reduction="mean"): "not defined for bool",
    Row("ScatterElements", 18, f32(3), [0], f32(2)): "'updates': expected shape [1], got [2]",
    Row("ScatterElements", 18, f32(3), [0], i32(1)): "'updates': expected float32, got int32",
    Row("ScatterElements", 18, f32(3, 1), [[0, 0]], f32(1, 2)): "are larger than 'data'",
    Row("ScatterND", 18, f32(3), [[0, 0]], f32(1)): "'indices.shape[-1]': expected at most 1, got 2",
    Row("ScatterND", 18, CUBE, [[0]], f32(1, 6, 5)): "'updates': expected shape [1,5,6]",
    Row("TensorScatter", 24, CACHE, CACHE, axis=0): "another axis than the batch's",
    Row("TensorScatter", 24, CACHE, f32(2, 3, 6, 4)): "expected at most 5, got 6",
    Row("TensorScatter", 24, CACHE, CACHE, [0]): "'write_indices': expected shape [2]",
    Row("MaxUnpool", 11, CACHE, [0], **UNPOOL): "'I': expected shape [2,3,5,4]",
    Row("Col2Im", 18, f32(1, 4, 5), [3, 3], [2, 2]): "'input': expected shape [1,4,4], got [1,4,5]",
    Row("Col2Im", 18, f32(1, 5, 4), [3, 3], [2, 2]): "expected a multiple of 4, got 5",
    Row("Col2Im", 18, f32(1, 8, 1), [3, 3], [4, 2]): "a block spans 4 elements",
    Row("BitCast", 26, CUBE, to=TensorProto.INT64): "expected a type as wide as float32, got int64",
    Row("BatchNormalization", 7, CUBE, *[f32(5)] * 4, spatial=0): "expected shape [5,6], got [5]",
    Row("RandomUniform", 22): "'shape' is required",
    Row("RandomUniform", 22, shape=[2], low=2.0): "expected 'low' to be at most 'high'",
    Row("RandomNormal", 22, shape=[-2]): "-2",
    Row("RandomNormalLike", 22, i32(3)): "expected a float type, got int32",
    Row("Multinomial", 22, f32(2, 0)): "'class_size': expected at least 1",
    Row("Multinomial", 22, f32(2, 3), dtype=TensorProto.FLOAT): "expected int32 or int64",
    Row("Dropout", 13, CUBE, 1.0, stored(True)): "'ratio': expected at least 0 and less than 1, got 1",
}


def errors(rows, root, device):
    for name, row in rows.items():
        row.write(root / name, [])
    report = run_directories([root], device)
    return [(row, report[name]["error"]) for name, row in rows.items()]


@pytest.mark.parametrize("device", DEVICES)
def test_an_index_out_of_range_is_an_error(tmp_path, device):
    for row, error in errors(OUT_OF_RANGE, tmp_path, device):
        assert f"node 'it' ({row.op})" in error and "out of range" in error


def test_refusals(tmp_path):
    for row, error in errors(name_rows(REFUSALS), tmp_path, "ref"):
        assert f"node 'it' ({row.op})" in error and REFUSALS[row] in error


@pytest.mark.parametrize("device", DEVICES)
def test_a_bit_cast_sees_a_rounded_float16(tmp_path, device):
    g = Graph(dtype=np.float16)
    g.outputs = [g("BitCast", g("Mul", g.input(99), g.input(99)), to=TensorProto.INT16)]
    model, feeds = g.model()
    model.opset_import[0].version = 26
    g.model, g.expected = lambda: (model, feeds), lambda: [(feeds["x0"] * feeds["x1"]).view(np.int16)]
    (g.write(tmp_path / "case") / "data.json").write_text(json.dumps({"rtol": 0, "atol": 0}))
    case = run_directories([tmp_path], device)["case"]
    assert case["passed"], case["error"]
