"""Control flow, sequences, functions and data-dependent shapes: results, steps and refusals."""

import functools
import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from ops.harness import f32, fed, run_directories
from ops.programs import PROGRAMS, Program

WAYS = ["ref", "cpu", "cpu --no-fuse", "cuda"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name, program in PROGRAMS.items():
        program.write(folder / name)
    return folder


@pytest.fixture(scope="module")
def report(root):
    return functools.cache(lambda way: run_directories([root], *way.split()))


def command(verb, folder, *options, data_set=0):
    words = [os.environ["ONNX_TC"], verb, folder / "model.onnx", "--json", *options]
    if data_set is not None:
        words += ["--inputs", folder / f"test_data_set_{data_set}"]
    return json.loads(subprocess.run(words, capture_output=True, text=True).stdout)


def kinds(document):
    return [step["kind"] for step in document["steps"]]


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("way", WAYS)
def test_results(report, way, name):
    case = report(way)[name]
    assert case["passed"], case["error"]


@pytest.mark.parametrize(
    ("name", "data_set", "expected"),
    [
        ("if_on_an_input", 1, ["fused"]),
        ("if_on_a_shape", 0, ["fused"]),
        ("constant_loop", 0, ["fused"]),
        ("if_on_data", 0, ["fused", "host", "fused", "fused"]),
        ("while_loop", 0, ["fused", "host"]),
        ("counted_loop", 4, ["fused"] * 3),
    ],
)
def test_steps(root, name, data_set, expected):
    assert kinds(command("inspect", root / name, "--target", "sm_90", data_set=data_set)) == expected


def test_a_long_stack_is_not_copied_part_by_part(root):
    assert len(kinds(command("inspect", root / "long_stack", "--target", "cpu"))) <= 32


def test_work_before_a_host_step_is_not_repeated_after_it(root):
    steps = command("inspect", root / "kernels_around_host_steps", "--target", "cpu")["steps"]
    assert sum("Sigmoid_0" in step["nodes"] for step in steps) == 1
    assert [step["detail"] for step in steps if step["kind"] == "host"] == ["NonZero"]


@pytest.mark.parametrize("device", ["ref", "cpu"])
def test_a_loop_is_timed_and_verified(root, device):
    timed = command("bench", root / "while_loop", "--device", device, "--iterations", "2")
    assert len(timed["steps"]) == 2 and all(step["time_ms"] > 0 for step in timed["steps"])
    assert command("run", root / "while_loop", "--device", device, "--verify")["verified"]


def test_random_inputs_may_decide_a_shape_by_their_data(root):
    outputs = command("run", root / "kernels_around_host_steps", "--dim", "N=4", data_set=None)["outputs"]
    assert 50 < outputs[0]["shape"][0] < 150


def test_each_iteration_draws_other_numbers_and_the_seed_repeats_them(tmp_path):
    folder = Program(
        """g (int64 n) => (float[?] y) {
          y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[1] r) {
            d = Identity(c)
            r = RandomUniform<shape = [1]>()
          }>
        }""",
        (fed(40),),
    ).write(tmp_path / "m", with_results=False)

    def draw(device, seed):
        command("run", folder, "--device", device, "--seed", seed, "--output-dir", tmp_path)
        return np.load(tmp_path / "output_0.npy").ravel().tolist()

    assert len(set(draw("cpu", "1") + draw("cpu", "2"))) == 80
    assert draw("cpu", "1") == draw("ref", "1")


def test_sparse_constants_are_written_out(tmp_path):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    by_position = helper.make_sparse_tensor(values, numpy_helper.from_array(fed([1, 5], np.int8)), [2, 3])
    by_axes = helper.make_sparse_tensor(values, numpy_helper.from_array(fed([[0, 0], [1, 1]])), [2, 3])
    nodes = [
        helper.make_node("Constant", [], ["c"], sparse_value=by_axes),
        helper.make_node("Sub", ["w", "c"], ["y"]),
    ]
    outputs = [helper.make_empty_tensor_value_info("y")]
    graph = helper.make_graph(nodes, "g", [], outputs, sparse_initializer=[by_position])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), tmp_path / "model.onnx")
    command("run", tmp_path, "--output-dir", tmp_path, data_set=None)
    assert np.load(tmp_path / "output_0.npy").tolist() == [[-5, 5, 0], [0, -7, 7]]


@pytest.mark.parametrize("inputs", ["", ", float[300] k, float[300] k"])
def test_the_last_initializer_of_a_name_counts_also_in_a_bundle(tmp_path, inputs):
    model = Program(f"g (float[300] x{inputs}) => (float[300] y) {{ y = Add(x, k) }}").model()
    x, first, last = f32(3, 300)
    model.graph.initializer.extend(numpy_helper.from_array(values, "k") for values in (first, last))
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)
    command("export", tmp_path, "--target", "cpu", "-o", tmp_path / "model.otc", data_set=None)
    for name in ("model.onnx", "model.otc"):
        folder = tmp_path / f"of_{name}"
        options = ["--device", "cpu", "--input", f"x={tmp_path}/x.npy", "--output-dir", folder]
        subprocess.run([os.environ["ONNX_TC"], "run", tmp_path / name, *options], check=True)
        assert np.array_equal(np.load(folder / "output_0.npy"), x + last)


GROWING_ROWS = """g (int64 n, float[1] x) => (float[?] y, float[?,?] all) {
  y, all = Loop(n, "", x) <body = b (int64 i, bool c, float[?] p) => (bool d, float[?] q, float[?] r) {
    d = Identity(c)
    q = Concat<axis = 0>(p, x)
    r = Identity(q)
  }>
}"""
LOOKUPS = """g (int64 n, float[10] x) => (float[?] y) {
  y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float r) {
    d = Identity(c)
    r = Gather(x, i)
  }>
}"""
REFUSALS = [
    ("a scan output changed", GROWING_ROWS, fed(3), f32(1)),
    ("iteration 1: a scan output changed from float32[2] to float32[3]", GROWING_ROWS, fed(30), f32(1)),
    (
        "iteration 10: node 'Loop_0/body/Gather_1' (Gather): an index is out of range",
        LOOKUPS,
        fed(30),
        f32(10),
    ),
    ("output 'y' is a sequence", "g (float[2] x) => (float[2] y) { y = SequenceConstruct(x) }", f32(2)),
    (
        "expected a tensor, got a sequence",
        "g (float[2] x) => (float[2] y) { s = SequenceConstruct(x) y = Neg(s) }",
        f32(2),
    ),
    (
        "'position': expected at most 0, got 1",
        "g (float[2] x, int64 i) => (float[2] y) { s = SequenceConstruct(x) y = SequenceAt(s, i) }",
        f32(2),
        fed(1),
    ),
    (
        "expected one bool as the condition, got bool[2]",
        """g (bool[2] c) => (bool[2] y) { y = If(c) <then_branch = a () => (bool[2] t) { t = Not(c) },
                                                     else_branch = b () => (bool[2] u) { u = Not(c) }> }""",
        np.array([True, True]),
    ),
    (
        "node 'If_0/else_branch/Odd_0' (Odd): the operator is not supported\nnode 'Even_1'",
        """g (bool c) => (bool y) { z = If(c) <then_branch = a () => (bool t) { t = Not(c) },
                                               else_branch = b () => (bool u) { u = Odd(c) }>
                                    y = Even(z) }""",
        True,
    ),
    (
        "the function calls itself",
        """g (float x) => (float y) { y = own.F(x) }
           <domain: "own", opset_import: ["own": 1]> F (a) => (b) { b = own.F(a) }""",
        np.float32(1),
    ),
]


@pytest.mark.parametrize("refusal", REFUSALS, ids=lambda refusal: refusal[0][:40])
def test_refusal(tmp_path, refusal):
    message, text, *feed = refusal
    folder = Program(text, feed).write(tmp_path / "m", with_results=False)
    assert message in command("run", folder, "--device", "cpu")["error"]
