"""One session on sizes that change at every call."""

import numpy as np
import onnx_tc
import onnxruntime
import pytest
from cli.command import EXAMPLE, parse_model
from numpy.testing import assert_allclose

MODEL = EXAMPLE / "model.onnx"
SHAPES = [(2, 7), (1, 1), (3, 17), (1, 16), (17, 2), (2, 33), (4, 3)]


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_TC_CACHE", str(tmp_path / "cache"))


def text(session, shape):
    ids, mask = (port.name for port in session.get_inputs())
    return {ids: np.random.default_rng(shape).integers(0, 20, shape), mask: np.ones(shape, np.int64)}


def test_the_bits_do_not_depend_on_earlier_shapes():
    forwards, backwards = (onnx_tc.Session(MODEL, "cpu") for _ in range(2))
    results = {shape: forwards.run(None, text(forwards, shape))[0] for shape in SHAPES}
    peer = onnxruntime.InferenceSession(MODEL)
    for shape in reversed(SHAPES):
        assert backwards.run(None, text(peer, shape))[0].tobytes() == results[shape].tobytes()
        assert_allclose(results[shape], peer.run(None, text(peer, shape))[0], rtol=1e-3, atol=1e-5)


@pytest.mark.usefixtures("empty_cache")
def test_no_request_compiles_after_its_range_is_compiled():
    session = onnx_tc.Session(MODEL, "cpu")
    session.compile(dims={"batch": (1, 17), "sequence": (1, 33)})
    ahead = session.kernels_compiled
    for shape in SHAPES:
        session.run(None, text(session, shape))
    assert session.kernels_compiled == ahead > 0


def test_a_range_is_exported(tmp_path, monkeypatch):
    session = onnx_tc.Session(MODEL, "cpu")
    session.export(tmp_path / "a.otc", dims={"batch": (2, 3), "sequence": (7, 33)})
    requests = [text(session, shape) for shape in [(3, 7), (2, 33)]]
    expected = [session.run(None, feeds)[0].tobytes() for feeds in requests]
    monkeypatch.setenv("CC", "/nonexistent/cc")
    bundle = onnx_tc.Session(tmp_path / "a.otc", "cpu")
    assert [bundle.run(None, feeds)[0].tobytes() for feeds in requests] == expected


def test_sizes_that_contradict_each_other_are_refused_between_good_ones():
    model = parse_model("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    session = onnx_tc.Session(model.SerializeToString(), "cpu")
    ones = np.ones(9, np.float32)
    for _ in range(2):
        assert session.run(None, {"a": ones[:5], "b": ones[:5]})[0].tolist() == [2] * 5
        with pytest.raises(onnx_tc.Error, match=r"\[5\] and \[6\]"):
            session.run(None, {"a": ones[:5], "b": ones[:6]})


@pytest.mark.usefixtures("empty_cache")
def test_a_comprehension_keeps_its_kernel_when_sizes_change(tmp_path):
    source = """def blur(float(N, W) X) -> (Y) {
        Y(n, w) +=! (w + k >= 1 && w + k <= W ? X(n, w + k - 1) : 0) / W where w in 0:W, k in 0:3
    }"""
    (tmp_path / "blur.tc").write_text(source)
    session = onnx_tc.Session(tmp_path / "blur.tc", "cpu")
    for shape in [(20, 40), (33, 17), (17, 512), (100, 99)]:
        x = np.random.default_rng(shape).random(shape, np.float32)
        padded = np.pad(x, ((0, 0), (1, 1)))
        expected = (padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) / shape[1]
        assert_allclose(session.run(None, {"X": x})[0], expected, rtol=1e-5)
    assert session.kernels_compiled == 1


def test_a_pool_pads_any_number_of_rows():
    model = parse_model("""g (float[1,3,H,43] x) => (float[1,3,?,22] y) {
      y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)
    }""")
    session = onnx_tc.Session(model.SerializeToString(), "cpu")
    for height in (9, 12, 2, 1):
        x = np.random.default_rng(height).standard_normal((1, 3, height, 43), np.float32)
        x[0, 1, 0, 20] = np.nan
        padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=-np.inf)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, ::2, ::2]
        assert np.array_equal(session.run(None, {"x": x})[0], windows.max((4, 5)), equal_nan=True)


def test_padding_reads_nothing_beside_its_operand():
    model = parse_model("""g (float[9,W] table, int64[N] ids) => (float[?,?] y) {
      pads = Constant<value_ints = [3, 1, 3, 2]>()
      rows = Gather(table, ids)
      y = Pad(rows, pads)
    }""")
    table = np.arange(360, dtype=np.float32).reshape(9, 40)
    ids = np.full(256, 1000)  # out of range, so that reading a neighbour is an error
    start = 64 - ids.ctypes.data % 64 // 8  # aligned, so that it is read in place
    ids = ids[start : start + 20]
    ids[:] = np.arange(20) % 9
    (y,) = onnx_tc.Session(model.SerializeToString(), "cpu").run(None, {"table": table, "ids": ids})
    assert np.array_equal(y, np.pad(table[ids], ((3, 3), (1, 2))))
