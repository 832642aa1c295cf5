"""Runs that go into the caller's CUDA graph. test_gpu.py runs this file under the simulator, which ends the
process at any call that CUDA forbids during a capture, and at a replay whose memory has gone."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import byref, c_ulonglong, c_void_p

import numpy as np
import onnx_tc
import pytest
from cuda_tensor import CudaTensor, open_gpu
from numpy.testing import assert_allclose, assert_array_equal
from onnx_tc import _core

GLOBAL_MODE = 0  # as in torch.cuda.graph
SOURCE = """
def scaled(float(M, N) A, float S) -> (Y) { Y(m, n) = A(m, n) * S }
def rows(float(M, N) A, int64(K) Rows) -> (Y) { Y(k, n) = A(Rows(k), n) }
"""


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


W = floats(8, 8)


class Graph:
    def __init__(self, gpu):
        self.gpu, self.stream, self.executable = gpu, gpu.stream(), c_void_p()

    @contextmanager
    def capture(self):
        gpu, stream, graph = self.gpu, c_void_p(self.stream), c_void_p()
        gpu.call("cuStreamBeginCapture_v2", stream, GLOBAL_MODE)
        try:
            yield self.stream
        finally:
            gpu.call("cuStreamEndCapture", stream, byref(graph))
            gpu.cleanup.callback(gpu.call, "cuGraphDestroy", graph)
        gpu.call("cuGraphInstantiateWithFlags", byref(self.executable), graph, c_ulonglong(0))
        gpu.cleanup.callback(gpu.call, "cuGraphExecDestroy", self.executable)

    def replay(self):
        self.gpu.call("cuGraphLaunch", self.executable, c_void_p(self.stream))
        self.gpu.call("cuStreamSynchronize", c_void_p(self.stream))


@pytest.fixture
def gpu():
    with open_gpu() as opened:
        yield opened


@pytest.fixture
def session_of(tmp_path):
    def session_of(name, **options):
        if f"def {name}" not in SOURCE:
            return onnx_tc.Session(f"{os.environ['MODELS']}/{name}/model.onnx", "cuda", **options)
        (tmp_path / "model.tc").write_text(SOURCE)
        return onnx_tc.Session(tmp_path / "model.tc", "cuda", definition=name, **options)

    return session_of


def on_gpu(gpu, **arrays):
    return {name: CudaTensor(gpu, array) for name, array in arrays.items()}


def captured(gpu, session, feeds, out):
    graph = Graph(gpu)
    with graph.capture() as stream:
        session.run(None, feeds, out=out, stream=stream)
    return graph


def expect_layer(graph, feeds, out, seed):
    x = floats(*feeds["x"].host.shape, seed=seed)
    feeds["x"].write(x)
    graph.replay()
    assert_allclose(out["y"].numpy(), -np.exp(x) @ W, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("earlier_runs", [1, 3], ids=["before its own graph", "after its own graph"])
def test_each_replay_reads_the_inputs_anew(gpu, session_of, order, earlier_runs):
    session, zeros = session_of("layer"), np.zeros((12, 8), np.float32, order)
    feeds, out = on_gpu(gpu, x=zeros, w=W), on_gpu(gpu, y=zeros)
    for _ in range(earlier_runs):
        session.run(None, feeds, stream=gpu.stream())
    graph = captured(gpu, session, feeds, out)
    assert not out["y"].numpy().any()
    for seed in (1, 2):
        expect_layer(graph, feeds, out, seed)


def test_a_graph_outlasts_all_that_the_session_does_afterwards(gpu, session_of, monkeypatch):
    """More shapes than it keeps plans for, each with more intermediates and staging than the last."""
    monkeypatch.delenv("ONNX_TC_SEPARATE_BUFFERS")
    session, zeros = session_of("layer"), np.zeros((17, 8), np.float32, "F")
    feeds, out = on_gpu(gpu, x=zeros, w=W), on_gpu(gpu, y=zeros)
    session.run(None, feeds)
    graph = captured(gpu, session, feeds, out)
    for rows in range(18, 100, 4):
        larger = np.ones((rows, 8), np.float32, "F")
        session.run(None, on_gpu(gpu, x=larger, w=W), out=on_gpu(gpu, y=larger))
    expect_layer(graph, feeds, out, 1)


def test_two_runs_in_one_graph_each_keep_their_number(gpu, session_of):
    session, graph = session_of("scaled"), Graph(gpu)
    a, y = CudaTensor(gpu, W), CudaTensor(gpu, W)
    session.run(None, {"A": a, "S": 1.0})
    with graph.capture() as stream:
        session.run(None, {"A": a, "S": 2.0}, out={"Y": y}, stream=stream)
        session.run(None, {"A": y, "S": -4.0}, out={"Y": a}, stream=stream)
    session.run(None, {"A": a, "S": 5.0})
    graph.replay()
    graph.replay()
    assert_array_equal(a.numpy(), 64 * W)


def test_a_library_call_that_reads_its_addresses_from_a_table(gpu, session_of):
    """No stride describes these batches. Runs and replays take turns, each with an output of its own."""
    session, a, b = session_of("batches"), floats(2, 1, 16, 16), floats(1, 3, 16, 16)
    feeds, ours, theirs = on_gpu(gpu, a=a, b=b), on_gpu(gpu, y=0 * a @ b), on_gpu(gpu, y=0 * a @ b)
    session.run(None, feeds, out=ours)
    graph = captured(gpu, session, feeds, theirs)
    for scale in (2, 3, 4):
        feeds["a"].write(scale * a)
        session.run(None, feeds, out=ours)
        graph.replay()
        for out in (ours, theirs):
            assert_allclose(out["y"].numpy(), scale * a @ b, atol=1e-4)


def loop_of(x):
    sums = x + np.arange(80, dtype=np.float32).cumsum()[:, None]
    return {"y": sums[-1], "all": -sums}


def test_a_loop_of_known_length(gpu, session_of):
    session, x = session_of("loop"), np.float32([1, 2, 3, 4])
    feeds, out = on_gpu(gpu, x=x), on_gpu(gpu, **loop_of(0 * x))
    session.run(None, feeds, out=out)
    graph = captured(gpu, session, feeds, out)
    for values in (2 * x, -x):
        assert_array_equal(session.run(None, {"x": x})[1], loop_of(x)["all"])
        feeds["x"].write(values)
        graph.replay()
        for name, expected in loop_of(values).items():
            assert_array_equal(out[name].numpy(), expected)


@pytest.mark.parametrize("name", ["layer", "loop"])
def test_outputs_that_are_allocated_during_the_capture(gpu, session_of, name):
    """As for PyTorch, whose CPU build cannot make such tensors."""
    x = np.float32([1, 2, 3, 4]) if name == "loop" else floats(12, 8)
    expected = list(loop_of(x).values()) if name == "loop" else [-np.exp(x) @ W]
    session, graph = session_of(name), Graph(gpu)
    tensors = on_gpu(gpu, x=x) | (on_gpu(gpu, w=W) if name == "layer" else {})
    pool = [CudaTensor(gpu, 0 * array) for array in 2 * expected]

    def allocate(_):
        tensor = pool.pop(0)
        return tensor, tensor.__dlpack__(stream=graph.stream)

    def run():
        feeds = {key: tensor.__dlpack__(stream=graph.stream) for key, tensor in tensors.items()}
        return _core.run(session._handle, feeds, None, allocate, graph.stream)

    run()
    with graph.capture():
        results = run()
    graph.replay()
    for result, array in zip(results, expected, strict=True):
        assert_allclose(result.numpy(), array, rtol=1e-5, atol=1e-5)


def test_a_wait_reports_an_index_that_a_replay_found_out_of_range(gpu, session_of):
    session, feeds, out = session_of("rows"), on_gpu(gpu, A=W, Rows=np.array([1])), on_gpu(gpu, Y=W[:1])
    session.run(None, feeds, out=out)
    graph = captured(gpu, session, feeds, out)
    session.wait()
    feeds["Rows"].write([8])
    graph.replay()
    with pytest.raises(onnx_tc.Error, match="out of range"):
        session.wait()
    feeds["Rows"].write([7])
    graph.replay()
    session.wait()
    assert_array_equal(out["Y"].numpy(), W[7:])


def expect_refusal(gpu, session, feeds, out, reason):
    with pytest.raises(onnx_tc.Error, match=f"the run cannot be captured into a CUDA graph: .*{reason}"):
        captured(gpu, session, feeds, out)


def test_a_refusal_names_its_cause_and_spoils_nothing(gpu, session_of):
    session, feeds, out = session_of("layer"), on_gpu(gpu, x=floats(12, 8), w=W), on_gpu(gpu, y=floats(12, 8))
    expect_refusal(gpu, session, feeds, out, "these shapes have not run yet")
    session.compile(dims={"n": 12})
    expect_refusal(gpu, session, feeds, out, "these shapes have not run yet")
    session.run(None, feeds)
    expect_refusal(gpu, session, feeds | {"w": W}, out, "input 'w' is in host memory")
    expect_refusal(gpu, session, feeds, {}, "output 'y' goes to host memory")
    expect_refusal(gpu, session, feeds, {"y": floats(12, 8)}, "output 'y' goes to host memory")
    session.carry("y", "x")
    expect_refusal(gpu, session, feeds, out, "output 'y' is carried")
    session.carry("y", None)
    expect_layer(captured(gpu, session, feeds, out), feeds, out, 1)


@pytest.mark.parametrize(
    ("name", "reason"), [("nonzero", "the host must read a value"), ("random", "draws random numbers")]
)
def test_a_model_that_a_replay_would_get_wrong(gpu, session_of, name, reason):
    session, feeds = session_of(name), on_gpu(gpu, x=floats(3))
    (y,) = session.run(None, feeds)
    expect_refusal(gpu, session, feeds, on_gpu(gpu, y=y), reason)
    assert session.run(None, feeds)[0].shape == y.shape


@pytest.mark.parametrize("on_another_thread", [False, True])
def test_a_session_leaves_the_capture_of_another_stream_alone(gpu, session_of, on_another_thread):
    def open_run_and_close():
        session = session_of("scaled")
        results = [session.run(None, {"A": W, "S": 2.0})[0] for _ in range(3)]
        del session
        gc.collect()
        return results

    with ThreadPoolExecutor() as pool, Graph(gpu).capture():
        results = pool.submit(open_run_and_close).result() if on_another_thread else open_run_and_close()
    assert_array_equal(results, [2 * W] * 3)


@pytest.mark.parametrize("no_cuda_graphs", [False, True])
def test_its_own_graphs_can_be_turned_off(gpu, session_of, no_cuda_graphs):
    x = np.float32([1, 2, 3, 4])
    for name, feeds, expected in [("scaled", {"A": W, "S": 2.0}, 2 * W), ("loop", {"x": x}, loop_of(x)["y"])]:
        session, before = (
            session_of(name, no_cuda_graphs=no_cuda_graphs),
            gpu.driver.otc_double_captures_begun(),
        )
        for _ in range(3):
            assert_array_equal(session.run(None, feeds)[0], expected)
        assert (gpu.driver.otc_double_captures_begun() == before) == no_cuda_graphs
