"""Stencils that follow each other are one kernel, which stages its input with a halo."""

import numpy as np
import pytest
from cli.command import onnx_tc
from fusion.graphs import Graph
from ops.harness import run_directories
from tc.running import dims, run, work

BLURS = """
def summed(float(H, W) I) -> (O) {
  T(y, x) = (I(y, x) + I(y, x + 1) + I(y, x + 2)) / 3
  O(y, x) = (T(y, x) + T(y + 1, x) + T(y + 2, x)) / 3
}
def weighted(float(H, W) I, float(K) G) -> (O) {
  T(y, x) +=! I(y, x + k) * G(k)
  O(y, x) +=! T(y + k, x) * G(k)
}
"""


@pytest.fixture
def blurs(tmp_path):
    (tmp_path / "blurs.tc").write_text(BLURS)
    return tmp_path / "blurs.tc"


def depthwise_and_pool():
    g = Graph()
    padded = g("Pad", g.input(1, 5, 70, 90), [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
    conv = g("Conv", padded, g.weight(5, 1, 3, 3), g.weight(5), group=5)
    g.outputs = [g("MaxPool", g("HardSwish", conv), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)]
    return g


@pytest.mark.parametrize("device", ["cpu", "cpu --symbolic", "cuda"])
@pytest.mark.parametrize("name", ["summed", "weighted"])
def test_a_blur_is_right(blurs, name, device):
    rng = np.random.default_rng(0)
    image = rng.random((75, 300), np.float32)
    taps = rng.random(5, np.float32) if name == "weighted" else np.full(3, 1 / 3, np.float32)
    inputs = {"I": image} | ({"G": taps} if name == "weighted" else {})
    (actual,) = run(blurs, blurs.parent, inputs, device, "--def", name)
    windows = np.lib.stride_tricks.sliding_window_view(image, (len(taps),) * 2)
    np.testing.assert_allclose(actual, np.einsum("yxij,i,j->yx", windows, taps, taps), rtol=1e-5)


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_each_is_one_kernel(blurs, tmp_path, target):
    assert work(blurs, target, "--def", "summed", *dims(H=512, W=512)) == ["kernel"]
    assert work(blurs, target, "--def", "weighted", *dims(H=512, W=512, K=5)) == ["kernel"]
    assert work(depthwise_and_pool().write(tmp_path / "case") / "model.onnx", target) == ["kernel"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_depthwise_conv_and_its_pool_are_right(tmp_path, device):
    (case,) = run_directories([depthwise_and_pool().write(tmp_path)], device).values()
    assert case["passed"], case["error"]


def test_the_schedule_shows_dependences_and_a_footprint_with_its_halo(blurs):
    options = ("--def", "weighted", *dims(H=512, W=512, K=5), "--target", "sm_90", "--stage", "schedule")
    schedule = onnx_tc("inspect", blurs, *options).stdout
    assert "dependences" in schedule and "T0[36][36] in shared memory" in schedule
