"""Attention in its usual spellings becomes one call or kernel with no copies, and stays right."""

import functools
import math

import numpy as np
import onnx
import pytest
from cli.command import onnx_tc_json
from fusion.graphs import Graph
from ops.harness import run_directories

BATCH, HEADS, LENGTH, SIZE = 2, 4, 16, 32
CUDNN = ("--mapping", '{"library": true}')


def allowed_keys(dead_rows):
    allowed = np.tril(np.ones((BATCH, 1, LENGTH, LENGTH), bool))
    allowed[1, :, :, 5:9] = False
    allowed[0, :, :3] = not dead_rows
    return allowed


def additive(fill, dead_rows=False):
    return lambda g, scores: g("Add", scores, g("Where", g.feed(allowed_keys(dead_rows)), 0.0, fill))


def padding(g, scores):
    return g("Add", scores, g("Where", g.feed(allowed_keys(False)[:, :, -1:]), 0.0, -1e4))


def causal(g, scores):
    return g("Add", scores, g.store(np.triu(np.full((LENGTH, LENGTH), -np.inf, g.dtype), 1)))


def replaced(g, scores):
    return g("Where", g.feed(allowed_keys(True)), scores, -65504.0)


def biased(g, scores):
    return g("Add", scores, g.input(1, HEADS, LENGTH, LENGTH))


def layer(g, mask=None, groups=HEADS, guard=False, scale_operands=False):
    def heads(count, order, bias):
        y = g("MatMul", x, g.weight(64, count * SIZE, scale=0.3))
        y = g("Add", y, g.weight(count * SIZE)) if bias else y
        y = g("Transpose", g("Reshape", y, [BATCH, LENGTH, count, SIZE]), perm=[0, 2, 1, 3])
        if count != HEADS:
            y = g("Expand", g("Unsqueeze", y, [2]), [BATCH, count, HEADS // count, LENGTH, SIZE])
            y = g("Reshape", y, [BATCH, HEADS, LENGTH, SIZE])
        return g("Transpose", y, perm=order) if order else y

    x = g.input(BATCH, LENGTH, 64)
    q, k, v = heads(HEADS, None, True), heads(groups, [0, 1, 3, 2], False), heads(groups, None, True)
    if scale_operands:
        scores = g("MatMul", g("Mul", q, 0.5), g("Mul", k, 0.25))
    else:
        scores = g("Div", g("MatMul", q, k), math.sqrt(SIZE))
    weights = g("Softmax", mask(g, scores) if mask else scores)
    if guard:
        weights = g("Where", g("IsNaN", weights), 0.0, weights)
    y = g("Reshape", g("Transpose", g("MatMul", weights, v), perm=[0, 2, 1, 3]), [BATCH, LENGTH, -1])
    g.outputs = [g("MatMul", y, g.weight(HEADS * SIZE, 64, scale=0.1))]
    return g


# Each form's options, its call in float16, and the kernels beside that call.
FORMS = {
    "plain": ({}, "attention", 0),
    "scaled-operands": ({"scale_operands": True}, "attention", 0),
    "grouped": ({"groups": 2}, "attention", 0),
    "one-group": ({"groups": 1}, "attention", 0),
    "causal": ({"mask": causal}, "causal attention", 0),
    "padding": ({"mask": padding}, "attention + mask", 1),
    "finite-mask": ({"mask": additive(-65504.0)}, "attention + mask", 1),
    "bias": ({"mask": biased}, "attention + mask", 2),
    "replaced": ({"mask": replaced}, "attention + mask", 2),
    "dead-rows": ({"mask": additive(-math.inf, dead_rows=True)}, "attention + mask", 2),
    "guarded": (
        {"mask": additive(-math.inf, dead_rows=True), "guard": True, "groups": 2},
        "attention + mask",
        2,
    ),
}
TYPES = ["float32", "float16"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("attention")
    return functools.cache(
        lambda form, dtype: layer(Graph(dtype=dtype), **FORMS[form][0]).write(root / f"{form}-{dtype}")
    )


@pytest.fixture(scope="module")
def report(folder):
    return functools.cache(
        lambda device, *options: run_directories(
            [folder(form, dtype) for form in FORMS for dtype in TYPES], device, *options
        )
    )


def steps(folder, *options):
    plan = onnx_tc_json("inspect", folder / "model.onnx", "--target", "sm_90", *options)["steps"]
    return [step["detail"].split("_")[0] for step in plan]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", FORMS)
def test_it_is_one_generated_kernel_so_no_request_waits_for_an_engine(folder, form, dtype):
    plan = onnx_tc_json("inspect", folder(form, dtype) / "model.onnx", "--target", "sm_90")["steps"]
    assert [(step["kind"], step["detail"].split("_")[0]) for step in plan] == [
        ("library", "matmul + bias"),
        ("fused", "attention"),
        ("library", "matmul"),
    ]


@pytest.mark.parametrize(
    ("dtype", "options", "casts"), [("float16", [], 0), ("float32", ["--precision=fp16"], 2)]
)
@pytest.mark.parametrize("form", FORMS)
def test_sixteen_bits_are_one_call_on_request(folder, form, dtype, options, casts):
    plan = steps(folder(form, dtype), *CUDNN, *options, *["--finite-math"] * (form == "replaced"))
    calls = [step for step in plan if "matmul" in step or "attention" in step]
    assert calls == ["matmul + bias", FORMS[form][1], "matmul"]
    assert len(plan) - len(calls) <= FORMS[form][2] + casts


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", FORMS)
def test_it_is_right(report, form, dtype, device):
    case = report(device)[f"{form}-{dtype}"]
    assert case["passed"], case["error"]


@pytest.mark.parametrize("form", FORMS)
def test_the_call_is_right(report, form):
    case = report("cuda", *CUDNN)[f"{form}-float16"]
    assert case["passed"], case["error"]


def test_weights_that_are_an_output_keep_their_matmuls(tmp_path):
    g = layer(Graph(dtype=np.float16))
    g.outputs += [node.output[0] for node in g.nodes if node.op_type == "Softmax"]
    assert "attention" not in steps(g.write(tmp_path))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", ["scaled-operands", "guarded"])
def test_every_node_that_computes_is_in_a_step(folder, form, dtype):
    model = folder(form, dtype) / "model.onnx"
    plan = onnx_tc_json("inspect", model, "--target", "sm_90")["steps"]
    nodes = [f"{node.op_type}_{i}" for i, node in enumerate(onnx.load(model).graph.node)]
    computing = {node for node in nodes if node.split("_")[0] in ("MatMul", "Add", "Mul", "Div", "Softmax")}
    assert computing <= {node for step in plan for node in step["nodes"]}
