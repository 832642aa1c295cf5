"""A decoder's cache stays in the session, and gives what feeding it back to ONNX Runtime gives."""

import sys
import textwrap

import numpy as np
import onnx
import onnx_tc
import onnxruntime
import pytest
from cli.command import execute
from fusion.decoders import WORDS, empty_cache, write_decoder
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_decoder(tmp_path_factory.mktemp("decoder"))


def generation(model, lengths, batch=1):
    """The tokens of each step, and all of ONNX Runtime's outputs."""
    peer, rng, cache = onnxruntime.InferenceSession(model), np.random.default_rng(0), empty_cache(batch)
    for length in lengths:
        ids = rng.integers(0, WORDS, (batch, length))
        outputs = peer.run(None, {"input_ids": ids} | cache)
        cache = dict(zip(cache, outputs, strict=False))
        yield ids, outputs


def carrying(model):
    session = onnx_tc.Session(model, "cpu")
    session.carry()
    return session


@pytest.mark.parametrize("batch", [1, 3])
def test_generation_across_a_move_of_the_cache(model, batch):
    session, start = carrying(model), empty_cache(batch)
    for ids, expected in generation(model, [505, *[1] * 10, 30, 1], batch):
        *presents, logits = session.run(None, {"input_ids": ids} | start)
        start = {}
        assert presents == [None] * 4
        assert_allclose(logits, expected[-1], atol=1e-4)


def test_a_present_that_is_asked_for_is_the_callers_own(model):
    session, start, kept = carrying(model), empty_cache(), []
    for ids, expected in generation(model, [5, 1, 1, 2]):
        kept.append((session.run(["present.1"], {"input_ids": ids} | start)[0], expected[1]))
        start = {}
    for actual, expected in kept:
        assert_allclose(actual, expected, atol=1e-5)


def test_a_given_past_starts_anew_and_is_left_alone(model):
    session, steps = carrying(model), list(generation(model, [9, 1, 1]))
    cache = {name: array.copy() for name, array in zip(empty_cache(), steps[0][1], strict=False)}
    for _ in range(2):
        session.run(None, {"input_ids": steps[1][0]} | cache)
        assert_allclose(session.run(["logits"], {"input_ids": steps[2][0]})[0], steps[2][1][-1], atol=1e-4)
    assert_array_equal(list(cache.values()), steps[0][1][:-1])


def test_a_run_that_fails_leaves_the_state(model):
    session, (first, second) = carrying(model), generation(model, [9, 1])
    session.run(None, {"input_ids": first[0]} | empty_cache())
    for ids in ([[WORDS]], [[1], [2]]):
        with pytest.raises(onnx_tc.Error):
            session.run(None, {"input_ids": np.array(ids)})
    assert_allclose(session.run(["logits"], {"input_ids": second[0]})[0], second[1][-1], atol=1e-4)


@pytest.mark.parametrize("call", ["refused run", "compile", "tune", "bench"])
def test_other_calls_leave_the_state(model, tmp_path, call):
    session, (first, second) = carrying(model), generation(model, [9, 1])
    session.run(None, {"input_ids": first[0]} | empty_cache())
    if call == "refused run":
        with pytest.raises(onnx_tc.Error):
            session.run(None, {"input_ids": first[0]} | empty_cache(dtype=np.float64))
    elif call == "tune":
        session.tune(tmp_path / "t.json", budget=0.1)
    else:
        getattr(session, call)()
    assert_allclose(session.run(["logits"], {"input_ids": second[0]})[0], second[1][-1], atol=1e-4)


def test_a_bundle_carries_without_compiling(model, tmp_path):
    carrying(model).export(tmp_path / "m.otc", dims={"batch": 1, "tokens": (1, 16), "past": (0, 64)})
    session, start = carrying(tmp_path / "m.otc"), empty_cache()
    for ids, expected in generation(model, [9, 1, 1]):
        assert_allclose(session.run(["logits"], {"input_ids": ids} | start)[0], expected[-1], atol=1e-4)
        start = {}
    assert session.kernels_compiled == 0


def write(path, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 24]> {graph}'), path)
    return path


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter(tmp_path, mode):
    graph = f"""g (float[2, 3, 8, 4] cache, float[2, 3, n, 4] x, int64[2] at)
        => (float[2, 3, 8, 4] new_cache, float[] y) {{
        doubled = Add(x, x)
        new_cache = TensorScatter<mode = "{mode}">(cache, doubled, at)  y = Neg(new_cache) }}"""
    session, rng = carrying(write(tmp_path / "m.onnx", graph)), np.random.default_rng(0)
    cache = rng.random((2, 3, 8, 4), np.float32)
    start = {"cache": cache.copy()}
    for count, at in [(3, [0, 2]), (1, [3, 5]), (2, [4, 7 if mode == "circular" else 6])]:
        x = rng.random((2, 3, count, 4), np.float32)
        for b in range(2):
            cache[b][:, (at[b] + np.arange(count)) % 8] = 2 * x[b]
        assert_array_equal(session.run(["y"], {"x": x, "at": np.array(at)} | start)[0], -cache)
        start = {}
    if mode == "linear":
        with pytest.raises(onnx_tc.Error, match="range"):
            session.run(None, {"x": x + 1, "at": np.array([0, 7])})
        assert_array_equal(session.run(["y"], {"x": x, "at": np.array(at)})[0], -cache)


def test_a_cache_that_outgrows_memory(tmp_path):
    graph = """g (float[p, 1024] past, float[1, 1024] x, int64[2] shape)
        => (float[q, 1024] present, float[] total) {
        rows = Expand(x, shape)
        present = Concat<axis = 0>(past, rows)  total = ReduceSum<keepdims = 0>(present) }"""
    program = """
        import resource, sys, numpy as np, onnx_tc, pytest
        session = onnx_tc.Session(sys.argv[1], "cpu", threads=1)
        session.carry()
        def add(rows, **start):
            feeds = {"x": np.ones((1, 1024), "f"), "shape": np.array([rows, 1024])}
            return session.run(["total"], feeds | start)[0]
        assert add(3, past=np.ones((2, 1024), "f")) == 5 * 1024
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        with pytest.raises(onnx_tc.Error, match="memory"):
            add(3 << 20)
        assert add(2) == 7 * 1024
    """
    execute(sys.executable, "-c", textwrap.dedent(program), write(tmp_path / "m.onnx", graph))


def test_names_are_needed_where_none_pair(tmp_path):
    session = onnx_tc.Session(
        write(tmp_path / "m.onnx", "g (float[2] a) => (float[2] b) { b = Add(a, a) }"), "cpu"
    )
    with pytest.raises(onnx_tc.Error, match="needs their names"):
        session.carry()
    session.carry("b", "a")
    session.run(None, {"a": np.float32([1, 2])})
    assert_array_equal(session.run(["b"], {})[0], [4, 8])
