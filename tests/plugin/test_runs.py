"""What may differ from one run to the next."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import onnx
import pytest
from graphs import agrees, floats, model, needs_plugin, session

pytestmark = needs_plugin
LAYER = "g (float[N,4] x) => (float[N,4] y) { m = MatMul(x, w) y = Relu(m) }"
WEIGHTS = floats(4, 4, seed=1)


@pytest.mark.parametrize("device", ["ref", "cpu"])
def test_changing_shapes(device):
    feeds = [{"x": floats(rows, 4, seed=seed)} for seed, rows in enumerate([3, 3, 17, 0, 3])]
    assert agrees(model(LAYER, w=WEIGHTS), *feeds, device=device) == (1, [])


def test_data_decides_a_shape():
    source = model("g (float[N] x) => (int64[1,K] at, float[N] r) { r = Relu(x) at = NonZero(r) }")
    feeds = [{"x": np.float32(x)} for x in ([1, -1, 2], [-1, -1, -1], [1, 2, 3], [], [0, 5])]
    assert agrees(source, *feeds) == (1, [])


def test_a_node_that_is_left_gets_exact_values():
    text = """g (float[64,1,7,7] x) => (float[64,1,1,1] y) {
        c = Conv(x, w) d = Div(c, n) s = Cast<to=8>(d) e = Cast<to=1>(s) y = Floor(e)
    }"""
    whole = np.arange(1, 65, dtype=np.float32).reshape(64, 1, 1, 1)
    source = model(text, w=np.ones((1, 1, 7, 7), np.float32), n=np.float32(49))
    assert agrees(source, {"x": np.tile(whole, (1, 1, 7, 7))}, device="cpu") == (2, ["Cast", "Cast"])


def test_input_gives_a_shape():
    source = model("g (float[6] x, int64[2] shape) => (float[A,B] y) { y = Reshape(x, shape) }")
    feeds = [{"x": floats(6), "shape": np.array(shape)} for shape in ([2, 3], [3, 2], [2, 3])]
    assert agrees(source, *feeds) == (1, [])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64", "float16", "float64"])
def test_types_and_scalars(dtype):
    name = {"float64": "double"}.get(dtype, dtype)
    source = model(
        f"g ({name}[3] x, {name} s) => ({name}[7] y, {name} same) "
        "{ u = Unsqueeze(s, zero) y = Concat<axis=0>(x, u, w) same = Identity(s) }",
        w=np.array([1, 0, 9], dtype),
        zero=np.array([0]),
    )
    assert agrees(source, {"x": np.array([0, 1, 7], dtype), "s": np.array(5, dtype)}) == (1, [])


def test_input_overrides_an_initializer():
    source = model("g (float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }", w=floats(3, seed=1))
    default = {"x": floats(3)}
    assert agrees(source, default, default | {"w": floats(3, seed=2)}, default) == (1, [])


def test_old_model_lists_its_weights_as_inputs():
    text = "g (float[3] w, float[3] x) => (float[3] y) { y = Sub(x, w) }"
    assert agrees(model(text, opset=8, ir_version=3, w=floats(3, seed=1)), {"x": floats(3)}) == (1, [])


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_outlive_their_file(tmp_path, external):
    table, bias = floats(4099, 1025, seed=1), floats(1025, seed=2)
    text = "g (int64[N] i) => (float[N,1025] y) { rows = Gather(table, i) y = Add(rows, bias) }"
    path = tmp_path / "model.onnx"
    onnx.save(
        onnx.load_from_string(model(text, table=table, bias=bias)), path, save_as_external_data=external
    )
    ours = session(str(path))
    for file in tmp_path.iterdir():
        file.unlink()
    rows = np.array([0, 4098, 77])
    np.testing.assert_array_equal(ours.run({"i": rows})[0], table[rows] + bias)
    assert ours.ran() == (1, [])


@pytest.mark.parametrize("device", ["ref", "cpu"])
def test_concurrent_runs(device):
    threads = 4
    ours, start = session(model(LAYER, w=WEIGHTS), device=device), Barrier(threads)

    def serve(thread):
        start.wait()
        for run in range(30):
            x = floats(2000 + thread, 4, seed=100 * thread + run)
            np.testing.assert_allclose(ours.run({"x": x})[0], np.maximum(x @ WEIGHTS, 0), atol=1e-5)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(serve, range(threads)))
    assert ours.ran() == (1, [])


def test_failed_run_says_why_and_the_next_one_works():
    ours = session(model("g (float[3] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }"))
    x = floats(3)
    with pytest.raises(Exception, match="onnx-tc: .*out of range"):
        ours.run({"x": x, "i": np.array([3] * 100)})
    np.testing.assert_array_equal(ours.run({"x": x, "i": np.array([2, 0])})[0], x[[2, 0]])


def test_partitions_and_runs_draw_different_numbers():
    ours = session(
        model("""g (float[64] x) => (float[64] a, float[64] b) {
        a = RandomUniformLike(x) g = ai.onnx.ml.Binarizer(a) b = RandomUniformLike(g) }""")
    )
    draws = [draw.tobytes() for _ in range(2) for draw in ours.run({"x": floats(64)})]
    assert len(set(draws)) == 4
    assert ours.ran() == (2, ["Binarizer"])


@pytest.mark.parametrize("device", ["ref", "cpu"])
def test_several_partitions_with_large_weights(device):
    source = model(
        "g (float[N,600] x) => (float[N,600] y) "
        "{ a = MatMul(x, u) b = ai.onnx.ml.Scaler<scale=[0.5], offset=[0.0]>(a) y = MatMul(b, v) }",
        u=floats(600, 600, seed=1) / 32,
        v=floats(600, 600, seed=2) / 32,
    )
    assert agrees(source, {"x": floats(3, 600)}, {"x": floats(5, 600)}, device=device) == (2, ["Scaler"])
