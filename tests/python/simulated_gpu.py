"""Tensors on the GPU, and streams. test_gpu.py runs this file under the simulator."""

import ctypes
import gc
import os
import sys
from types import SimpleNamespace

import numpy as np
import onnx_tc
import pytest
from cuda_tensor import CudaTensor, open_gpu
from numpy.testing import assert_array_equal
from onnx_tc import _core

A = np.arange(12, dtype=np.float32).reshape(4, 3)
ZEROS = np.zeros_like(A)
SOURCE = """
def difference(float(M, N) A, float(M, N) B) -> (Y) { Y(m, n) = A(m, n) - B(m, n) }
def rows(float(M, N) A, int64(K) Rows) -> (Y) { Y(k, n) = A(Rows(k), n) }
"""


@pytest.fixture
def gpu():
    with open_gpu() as opened:
        yield opened


@pytest.fixture
def session_of(tmp_path):
    (tmp_path / "model.tc").write_text(SOURCE)
    return lambda name, device="cuda": onnx_tc.Session(tmp_path / "model.tc", device, definition=name)


def test_arrays_on_the_host(session_of):
    session = session_of("difference")
    results = [session.run(None, {"A": k * A, "B": A})[0] for k in range(3)]
    assert session.device == "cuda:0" and "simulated" in session.device_detail
    assert_array_equal(results, [-A, ZEROS, A])


def test_a_stream_is_given_the_work_and_is_not_awaited(gpu, session_of):
    session, stream = session_of("difference"), gpu.stream()
    a, b = CudaTensor(gpu, 3 * A), CudaTensor(gpu, A)
    outputs = [CudaTensor(gpu, ZEROS) for _ in range(3)]
    for y in outputs:
        before = gpu.use_of(stream)
        assert session.run(None, {"A": a, "B": b}, out={"Y": y}, stream=stream) == [y]
    assert gpu.use_of(stream) == (before[0] + 1, before[1])
    session.wait()
    assert_array_equal([y.numpy() for y in outputs], [2 * A] * 3)
    assert a.streams == [stream] * 3


def test_a_counted_loop_does_not_wait_for_its_iterations(gpu):
    session, stream = onnx_tc.Session(os.environ["LOOP_MODEL"], "cuda"), gpu.stream()

    def use_by(iterations):
        before = gpu.use_of(stream)
        session.run(None, {"n": np.array(iterations), "x": np.ones((2, 8), np.float32)}, stream=stream)
        return np.subtract(gpu.use_of(stream), before)

    _, _, short, long = map(use_by, (67, 195, 67, 195))
    assert long[1] == short[1] and long[0] > short[0]


def run_on_temporaries(gpu, session, stream):
    """The addresses of the three tensors, to which nothing else refers afterwards."""
    a, b, y = CudaTensor(gpu, 3 * A), CudaTensor(gpu, A), CudaTensor(gpu, ZEROS)
    session.run(None, {"A": a, "B": b}, out={"Y": y}, stream=stream)
    return {tensor.pointer.value for tensor in (a, b, y)}


@pytest.mark.parametrize("end", ["wait", "run on the host", "run after the stream is idle", "close"])
def test_temporaries_live_until_their_run_has_ended(gpu, session_of, end):
    session, stream = session_of("difference"), gpu.stream()
    session.run(None, {"A": A, "B": A})
    used = run_on_temporaries(gpu, session, stream) | run_on_temporaries(gpu, session, stream)
    assert not gpu.dropped
    if end == "wait":
        session.wait()
    elif end == "run on the host":
        session.run(None, {"A": A, "B": A})
    elif end == "close":
        del session
    else:
        gpu.call("cuStreamSynchronize", ctypes.c_void_p(stream))
        run_on_temporaries(gpu, session, stream)
    assert set(gpu.dropped) == used


def test_a_host_that_runs_ahead_holds_only_the_latest_runs(gpu, session_of):
    session, stream = session_of("difference"), gpu.stream()
    session.run(None, {"A": A, "B": A})
    _, waits = gpu.use_of(stream)
    runs = [run_on_temporaries(gpu, session, stream) for _ in range(40)]
    assert set(gpu.dropped) == set().union(*runs[:-16])
    assert gpu.use_of(stream)[1] == waits


def test_a_run_that_fails_late_still_holds_its_tensors(gpu, session_of):
    session, stream = session_of("difference"), gpu.stream()
    feeds = {
        "A": CudaTensor(gpu, np.asfortranarray(A)),
        "B": CudaTensor(gpu, A),
    }  # the first is copied at once
    with pytest.raises(onnx_tc.Error, match="it is bound to"):
        session.run(None, feeds, out={"Y": CudaTensor(gpu, A[:1])}, stream=stream)
    del feeds
    gc.collect()
    assert not gpu.dropped
    session.wait()
    assert len(gpu.dropped) == 3


def test_outputs_that_are_allocated_on_the_gpu(gpu, session_of):
    """As for PyTorch, whose CPU build cannot make such tensors."""

    def allocate(described):
        tensor = CudaTensor(gpu, np.zeros(described[1], described[0]))
        return tensor, tensor.__dlpack__(stream=stream)

    session, stream = session_of("difference"), gpu.stream()
    tensors = {"A": CudaTensor(gpu, 3 * A), "B": CudaTensor(gpu, A)}
    feeds = {name: tensor.__dlpack__(stream=stream) for name, tensor in tensors.items()}
    for _ in range(3):
        before = gpu.use_of(stream)
        (y,) = _core.run(session._handle, feeds, None, allocate, stream)
        assert_array_equal(y.numpy(), 2 * A)
    assert gpu.use_of(stream) == (before[0] + 1, before[1])


def test_a_comprehension_runs_where_its_tensors_are(gpu):
    a = CudaTensor(gpu, np.asfortranarray(3 * A))
    assert_array_equal(onnx_tc.define(SOURCE, "difference")(a, A), 2 * A, strict=True)
    assert a.streams == [1]


def test_the_wrong_device(gpu, session_of):
    with pytest.raises(onnx_tc.Error, match="input 'A': the tensor is on cuda:0, but the session is on cpu"):
        session_of("difference", "cpu").run(None, {"A": CudaTensor(gpu, A), "B": A})


def test_no_failure_goes_unseen(gpu, session_of, monkeypatch):
    session, stream, out = session_of("rows"), gpu.stream(), {"Y": CudaTensor(gpu, A[:1])}
    feeds = {"A": CudaTensor(gpu, A), "Rows": CudaTensor(gpu, np.array([4]))}
    for options in ({}, {"out": out}, {"stream": stream}):
        with pytest.raises(onnx_tc.Error, match="out of range"):
            session.run(None, feeds, **options)
    session.run(None, feeds, out=out, stream=stream)
    with pytest.raises(onnx_tc.Error, match="out of range"):
        session.wait()
    session.run(None, feeds, out=out, stream=stream)
    seen = SimpleNamespace()
    monkeypatch.setattr(sys, "unraisablehook", lambda event: setattr(seen, "error", event.exc_value))
    del session
    gc.collect()
    assert "out of range" in str(seen.error)


def test_a_model_whose_shapes_depend_on_data(gpu):
    session, stream = onnx_tc.Session(os.environ["NONZERO_MODEL"], "cuda"), gpu.stream()
    for values in ([0, 1, 2], [3, 0, 0], [1, 1, 1]):
        x = np.array(values, np.float32)
        assert_array_equal(session.run(None, {"x": CudaTensor(gpu, x)}, stream=stream)[0], np.nonzero(x))


def test_one_cuda_graph_serves_every_length_of_a_carried_cache(gpu):
    sessions = [onnx_tc.Session(os.environ["DECODER"], device) for device in ("cuda", "ref")]
    feeds, stream = {f"past.{i}": np.ones((1, 2, 20, 16), np.float32) for i in range(2)}, gpu.stream()
    logits, recorded = CudaTensor(gpu, np.zeros((1, 1, 96), np.float32)), []
    for session in sessions:
        session.carry()
    for token in range(12):
        feeds["input_ids"] = np.array([[token]])
        sessions[0].run(["logits"], feeds, out={"logits": logits}, stream=stream)
        sessions[0].wait()
        np.testing.assert_allclose(logits.numpy(), sessions[1].run(["logits"], feeds)[0], atol=1e-4)
        recorded.append(gpu.driver.otc_double_graphs_made())
        feeds = {}
    assert recorded[0] < recorded[4] == recorded[-1]
