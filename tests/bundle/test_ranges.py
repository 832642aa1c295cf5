"""A bundle for ranges serves every shape in them with no compiler, and with the model's own bits."""

import numpy as np
import pytest
from bundles import (
    CONTROL_FLOW,
    NO_COMPILER,
    Run,
    control_flow_inputs,
    expected_of,
    export,
    network,
    network_inputs,
    with_weights,
)
from command import PROGRAM, execute, onnx_tc_json, simulator, write_model

DECODER = """g (float[batch, new, 16] x, float[batch, past, 16] cache, float[batch, "past + new"] mask)
    => (float[batch, new, 16] y, float[batch, ?, 16] present) <int64[1] one = {1}> {
    k = MatMul(x, w)
    present = Concat <axis = 1> (cache, k)
    keys = Transpose <perm = [0, 2, 1]> (present)
    scores = MatMul(x, keys)
    bias = Unsqueeze(mask, one)
    masked = Add(scores, bias)
    weights = Softmax(masked)
    y = MatMul(weights, present)
}"""


def assert_serves(folder, model, path, bundle, inputs):
    run = Run(folder, bundle, inputs, env=NO_COMPILER)
    assert (run.notices, run.report["kernels_compiled"]) == ("", 0)
    run.assert_close_to(expected_of(model, inputs))
    assert run.has_bits_of(Run(folder, path, inputs, "--symbolic"))


def test_each_edge_of_a_range_and_beyond(tmp_path):
    path, bundle = export(tmp_path, network(), "--target", "cpu", "--dim", "batch=1:40")
    for batch in (1, 2, 16, 17, 40):
        assert_serves(tmp_path, network(), path, bundle, network_inputs(batch))
    (case,) = onnx_tc_json("inspect", bundle, "--target", "cpu")["exported"]
    assert case["ranges"] == [{"name": "batch", "low": 1, "high": 40}]
    beyond = Run(tmp_path, bundle, network_inputs(600))
    assert "batch=1:40" in beyond.notices
    beyond.assert_close_to(expected_of(network(), network_inputs(600)))
    refused = Run(tmp_path, bundle, network_inputs(600), env=NO_COMPILER, status=1)
    assert "batch=1:40" in refused.report["error"]


def test_a_decoder_whose_mask_follows_from_two_ranges(tmp_path):
    model, random = with_weights(DECODER, w=(16, 16)), np.random.default_rng(0)
    ranges = ["--dim", "batch=1", "--dim", "new=1:20", "--dim", "past=0:600"]
    path, bundle = export(tmp_path, model, "--target", "cpu", *ranges)
    for new, past in [(5, 0), (1, 1), (1, 16), (20, 500), (1, 600)]:
        shapes = {"x": (1, new, 16), "cache": (1, past, 16), "mask": (1, past + new)}
        inputs = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        assert_serves(tmp_path, model, path, bundle, inputs)


def test_branches_loops_and_sizes_from_data(tmp_path):
    model = with_weights(CONTROL_FLOW, w=(8, 8))
    path, bundle = export(tmp_path, model, "--target", "cpu", "--dim", "n=1:30")
    for rows, shift in [(1, 9), (7, 0.5), (30, -0.5), (30, 9), (4, -9)]:
        assert_serves(tmp_path, model, path, bundle, control_flow_inputs(rows, shift))


@pytest.mark.parametrize("next_row", ["ReduceMean <axes = [0]> (more_values)", "Exp(x)"])
def test_a_long_loop_whose_results_grow_alike(tmp_path, next_row):
    """The keys are only appended to. In the first form, the values of the same length are read too."""
    text = f"""g (int64 n, float[1, 4] x) => (float[?, 4] all_keys, float[?, 4] all_values) {{
        all_keys, all_values, last = Loop(n, "", x, x, x)
            <body = b (int64 i, bool c, float[?, 4] keys, float[?, 4] values, float[1, 4] row)
            => (bool d, float[?, 4] more_keys, float[?, 4] more_values, float[1, 4] next) {{
            d = Identity(c)
            more_keys = Concat <axis = 0> (keys, row)
            more_values = Concat <axis = 0> (values, row)
            mean = {next_row}
            next = Sub(mean, row)
        }}>
    }}"""
    model = with_weights(text)
    path, bundle = export(tmp_path, model, "--target", "cpu", "--set", "n=10")
    inputs = {"n": np.array(40), "x": np.array([[0.5, -1, 2, 0.25]], np.float32)}
    assert_serves(tmp_path, model, path, bundle, inputs)


SHAPE_ARITHMETIC = {
    "a computed start that is negative": """
        above = Greater(x, zero)
        flags = Cast <to = 7> (above)
        count = ReduceSum(flags)
        start = Neg(count)
        tail = Slice(x, start, far)
        y = Exp(tail)""",
    "a negative size that is divided": """
        n = Shape(x)
        less = Neg(n)
        start = Div(less, three)
        tail = Slice(x, start, far)
        rest = Mod(less, three)
        pads = Concat <axis = 0> (rest, rest)
        y = Pad(tail, pads)""",
    "a sequence with an element for each of a few trips": """
        n = Size(x)
        most = Squeeze(three)
        trips = Min(n, most)
        none = SequenceEmpty()
        all = Loop(trips, "", none) <body = b (int64 i, bool c, seq(float[n]) p)
            => (bool d, seq(float[n]) q) {
            d = Identity(c)
            e = Exp(x)
            q = SequenceInsert(p, e)
        }>
        y = ConcatFromSequence <axis = 0> (all)""",
}


@pytest.mark.parametrize("name", SHAPE_ARITHMETIC)
def test_shape_arithmetic(tmp_path, name):
    constants = "float zero = {0}, int64[1] three = {3}, int64[1] far = {1000}"
    model = with_weights(f"g (float[n] x) => (float[?] y) <{constants}> {{ {SHAPE_ARITHMETIC[name]} }}")
    path, bundle = export(tmp_path, model, "--target", "cpu", "--dim", "n=1:50")
    for n in (1, 2, 7, 50):
        inputs = {"x": np.random.default_rng(n).standard_normal(n, np.float32)}
        assert_serves(tmp_path, model, path, bundle, inputs)


def test_on_the_simulated_gpu(tmp_path):
    _, bundle = export(tmp_path, network(), "--target", "sm_90", "--dim", "batch=2:20", under=simulator())
    for batch in (3, 20):
        run = Run(tmp_path, bundle, network_inputs(batch), device="cuda", under=simulator())
        assert (run.notices, run.report["kernels_compiled"]) == ("", 0)
        run.assert_close_to(expected_of(network(), network_inputs(batch)))


@pytest.mark.parametrize(
    ("dim", "status", "cause"),
    [("batch=9:3", 2, "9:3"), ("batch=1:", 2, "1:"), ("rows=1:4", 1, "rows")],
)
def test_a_range_that_makes_no_sense(tmp_path, dim, status, cause):
    command = [PROGRAM, "export", write_model(tmp_path, network()), "-o", tmp_path / "a.otc", "--dim", dim]
    assert cause in execute(*command, "--target", "cpu", status=status).stderr
    assert not (tmp_path / "a.otc").exists()
