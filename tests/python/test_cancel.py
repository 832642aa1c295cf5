"""Ctrl-C and RunOptions.terminate stop a call that would not end, and the session goes on working."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import onnx_tc
import pytest
from cli.command import COUNTED_LOOP, ENDLESS, WHILE_LOOP, parse_model
from numpy.testing import assert_array_equal

X = np.float32([1, 2, 3])
LOOPS = pytest.mark.parametrize("graph", [COUNTED_LOOP, WHILE_LOOP], ids=["counted", "while"])
DEVICES = pytest.mark.parametrize("device", ["cpu", "ref"])


def warm_session(graph, device="cpu"):
    session = onnx_tc.Session(parse_model(graph).SerializeToString(), device)
    assert_works(session)
    return session


def assert_works(session, options=None):
    assert_array_equal(session.run(None, {"n": np.array(50), "x": X}, options)[0], X + 50)


def terminated_soon():
    options = onnx_tc.RunOptions()
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    return options


@contextmanager
def signalled_soon(handler=signal.default_int_handler):
    previous = signal.signal(signal.SIGINT, handler)  # a background job ignores it
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


@LOOPS
@DEVICES
def test_ctrl_c(graph, device):
    session = warm_session(graph, device)
    with signalled_soon(), pytest.raises(KeyboardInterrupt) as caught:
        session.run(None, {"n": np.array(ENDLESS), "x": X})
    assert caught.value.__context__ is None
    assert_works(session)


@LOOPS
@DEVICES
def test_terminate_holds_until_it_is_cleared(graph, device):
    session, options = warm_session(graph, device), terminated_soon()
    for count in (ENDLESS, 1):
        with pytest.raises(onnx_tc.Error, match="cancelled$"):
            session.run(None, {"n": np.array(count), "x": X}, options)
    assert_works(session)
    options.terminate = False
    assert_works(session, options)


def test_the_first_run_which_runs_in_order_to_plan():
    session = onnx_tc.Session(parse_model(WHILE_LOOP).SerializeToString(), "ref")
    with signalled_soon(), pytest.raises(KeyboardInterrupt):
        session.run(None, {"n": np.array(ENDLESS), "x": X})
    assert_works(session)


def test_a_handler_that_returns_lets_the_run_go_on():
    session, options = warm_session(COUNTED_LOOP), onnx_tc.RunOptions()
    later = threading.Timer(0.1, setattr, [options, "terminate", True])
    with signalled_soon(lambda *_: later.start()), pytest.raises(onnx_tc.Error, match="cancelled$"):
        session.run(None, {"n": np.array(ENDLESS), "x": X}, options)
    assert options.terminate


def test_a_run_that_waits_for_its_turn_is_stopped_alone():
    session, first = warm_session(COUNTED_LOOP), onnx_tc.RunOptions()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.run, None, {"n": np.array(ENDLESS), "x": X}, first)
        while not session._lock.locked() and not running.done():
            pass
        with pytest.raises(onnx_tc.Error, match="cancelled$"):
            assert_works(session, terminated_soon())
        still_runs = not running.done()
        first.terminate = True
    assert still_runs and "cancelled" in str(running.exception())


@LOOPS
def test_carried_state_is_as_before(graph):
    session = warm_session(graph)
    session.carry("y", "x")
    session.run(None, {"n": np.array(20), "x": X})
    with pytest.raises(onnx_tc.Error, match="cancelled$"):
        session.run(None, {"n": np.array(ENDLESS)}, terminated_soon())
    assert_array_equal(session.run(["y"], {"n": np.array(30)})[0], X + 50)


def test_one_product_on_the_interpreter():
    """Without a stop inside it, the product would end, and the run succeed."""
    graph = "g (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"
    session = onnx_tc.Session(parse_model(graph).SerializeToString(), "ref")
    with pytest.raises(onnx_tc.Error, match="cancelled$"):
        session.run(None, {"x": np.ones((2500, 2500), np.float32)}, terminated_soon())
    assert_array_equal(session.run(None, {"x": np.ones((2, 2), np.float32)})[0], np.full((2, 2), 2))


@pytest.mark.parametrize("call", ["bench", "tune"])
def test_ctrl_c_in_other_calls(call, tmp_path):
    session, paths = warm_session(COUNTED_LOOP), [tmp_path / "t.json"] * (call == "tune")
    with signalled_soon(), pytest.raises(KeyboardInterrupt):
        getattr(session, call)(*paths, {"n": np.array(ENDLESS), "x": X})
    assert_works(session)
