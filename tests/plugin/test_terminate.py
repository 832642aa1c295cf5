"""RunOptions.terminate stops a Loop inside a partition."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from cli.command import COUNTED_LOOP, ENDLESS, WHILE_LOOP
from graphs import PLUGIN, model, needs_plugin
from provider import devices

pytestmark = needs_plugin
X = np.float32([1, 2, 3])


def warm_session(graph, mode=ort.ExecutionMode.ORT_SEQUENTIAL):
    options = ort.SessionOptions()
    options.add_provider_for_devices(devices(PLUGIN), {"device": "cpu"})
    options.execution_mode = mode
    options.log_severity_level = 4
    session = ort.InferenceSession(model(graph), options)
    assert_works(session)
    return session


def assert_works(session):
    np.testing.assert_array_equal(session.run(None, {"n": np.array(50), "x": X})[0], X + 50)


def run_until_terminated(session, options):
    with pytest.raises(Exception, match="onnx-tc: .*cancelled"):
        session.run(None, {"n": np.array(ENDLESS), "x": X}, options)


def terminated_soon():
    options = ort.RunOptions()
    threading.Timer(0.3, setattr, [options, "terminate", True]).start()
    return options


@pytest.mark.parametrize("mode", [ort.ExecutionMode.ORT_SEQUENTIAL, ort.ExecutionMode.ORT_PARALLEL])
@pytest.mark.parametrize("graph", [COUNTED_LOOP, WHILE_LOOP], ids=["counted", "while"])
def test_the_session_works_afterwards(graph, mode):
    session = warm_session(graph, mode)
    run_until_terminated(session, terminated_soon())
    assert_works(session)


def test_a_concurrent_run_goes_on():
    session, other = warm_session(COUNTED_LOOP), ort.RunOptions()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_until_terminated, session, other)
        run_until_terminated(session, terminated_soon())
        still_runs = not running.done()
        other.terminate = True
    assert still_runs and running.exception() is None
