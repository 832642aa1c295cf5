"""16-bit floats: in the model, and by --precision."""

import json
from platform import machine

import numpy as np
import pytest
from cli.command import onnx_tc, onnx_tc_json
from fusion.graphs import Graph
from fusion.test_attention import additive, layer
from fusion.test_steps import residual_block
from onnx import TensorProto
from ops.harness import run_directories


def check(folder, device, *options):
    (case,) = run_directories([folder], device, *options).values()
    assert case["passed"], case["error"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("shape", [(2, 2), (2, 270000)])
def test_a_value_equals_its_own_maximum_in_every_kernel(tmp_path, device, shape):
    g = Graph(dtype=np.float16)
    y = g("Mul", g.input(*shape), 1.7)
    tops = [g("Equal", y, g("ReduceMax", y, [axis])) for axis in (0, 1)]
    g.outputs = [g("And", *tops), g("ArgMax", y, axis=1), g("Sqrt", g("Sub", y, g("ReduceMin", y)))]
    rounded = g.feeds["x0"] * np.float16(1.7)
    mutual = (rounded == rounded.max(0, keepdims=True)) & (rounded == rounded.max(1, keepdims=True))
    g.expected = lambda: [mutual, rounded.argmax(1, keepdims=True), np.sqrt(rounded - rounded.min())]
    check(g.write(tmp_path), device)


@pytest.mark.parametrize(
    "compiler", ["cc", "cc -mno-f16c", "cc -mno-avx2"] if machine() == "x86_64" else ["cc"]
)
def test_float16_arithmetic_and_casts_round_as_numpy_does(tmp_path, monkeypatch, compiler):
    """Over every finite float16, with a length that fills no vector."""
    monkeypatch.setenv("CC", compiler)
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)][:-3]
    ties = (halves.astype(np.float32) + np.nextafter(halves, np.float16(0))) / 2
    g = Graph(dtype=np.float16)
    x = g.feed(halves)
    g.outputs = [
        g("Cast", g.feed(ties[1:]), to=TensorProto.FLOAT16),
        g("Cast", g.feed(halves[2:]), to=TensorProto.FLOAT),
        g("Mul", x, g.feed(halves[::-1])),
    ]
    with np.errstate(over="ignore"):
        expected = [np.float16(ties[1:]), np.float32(halves[2:]), halves * halves[::-1]]
    g.expected = lambda: expected
    (g.write(tmp_path) / "data.json").write_text(json.dumps({"rtol": 0, "atol": 0}))
    check(tmp_path, "cpu")


def with_huge_values():
    """Its mask and its residual are beyond float16."""
    g = layer(Graph(), additive(float(np.finfo(np.float32).min)))
    total = g("Add", g.outputs[0], g("Mul", "x0", 1e6))
    g.outputs.append(g("LayerNormalization", total, g.weight(64)))
    return g


@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 1e-2), ("fp16", 1e-2), ("bf16", 6e-2)])
@pytest.mark.parametrize("build", [with_huge_values, residual_block])
def test_lower_precision_stays_near(tmp_path, build, precision, tolerance):
    (build().write(tmp_path) / "data.json").write_text(json.dumps({"rtol": tolerance, "atol": tolerance}))
    check(tmp_path, "cuda", "--precision", precision)


def test_convs_keep_their_epilogues_in_sixteen_bits(tmp_path):
    arguments = [
        "inspect",
        residual_block().write(tmp_path) / "model.onnx",
        "--target=sm_90",
        "--precision=bf16",
    ]
    assert len(onnx_tc_json(*arguments, "--finite-math")["steps"]) == 5
    assert len(onnx_tc_json(*arguments)["steps"]) == 5 + 2  # a kernel for each ReLU, which keeps a NaN
    convs = [line for line in onnx_tc(*arguments, "--stage=graph").stdout.splitlines() if "= conv" in line]
    assert len(convs) == 3 and all("bfloat16" in line for line in convs)
