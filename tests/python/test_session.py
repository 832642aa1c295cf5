"""onnx_tc.Session on NumPy arrays."""

import gc
import multiprocessing
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnx_tc
import onnxruntime
import pytest
from cli.command import DIFFERENCE, EXAMPLE, NO_GPU, execute, onnx_tc_json, parse_model, write_model
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

TWO_OUTPUTS = "g (float[n] x) => (float[n] twice, float[n] less) { twice = Add(x, x)  less = Neg(x) }"
NONZERO = "g (float[n] x) => (int64[1, k] at) { at = NonZero(x) }"
DEFAULT = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {10, 20}> { y = Add(x, w) }"
GATHER = "g (float[3] x, int64[n] i) => (float[n] y) { y = Gather(x, i) }"
A = np.arange(12, dtype=np.float32).reshape(4, 3)


def session_of(graph, device="cpu", **options):
    return onnx_tc.Session(parse_model(graph).SerializeToString(), device, **options)


def floats(*values):
    return np.array(values, np.float32)


def test_a_model_as_onnx_runtime_runs_and_describes_it():
    path = EXAMPLE / "model.onnx"
    ours, theirs = onnx_tc.Session(path, device="cpu"), onnxruntime.InferenceSession(path)
    for ports in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        described = [[(p.name, p.type, p.shape) for p in getattr(s, ports)()] for s in (ours, theirs)]
        assert described[0] == described[1]
    tensors = [onnx.load_tensor(EXAMPLE / "test_data_set_0" / f"input_{i}.pb") for i in range(2)]
    feeds = {port.name: numpy_helper.to_array(t) for port, t in zip(ours.get_inputs(), tensors, strict=True)}
    (result,) = ours.run(None, feeds)
    assert type(result) is np.ndarray and ours.device == "cpu"
    assert_allclose(result, theirs.run(None, feeds)[0], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "ref"])
@pytest.mark.parametrize("graph", [TWO_OUTPUTS, "g (float[n] x) => (float[n] y) { y = Identity(x) }"])
def test_outputs_are_the_callers_to_keep(graph, device):
    session, x = session_of(graph, device), floats(1, 2)
    kept = [session.run(None, {"x": x * k})[0] for k in range(1, 4)] + [session.run(None, {"x": x})[0]]
    factor = 2 if graph == TWO_OUTPUTS else 1
    del session
    gc.collect()
    x[:] = 0
    assert_array_equal(kept, factor * np.array([[1, 2], [2, 4], [3, 6], [1, 2]]))
    assert all(array.flags.writeable and array.ctypes.data % 64 == 0 for array in kept)


def test_a_call_keeps_nothing_alive():
    session, x = session_of(TWO_OUTPUTS), floats(1, 2)
    watched = [weakref.ref(x), *map(weakref.ref, session.run(None, {"x": x}))]
    with pytest.raises(onnx_tc.Error):
        session.run(None, {"x": x, "other": x})
    del x
    assert [reference() for reference in watched] == [None] * 3


def test_outputs_are_chosen_by_name():
    results = session_of(TWO_OUTPUTS).run(["less", "twice", "less"], {"x": floats(1, 2)})
    assert_array_equal(results, [[-1, -2], [2, 4], [-1, -2]])


@pytest.mark.parametrize("graph", [TWO_OUTPUTS, TWO_OUTPUTS.replace("Neg(x)", "NonZero(x)")])
def test_out_is_written_in_place_and_then_forgotten(graph):
    session, memory = session_of(graph.replace("float[n] less", "less")), np.zeros(4, np.float32)
    view = memory[::2]
    assert session.run(None, {"x": floats(1, 2)}, out={"twice": view})[0] is view
    assert_array_equal(session.run(None, {"x": floats(5, 6)})[0], [10, 12])
    assert_array_equal(memory, [2, 0, 4, 0])


class OldProducer:
    """A DLPack producer from before `max_version`."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def packed(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", "f4")])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "a",
    [
        np.asfortranarray(A),
        A[::-1, ::-1],
        np.broadcast_to(A[1], (4, 3)),
        np.frombuffer(A.tobytes(), np.float32).reshape(4, 3),
        np.frombuffer(b"x" + A.tobytes(), np.float32, offset=1).reshape(4, 3),
        A.astype(">f4"),
        packed(A),
        A.tolist(),
        A.astype(int).tolist(),
        OldProducer(A),
        A[:0],
    ],
)
def test_inputs_in_any_layout(a):
    values = np.asarray(getattr(a, "array", a))
    b = np.ones(values.shape, np.float32)
    assert_array_equal(session_of(DIFFERENCE).run(None, {"a": a, "b": b})[0], values - 1)


@pytest.mark.parametrize(
    "dtype",
    [bool, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
    + [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
    + [
        ml_dtypes.int4,
        ml_dtypes.uint2,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e8m0fnu,
        ml_dtypes.float4_e2m1fn,
    ],
)
def test_each_type(dtype):
    x = A.astype(np.int8).astype(dtype)
    name = helper.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    session = session_of(f"g ({name}[4, 3] x) => ({name}[3, 4] y) {{ y = Transpose(x) }}", "ref")
    assert_array_equal(session.run(None, {"x": x})[0], x.T, strict=True)
    assert session.get_inputs()[0].type == f"tensor({name})"


def test_scalars():
    session = session_of("g (float x) => (float y) { y = Neg(x) }", "ref")
    for x in (2, 2.0, np.float32(2), np.array(2, np.float32)):
        assert_array_equal(session.run(None, {"x": x})[0], np.array(-2, np.float32), strict=True)


def test_an_overridden_default_returns():
    session = session_of(DEFAULT, "ref")
    assert [port.name for port in session.get_inputs() + session.get_overridable_initializers()] == ["x", "w"]
    assert_array_equal(session.run(None, {"x": floats(1, 2), "w": floats(1, 1)})[0], [2, 3])
    assert_array_equal(session.run(None, {"x": floats(1, 2)})[0], [11, 22])


def test_shapes_that_follow_from_an_inputs_values():
    session = session_of("g (float[4, 3] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }")
    for shape in [(2, 6), (12, 1), (2, 6)]:
        assert_array_equal(session.run(None, {"x": A, "to": np.array(shape)})[0], A.reshape(shape))


def test_shapes_that_follow_from_data():
    session = session_of(NONZERO)
    inputs = [floats(0, 1, 2), floats(0, 0, 0), floats(3, 0, 0), floats(1, 1, 1, 1)]
    results = [session.run(None, {"x": x})[0] for x in inputs]
    assert [result.tolist() for result in results] == [[[1, 2]], [[]], [[0]], [[0, 1, 2, 3]]]


CALL_PRINTER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#define PRINTED(name) void *name(void *session) { \\
  puts(#name); \\
  return ((void *(*)(void *))dlsym(dlopen("libonnxtc.so.0", RTLD_NOW | RTLD_NOLOAD), #name))(session); }
PRINTED(otc_session_plan) PRINTED(otc_session_try_plan) PRINTED(otc_session_run)
"""


def test_such_a_model_runs_once_in_each_call(tmp_path):
    (tmp_path / "printer.c").write_text(CALL_PRINTER)
    execute("cc", "-shared", "-fPIC", tmp_path / "printer.c", "-o", tmp_path / "printer.so", "-ldl")
    code = (
        "import sys, onnx_tc; s = onnx_tc.Session(sys.argv[1]); [s.run(None, {'x': [k]}) for k in range(3)]"
    )
    env = {"LD_PRELOAD": str(tmp_path / "printer.so"), **NO_GPU}
    calls = execute(sys.executable, "-c", code, write_model(tmp_path, NONZERO), env=env).stdout.split()
    assert calls == ["otc_session_try_plan"] + ["otc_session_run"] * 3


@pytest.mark.parametrize("last", ["Identity(r)", "Unique(r)"])
def test_each_call_draws_other_numbers_from_the_seed(last):
    graph = f"g () => (float[k] y) {{ r = RandomUniform<shape = [4]>()  y = {last} }}"
    sessions = [session_of(graph, "ref", seed=seed) for seed in (7, 7, 8)]
    first, again, other = ([tuple(session.run(None, {})[0]) for _ in range(3)] for session in sessions)
    assert first == again and len({*first, *other}) == 6


@pytest.mark.parametrize(
    ("feeds", "out", "message"),
    [
        ({"x": A[0]}, None, "input 'i' is not bound"),
        ({"x": A[0], "i": [0], "j": [0]}, None, "the model has no input 'j'; it has x, i"),
        ({"x": A[0].astype(float), "i": [0]}, None, r"expects float32\[3\], but it was given float64\[3\]"),
        ({"x": A[0], "i": [0.5]}, None, r"input 'i': the model expects int64\[n\], but it was given float64"),
        ({"x": A[0], "i": [2**63]}, None, "input 'i': .* too large"),
        ({"x": A[0], "i": [[0], []]}, None, "input 'i': .* inhomogeneous"),
        ({"x": A[0], "i": np.array(["a"])}, None, "input 'i': NumPy's type <U1 is not supported"),
        ({"x": A[0], "i": None}, None, "input 'i': NumPy's type object is not supported"),
        ({"x": A[0].astype(complex), "i": np.array([0])}, None, "input 'x': DLPack type 5 .* not supported"),
        ({"x": np.ma.array(A[0], mask=[1, 0, 0]), "i": [0]}, None, "input 'x': a masked array"),
        ({"x": A[0], "i": [3]}, None, "out of range"),
        ({"x": A[0], "i": [0]}, {"z": floats(0)}, "the model has no output 'z'; it has y"),
        ({"x": A[0], "i": [0]}, {"y": floats(0, 0)}, r"is float32\[1\], but it is bound to float32\[2\]"),
        ({"x": A[0], "i": [0]}, {"y": np.frombuffer(bytes(4), np.float32)}, "read-only"),
        ({"x": A[0], "i": [0]}, {"y": [0.0]}, "output 'y': a list is no tensor"),
    ],
)
def test_a_refused_call_leaves_the_session_usable(feeds, out, message):
    session = session_of(GATHER)
    for _ in range(2):
        with pytest.raises(onnx_tc.Error, match=message):
            session.run(None, feeds, out=out)
        assert_array_equal(session.run(None, {"x": A[1], "i": [2]})[0], [5])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("missing.onnx", {}, "missing.onnx: .*No such file"),
        (b"not a model", {}, "ONNX"),
        (parse_model("g (float x) => (float y) { y = acme.Foo(x) }").SerializeToString(), {}, "Foo"),
        (EXAMPLE / "model.onnx", {"device": "tpu"}, "tpu"),
        (EXAMPLE / "model.onnx", {"precision": "fp4"}, "fp4"),
    ],
)
def test_a_refused_session(model, options, message):
    with pytest.raises(onnx_tc.Error, match=message):
        onnx_tc.Session(model, **options)


def test_a_definition_in_a_file(tmp_path):
    path = tmp_path / "two.tc"
    path.write_text(
        "def up(float(N) X) -> (Y) { Y(n) = X(n) + 1 } def down(float(N) X) -> (Y) { Y(n) = X(n) - 1 }"
    )
    assert_array_equal(onnx_tc.Session(path, "ref", definition="down").run(None, {"X": [5]})[0], [4])


def test_threads_share_a_session():
    session = session_of(DIFFERENCE)

    def work(rows):
        a = np.full((rows, 3), rows, np.float32)
        for k in range(200):
            assert_array_equal(session.run(None, {"a": a + k, "b": a * 3})[0], k - 2 * a)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 2, 3000, 4000]))


def test_the_gil_is_released(tmp_path):
    """The compiler, which the run calls, ends only once another Python thread has opened a pipe."""
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "cc").write_text(
        f'#!/bin/sh\ncase "$*" in *-shared*) cat "{tmp_path}/pipe" ;; esac\nexec cc "$@"\n'
    )
    (tmp_path / "cc").chmod(0o755)
    env = {
        "CC": str(tmp_path / "cc"),
        "ONNX_TC_CACHE": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    execute("timeout", 120, sys.executable, __file__, tmp_path / "pipe", env=env)


def run_beside_a_thread(pipe):
    session = session_of(DIFFERENCE)
    threading.Thread(target=lambda: open(pipe, "w").close(), daemon=True).start()
    assert_array_equal(session.run(None, {"a": A, "b": A})[0], 0 * A)
    assert session.kernels_compiled == 1


def test_bench_has_the_commands_steps(tmp_path):
    path = write_model(tmp_path, DIFFERENCE)
    session = onnx_tc.Session(path, "cpu")
    result = session.bench({"a": A, "b": (4, 3)}, warmup=0, iterations=3)
    expected = onnx_tc_json("inspect", path, "--device", "cpu", "--dim", "batch=4")["steps"]
    keys = ("kind", "nodes", "bytes")
    assert [[step[key] for key in keys] for step in result["steps"]] == [
        [s[key] for key in keys] for s in expected
    ]
    latency = result["latency_ms"]
    assert result["device"] == "cpu" and 0 < latency["min"] <= latency["median"] <= latency["p95"]
    with pytest.warns(onnx_tc.Notice, match=r"is not given, so its shape is \(1, 3\)") as notices:
        assert session.bench(iterations=1)["steps"][0]["bytes"] == 36
    assert [notice.filename for notice in notices] == [__file__] * 2
    with pytest.raises(onnx_tc.Error, match="1 or more iterations"):
        session.bench({"a": A, "b": A}, iterations=0)


def test_a_session_does_not_write_over_its_files(tmp_path):
    bundle, mapping, tuning = (tmp_path / name for name in ("model.otc", "mapping.json", "tuning.json"))
    feeds = {"a": A, "b": A}
    onnx_tc.Session(write_model(tmp_path, DIFFERENCE), "cpu").export(bundle, feeds)
    mapping.write_text("{}")
    tuning.write_text('{"onnx-tc-tuning": 1, "kernels": {}}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    session = onnx_tc.Session(bundle, "cpu", mapping=str(mapping), tuning=tuning)
    for path in (bundle, mapping, tuning):
        with pytest.raises(onnx_tc.Error, match="name another"):
            session.export(path, feeds)
    for path in (bundle, mapping):
        with pytest.raises(onnx_tc.Error, match=path.name):
            session.tune(path, feeds, budget=0.01)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.filterwarnings("error")
def test_an_exported_bundle_needs_no_compiler(tmp_path, monkeypatch):
    model, bundle = write_model(tmp_path, DIFFERENCE), tmp_path / "a bundle.otc"
    session = onnx_tc.Session(model, "cpu")
    session.export(bundle, {"a": A, "b": A}, {"a": (1, 3), "b": (1, 3)}, targets=["cpu"])
    with pytest.raises(onnx_tc.Error, match="is the model itself"):
        session.export(model, {"a": A, "b": A})
    with pytest.warns(onnx_tc.Notice, match="bundle") as notices:
        assert_array_equal(
            onnx_tc.Session(bundle, "cpu").run(None, {"a": A[:2], "b": A[2:]})[0], A[:2] - A[2:]
        )
    assert notices[0].filename == __file__
    monkeypatch.setenv("CC", "/no/compiler")
    monkeypatch.setenv("ONNX_TC_CACHE", str(tmp_path / "cache"))
    for a in (A, A[:1]):
        assert_array_equal(onnx_tc.Session(bundle.read_bytes(), "cpu").run(None, {"a": a, "b": -a})[0], 2 * a)


if __name__ == "__main__":
    run_beside_a_thread(sys.argv[1])


@pytest.mark.parametrize("device", ["ref", "cpu"])
def test_an_output_that_is_listed_twice(device):
    session = session_of("g (float[n] x) => (float[n] y, float[n] x, float[n] y) { y = Neg(x) }", device)
    for x in (floats(1, 2), floats(3, 4), floats(5)):
        assert_array_equal(session.run(None, {"x": x}), [-x, x, -x])


def test_a_listed_integer_does_not_wrap():
    with pytest.raises(onnx_tc.Error, match="out of bounds for uint8"):
        session_of("g (uint8[n] x) => (uint8[n] y) { y = Identity(x) }", "ref").run(
            None, {"x": [np.int64(300)]}
        )


def test_a_forked_child_can_run():
    session, x = session_of(TWO_OUTPUTS, threads=2), np.arange(1 << 20, dtype=np.float32)
    session.run(None, {"x": x})
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(session.run(None, {"x": x})[1], -x), daemon=True
    )
    child.start()
    child.join(120)  # without threads, it would wait for ever
    assert child.exitcode == 0
    assert_array_equal(session.run(None, {"x": x})[1], -x)


def test_weights_are_quantised_as_by_the_commands():
    levels = np.resize(np.arange(-8, 8, dtype=np.float32), (64, 64)).T  # which 4 bits hold exactly
    model = parse_model("g (float[64, 64] x) => (float[64, 64] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.where(levels == 1, 1.25, levels), "w"))
    session = onnx_tc.Session(model.SerializeToString(), "cpu", weights="int4")
    gc.collect()
    assert_array_equal(session.run(None, {"x": np.eye(64, dtype=np.float32)})[0], levels)
    with pytest.warns(onnx_tc.Notice, match="changes nothing"):
        session_of(DIFFERENCE, weights="int8")
    with pytest.raises(onnx_tc.Error, match="expected int8 or int4, got 'int3'"):
        session_of(DIFFERENCE, weights="int3")


def test_a_large_output_of_data_dependent_shape_outlives_later_runs_and_the_session():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18]>
        g (float[n] x, bool[n] keep) => (float[?] y, float[?] same) {
            y = Compress(x, keep) same = Identity(y) }"""
    )
    session = onnx_tc.Session(model.SerializeToString(), "cpu")
    rng = np.random.default_rng(0)
    feeds = [{"x": rng.random(300_000, np.float32), "keep": rng.random(300_000) < 0.9} for _ in range(4)]
    results = [session.run(None, feed) for feed in feeds]
    del session
    for feed, (y, same) in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(y, feed["x"][feed["keep"]])
        y += 1
        np.testing.assert_array_equal(same, feed["x"][feed["keep"]])
