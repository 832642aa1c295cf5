"""Models with EPContext nodes: writing them, and running them again."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from graphs import PLUGIN, floats, model, needs_plugin
from provider import UNOPTIMISED, devices

pytestmark = needs_plugin
BUNDLE_MAGIC = b"\x89OTC"
WEIGHTS = floats(4, 4, seed=1)
LAYER = model("g (float[N,4] x) => (float[N,4] y) { m = MatMul(x, w) y = Relu(m) }", w=WEIGHTS)


def open_session(source, config=None, **provider_options):
    options = ort.SessionOptions()
    options.add_provider_for_devices(devices(PLUGIN), {"device": "cpu"} | provider_options)
    options.graph_optimization_level = UNOPTIMISED
    for key, value in (config or {}).items():
        options.add_session_config_entry(f"ep.context_{key}", str(value))
    session = ort.InferenceSession(source, options)
    session.disable_fallback()
    return session


def save(source, path, config=None, **provider_options):
    return open_session(source, {"enable": 1, "file_path": path} | (config or {}), **provider_options)


def contents(path):
    nodes = [node for node in onnx.load(path).graph.node if node.op_type == "EPContext"]
    return [next(a.s for a in node.attribute if a.name == "ep_cache_context") for node in nodes]


def expect_layer(session, rows):
    x = floats(rows, 4)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], np.maximum(x @ WEIGHTS, 0), atol=1e-5)


@pytest.fixture
def remove_compiler(monkeypatch, tmp_path):
    def remove():
        for name in ("PATH", "CC", "ONNX_TC_CACHE"):
            monkeypatch.setenv(name, str(tmp_path / "nothing"))

    return remove


def test_the_node_holds_a_bundle_that_runs_its_range_with_no_compiler(tmp_path, remove_compiler):
    path, feeds = tmp_path / "saved.onnx", {"x": floats(5, 4)}
    (first,) = save(LAYER, path, dims="N=2:16").run(None, feeds)
    assert [file.name for file in tmp_path.iterdir()] == ["saved.onnx"]
    assert contents(path)[0].startswith(BUNDLE_MAGIC) and not onnx.load(path).graph.initializer
    remove_compiler()
    session = open_session(path.read_bytes())
    np.testing.assert_array_equal(session.run(None, feeds)[0], first)
    for rows in (2, 16):
        expect_layer(session, rows)
    with pytest.raises(Exception, match="the bundle holds"):
        expect_layer(session, 40)


def test_a_size_without_a_range_is_warned_of_and_compiled_when_it_comes(tmp_path, capfd):
    save(LAYER, tmp_path / "saved.onnx")
    assert "no range for 'N'" in capfd.readouterr().err
    expect_layer(open_session(tmp_path / "saved.onnx"), 5)


def test_a_bundle_in_a_file_moves_with_its_model(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "layer.onnx").write_bytes(LAYER)
    open_session(tmp_path / "old" / "layer.onnx", {"enable": 1, "embed_mode": 0}, dims="N=3")
    path = (tmp_path / "old").rename(tmp_path / "new") / "layer_ctx.onnx"
    assert contents(path) == [b"layer_ctx_onnxtc_0.bin"]
    expect_layer(open_session(path), 3)
    expect_layer(open_session(path.read_bytes(), {"file_path": path}), 3)
    with pytest.raises(Exception, match="set ep.context_file_path"):
        open_session(path.read_bytes())
    path.with_name("layer_ctx_onnxtc_0.bin").unlink()
    with pytest.raises(Exception, match="layer_ctx_onnxtc_0.bin"):
        open_session(path)


def test_partitions_around_a_node_that_is_left_keep_their_ports_and_exact_values(tmp_path, remove_compiler):
    text = """g (float[64,1,7,7] x, float[1] k) => (float[64,1,1,1] y, float[1] z, float[64,1,1,1] v) {
        z = Neg(k)  c = Conv(x, w)  d = Div(c, n)  a = Abs(k)  s = Cast<to=8>(d)  e = Cast<to=1>(s)
        v = Sub(a, e)  y = Floor(e)
    }"""
    whole = np.arange(1, 65, dtype=np.float32).reshape(64, 1, 1, 1)
    save(model(text, w=np.ones((1, 1, 7, 7), np.float32), n=np.float32(49)), tmp_path / "saved.onnx")
    assert [blob[:4] for blob in contents(tmp_path / "saved.onnx")] == [BUNDLE_MAGIC] * 2
    remove_compiler()
    feeds = {"x": np.tile(whole, (1, 1, 7, 7)), "k": np.float32([3])}
    results = open_session(tmp_path / "saved.onnx").run(None, feeds)
    for result, expected in zip(results, [whole, [-3], 3 - whole], strict=True):
        np.testing.assert_array_equal(result, expected)


def test_control_flow_that_is_left_stays_as_it_was(tmp_path):
    text = """g (float[3] x, bool c) => (float[3] y, float[3] r) {
        r = Relu(x)
        y = If(c) <then_branch = a () => (float[3] t) { f = ai.onnx.ml.Binarizer(r)  t = Neg(f) },
                   else_branch = b () => (float[3] e) { e = Add(r, r) }>
    }"""
    save(model(text), tmp_path / "saved.onnx", device="ref")
    session = open_session(tmp_path / "saved.onnx", device="ref")
    for condition, expected in [(True, [-1, 0, -1]), (False, [2, 0, 6])]:
        (y,) = session.run(["y"], {"x": np.float32([1, -2, 3]), "c": np.array(condition)})
        np.testing.assert_array_equal(y, expected)


def test_what_cannot_be_compiled_ahead_is_stored_as_a_graph(tmp_path, capfd):
    text = "g (float[1,1,H,3] x) => (float[1,1,h,1] y) { y = Conv(x, w) }"
    save(model(text, w=np.ones((1, 1, 3, 3), np.float32)), tmp_path / "saved.onnx")
    assert "holds no compiled code" in capfd.readouterr().err
    (y,) = open_session(tmp_path / "saved.onnx").run(None, {"x": np.ones((1, 1, 4, 3), np.float32)})
    np.testing.assert_array_equal(y, np.full((1, 1, 2, 1), 9))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"ep_cache_context": lambda old: old[:-9]}, "onnx-tc: .*truncated"),
        (
            {"ep_cache_context": lambda _: b"../a.bin", "embed_mode": lambda _: 0},
            "outside its model's folder",
        ),
        ({"source": lambda _: b"another provider"}, "EPContext"),
    ],
)
def test_a_changed_node_is_an_error(tmp_path, changes, message):
    save(LAYER, tmp_path / "saved.onnx", dims="N=3")
    proto = onnx.load(tmp_path / "saved.onnx")
    for attribute in proto.graph.node[0].attribute:
        if change := changes.get(attribute.name):
            value = change(onnx.helper.get_attribute_value(attribute))
            attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, value))
    onnx.save(proto, tmp_path / "saved.onnx")
    with pytest.raises(Exception, match=message):
        open_session(tmp_path / "saved.onnx")


@pytest.mark.parametrize("dims", ["N", "=3", "N=", "N=3:2", "N=-1", "N=1:2:3", "N=1,N=2", "N=1,"])
def test_bad_dims_are_an_error(tmp_path, dims):
    with pytest.raises(Exception, match="the option dims takes NAME=SIZE"):
        save(LAYER, tmp_path / "saved.onnx", dims=dims)
    assert not list(tmp_path.iterdir())
