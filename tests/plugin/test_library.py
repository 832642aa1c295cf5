"""The file itself, its options, and what it leaves behind."""

import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from graphs import PLUGIN, floats, model, needs_plugin, session
from provider import VERSION

pytestmark = needs_plugin
SOURCE = model("g (float[3] x) => (float[3] y) { y = Mul(x, w) }", w=floats(3, seed=1))


def test_exports_only_the_entry_points():
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", PLUGIN], text=True)
    assert [line.split()[-1] for line in listing.splitlines()] == ["CreateEpFactories", "ReleaseEpFactory"]


def test_options_reach_the_library(capfd):
    session(SOURCE, log_level=1, device="cpu", precision="tf32", threads="3")
    (line,) = [line for line in capfd.readouterr().err.splitlines() if "runs a partition" in line]
    assert "on cpu" in line and "3 threads" in line and "in tf32" in line


@pytest.mark.parametrize(
    "options, message",
    [
        ({"device": "abacus"}, "onnx-tc: .*'abacus'"),
        ({"device": "cuda:99"}, "onnx-tc: .*(cuda|CUDA)"),
        ({"precision": "fp7"}, "onnx-tc: .*'fp7'"),
        ({"threads": "2x"}, "threads takes a count, not '2x'"),
        ({"threads": "-1"}, "threads takes a count, not '-1'"),
        ({"thread": "2"}, "no option 'thread'; expected device, precision, threads, enable_cuda_graph or"),
        ({"enable_cuda_graph": "no"}, "enable_cuda_graph takes 0 or 1, not 'no'"),
    ],
)
def test_bad_option_is_an_error(options, message):
    with pytest.raises(Exception, match=message):
        session(SOURCE, **options)


def test_session_gives_its_weights_back():
    def held():
        files = [os.readlink(file) for file in Path("/proc/self/fd").iterdir() if file.exists()]
        return (Path("/proc/self/maps").read_text() + "".join(files)).count("memfd:onnx-tc")

    gc.collect()
    before = held()
    ours = session(SOURCE)
    assert held() > before
    del ours
    gc.collect()
    assert held() == before


def in_a_process(script, *launcher):
    start = "import onnxruntime as ort, provider\nfrom graphs import *\nfrom test_library import SOURCE\n"
    subprocess.run([*launcher, sys.executable, "-c", start + script], cwd=Path(__file__).parent, check=True)


def test_can_be_unregistered_and_registered_again():
    in_a_process("""
for _ in range(2):
    assert agrees(SOURCE, {"x": floats(3)}, device="cpu", threads="2") == (1, [])
    provider.devices.cache_clear()
    ort.unregister_execution_provider_library("onnx-tc")
""")


@pytest.mark.skipif("SIMULATE_GPU" not in os.environ, reason="the simulator is not built")
@pytest.mark.skipif(VERSION < (1, 24), reason="it loses its own libraries under the simulator's sanitiser")
def test_on_the_simulated_gpu():
    script = """
import ctypes
feeds = [{"x": floats(3, seed=i)} for i in range(4)]
for graphs, options in enumerate([{"enable_cuda_graph": "0"}, {}]):
    assert agrees(SOURCE, *feeds, device="cuda", **options) == (1, [])
    assert ctypes.CDLL("libcuda.so.1").otc_double_captures_begun() == graphs
"""
    in_a_process(script, os.environ["SIMULATE_GPU"])


@pytest.mark.skipif("SIMULATE_GPU" not in os.environ, reason="the simulator is not built")
@pytest.mark.skipif(VERSION < (1, 24), reason="it loses its own libraries under the simulator's sanitiser")
def test_prefer_cpu_leaves_a_gpu_alone(capfd):
    script = """
provider.devices(PLUGIN)
options = ort.SessionOptions()
options.log_severity_level = 1
options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_CPU)
ort.InferenceSession(SOURCE, options)
session(SOURCE, log_level=1, device="auto")
"""
    in_a_process(script, os.environ["SIMULATE_GPU"])
    assert re.findall(r"runs a partition on (\S+)", capfd.readouterr().err) == ["cpu", "cuda:0"]
