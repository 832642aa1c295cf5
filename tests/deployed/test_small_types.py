"""Integers of 2 and 4 bits and floats of 4 and 8: as weights, as inputs and outputs, and in conversions."""

import importlib
import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from cli.command import onnx_tc, refusal
from onnx import TensorProto, helper, numpy_helper, parser
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator
from ops.harness import Row, Stored, f32, run_directories

INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
FLOATS = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float4_e2m1fn,
]
E8M0 = ml_dtypes.float8_e8m0fnu


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def bits_of(dtype):
    return (ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo)(dtype).bits


def every_value(dtype):
    return np.arange(1 << bits_of(dtype), dtype=np.uint8).view(dtype)


def finite(dtype, *shape):
    values = every_value(dtype)
    return np.random.default_rng(shape).choice(values[np.abs(values.astype(np.float32)) < 20], shape)


def write_case(folder, model, inputs, outputs=None, rtol=0, atol=0):
    """The outputs are the reference evaluator's unless they are given."""
    if outputs is None:
        names = [port.name for port in model.graph.input]
        outputs = ReferenceEvaluator(model).run(None, dict(zip(names, inputs, strict=True)))
    (folder / "test_data_set_0").mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for kind, tensors in (("input", inputs), ("output", outputs)):
        for i, tensor in enumerate(tensors):
            proto = tensor if isinstance(tensor, TensorProto) else numpy_helper.from_array(np.asarray(tensor))
            onnx.save_tensor(proto, folder / "test_data_set_0" / f"{kind}_{i}.pb")
    (folder / "data.json").write_text(json.dumps({"rtol": rtol, "atol": atol}))
    return folder


def model_of(text, **weights):
    model = parser.parse_model('<ir_version: 11, opset_import: ["": 25]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def assert_pass(folders, device):
    report = run_directories(folders, device)
    assert {name: case["error"] for name, case in report.items() if not case["passed"]} == {}
    assert len(report) == len(folders) > 0


# ---- ONNX's node cases ----


@pytest.fixture(scope="module")
def onnx_cases(tmp_path_factory):
    """collect_testcases would generate those of every operator, which takes long."""
    with np.errstate(all="ignore"):
        for name in ("cast", "castlike", "quantizelinear", "dequantizelinear"):
            importlib.import_module(f"{node_cases.__name__}.{name}")
    small = {onnx_type(dtype) for dtype in (*INTEGERS, *FLOATS, E8M0)}
    root = tmp_path_factory.mktemp("node")
    return [
        write_case(root / case.name, case.model, *case.data_sets[0], case.rtol, case.atol)
        for case in node_cases._NodeTestCases
        if small & {p.type.tensor_type.elem_type for p in (*case.model.graph.input, *case.model.graph.output)}
    ]


@pytest.mark.parametrize(("device", "step"), [("ref", 1), ("cpu", 3), ("cuda", 23)])
def test_node_cases(onnx_cases, device, step):
    assert len(onnx_cases) > 150
    assert_pass(onnx_cases[::step], device)


# ---- Every code, and both sides of every boundary between two ----


def boundaries(dtype, wide):
    values = every_value(dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    values = np.concatenate([[-2 * values[-1]], values, [2 * values[-1] - values[-2], 2 * values[-1]]])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(wide)
    return np.concatenate([points, np.nextafter(points, wide(np.inf)), np.nextafter(points, wide(-np.inf))])


def conversions():
    for dtype in (*INTEGERS, *FLOATS, E8M0):
        codes = every_value(dtype)
        yield Row("Cast", 25, codes, to=TensorProto.FLOAT), codes.astype(np.float32)
    for dtype in FLOATS:
        x = np.append(boundaries(dtype, np.float32), np.float32([np.inf, -np.inf, 3e38, 1e-45]))
        largest = float(ml_dtypes.finfo(dtype).max)
        yield Row("Cast", 25, x, to=onnx_type(dtype), saturate=0), x.astype(dtype)
        yield Row("Cast", 25, x, to=onnx_type(dtype)), x.clip(-largest, largest).astype(dtype)
    x = boundaries(E8M0, np.float32)
    x = x[np.isfinite(x) & (x >= 0)]
    for mode in ("up", "down", "nearest"):
        yield (
            Row("Cast", 25, x, to=onnx_type(E8M0), round_mode=mode),
            numpy_helper.to_float8e8m0(x, True, mode),
        )
    # The reference evaluator departs from the specification's table here.
    x = np.float32([0, 1e-40, np.inf, np.nan, 3])
    yield Row("Cast", 25, x, to=onnx_type(E8M0)), np.uint8([0, 0, 254, 255, 129]).view(E8M0)
    row = Row("Cast", 25, x, to=onnx_type(E8M0), saturate=0, round_mode="nearest")
    yield row, np.uint8([255, 255, 255, 255, 129]).view(E8M0)
    x = np.float64([17, 17 + 1e-12, -19 + 1e-12])  # in float32, all are halfway
    yield Row("Cast", 25, x, to=onnx_type(FLOATS[0])), np.float32([16, 18, -18]).astype(FLOATS[0])
    x = np.arange(-20, 21)
    yield Row("Cast", 25, x, to=TensorProto.INT4), x.astype(ml_dtypes.int4)
    yield Row("Cast", 25, x, to=onnx_type(FLOATS[2])), x.astype(FLOATS[2])
    x = every_value(ml_dtypes.int2)
    yield Row("Cast", 25, x, to=TensorProto.UINT4), x.astype(np.int8).astype(ml_dtypes.uint4)
    x = every_value(ml_dtypes.float4_e2m1fn)
    yield Row("Cast", 25, x, to=TensorProto.BOOL), x.astype(np.float32) != 0


def quantisations():
    scales = f32(35, 3, low=0.5)
    for dtype in (*INTEGERS, FLOATS[0], FLOATS[4]):
        zeros = [Stored(finite(dtype, 35, 3))] if dtype in INTEGERS else []
        blocked = {"axis": 1, "block_size": 32}
        yield Row("DequantizeLinear", 25, Stored(finite(dtype, 35, 67)), scales, *zeros, **blocked)
        x = f32(35, 67, low=-12, high=12)
        yield Row("QuantizeLinear", 25, x, scales, *zeros, output_dtype=onnx_type(dtype), **blocked)
    mx_scales = np.float32([[0.25, 4]] * 40).astype(E8M0)
    weights = Stored(finite(FLOATS[4], 40, 64))
    yield Row("DequantizeLinear", 25, weights, mx_scales, block_size=32, output_dtype=TensorProto.FLOAT)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    root = tmp_path_factory.mktemp("rows")
    with np.errstate(all="ignore"):
        cases = [(row, [y]) for row, y in conversions()] + [(row, None) for row in quantisations()]
        return [
            write_case(root / f"{row.op}-{i}", row.model(), list(row.feeds.values()), outputs)
            for i, (row, outputs) in enumerate(cases)
        ]


@pytest.mark.parametrize(("device", "step"), [("ref", 1), ("cpu", 1), ("cuda", 5)])
def test_conversions_are_exact(rows, device, step):
    assert_pass(rows[::step], device)


# ---- Weights ----

PRODUCT = """g (float[3, 512] x) => (float[3, 256] y) {
  w = DequantizeLinear<axis = 0, block_size = 32>(codes, scales, zeros)
  y = MatMul(x, w)
}"""


def write_product(folder, dtype):
    zeros = finite(dtype, 16, 256) if dtype in INTEGERS else np.zeros((16, 256), dtype)
    model = model_of(PRODUCT, codes=finite(dtype, 512, 256), scales=f32(16, 256) / 64, zeros=zeros)
    return write_case(folder, model, [f32(3, 512)], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_product_takes_packed_integers(tmp_path, dtype):
    folder = write_product(tmp_path / "case", dtype)
    assert "packed_matmul" in onnx_tc("inspect", folder / "model.onnx", "--stage", "graph").stdout
    for device in ("ref", "cpu", "cuda") if dtype is ml_dtypes.int4 else ("cpu",):
        assert_pass([folder], device)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, FLOATS[0], FLOATS[4]])
def test_a_bundle_keeps_weights_small(tmp_path, dtype):
    folder = write_product(tmp_path / "case", dtype)
    data, bundle = folder / "test_data_set_0", tmp_path / "model.otc"
    onnx_tc("export", folder / "model.onnx", "--device", "cpu", "-o", bundle)
    assert bundle.stat().st_size < 512 * 256 * 4  # what the weights alone would take as float32
    for device in ("cpu", "ref"):
        out = tmp_path / device
        onnx_tc("run", bundle, "--device", device, "--input", f"x={data / 'input_0.pb'}", "--output-dir", out)
        expected = numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb"))
        np.testing.assert_allclose(np.load(out / "output_0.npy"), expected, rtol=1e-4, atol=1e-5)


MOVES = """g (float[1] x) => (float[?, ?] y, int64[2] shape) {
  moved = Transpose(w)
  shape = Shape(moved)
  wide = CastLike(moved, x)
  y = Add(wide, x)
}"""


def test_every_way_to_store_a_tensor(tmp_path):
    folders = []
    for dtype in (ml_dtypes.int4, ml_dtypes.uint2, FLOATS[1]):
        for way in ("int32_data", "external", "constant"):
            w = finite(dtype, 67, 35)
            model = model_of(MOVES, w=w)
            stored = model.graph.initializer[0]
            if way == "int32_data":
                stored.int32_data.extend(stored.raw_data)
                stored.ClearField("raw_data")
            if way == "constant":
                model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=stored))
                del model.graph.initializer[:]
            outputs = [w.T.astype(np.float32) + 1, np.int64([35, 67])]
            folders.append(write_case(tmp_path / f"{w.dtype}-{way}", model, [np.float32([1])], outputs))
            if way == "external":
                onnx.save(model, folders[-1] / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert_pass(folders, "ref")
    assert_pass(folders[:3], "cpu")


def test_types_pass_through_branches_and_host_steps(tmp_path):
    model = model_of("""g (float[5] x, bool c) => (float[5] y, int4[1, 5] z) {
      q = Cast<to = 22>(x)
      y = If(c) <
        then_branch = a () => (float[5] r) { r = Cast<to = 1>(q) },
        else_branch = b () => (float[5] s) { s = Neg(x) }>
      z = Flatten<axis = 0>(q)
    }""")
    folder = write_case(tmp_path / "case", model, [np.float32([-8, -1.5, 0, 7, 2.5]), np.array(True)])
    assert_pass([folder], "ref")
    assert_pass([folder], "cpu")


# ---- Files ----


def test_outputs_are_written_packed(tmp_path):
    onnx.save(model_of("g (int4[5] x) => (int4[5] y) { y = Identity(x) }"), model := tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.int64([-8, -1, 0, 1, 7]))
    arguments = (
        "run",
        model,
        "--device",
        "ref",
        "--input",
        f"x={tmp_path / 'x.npy'}",
        "--output-dir",
        tmp_path,
    )
    onnx_tc(*arguments, "--output-format", "pb")
    written = onnx.load_tensor(tmp_path / "output_0.pb")
    assert (written.data_type, written.raw_data) == (TensorProto.INT4, b"\xf8\x10\x07")
    assert "has no int4; use .pb" in refusal(*arguments)
    np.save(tmp_path / "x.npy", np.int64([0, 0, 8, 0, 0]))
    assert "does not fit in int4" in refusal(*arguments)


def test_a_bundle_shows_the_declared_type(tmp_path):
    onnx.save(model_of("g (int4[5] x) => (y) { y = Cast<to = 1>(x) }"), tmp_path / "model.onnx")
    done = onnx_tc("export", tmp_path / "model.onnx", "--device", "cpu", "-o", tmp_path / "model.otc")
    assert "x: int4[5]" in done.stdout


# ---- Refusals ----

W = finite(ml_dtypes.int4, 5)
REFUSALS = {
    "y = Add(w, w)": "(Add): input 'w' has type int4",
    "v = Transpose(w) y = Abs(v)": "(Abs): input 'v' has type int4",
    "v = Cast<to = 17>(x) y = Neg(v)": "(Neg): input 'v' has type float8_e4m3fn",
    "v = QuantizeLinear(x, x, w) y = BitCast<to = 2>(v)": "(BitCast)",
    "y = Reshape(x, w)": "(Reshape): input 'w' has type int4",
    "y = RandomUniformLike<dtype = 17>(x)": "got float8_e4m3fn",
    "v = Cast<to = 2>(x) y = DequantizeLinear<axis = 0>(v, x, w)": "a zero point of type uint8, got int4",
    "y = DequantizeLinear<axis = 0>(w, w)": "a scale cannot have type int4",
    """c = Constant<value = bool {1}>()
    y = If(c) <then_branch = a () => (r) { r = Identity(w) }, else_branch = b () => (s) { s = Identity(w) }>
    """: "(If): output 'r' has type int4",
}


@pytest.mark.parametrize("nodes", REFUSALS, ids=REFUSALS.values())
def test_other_uses_are_refused(tmp_path, nodes):
    onnx.save(model_of(f"g (float[5] x) => (y) {{ {nodes} }}", w=W), tmp_path / "model.onnx")
    assert REFUSALS[nodes] in refusal("run", tmp_path / "model.onnx", "--device", "ref")


def test_declarations_must_agree(tmp_path):
    for text, message in {
        "g (uint8[5] w) => (y) { y = Abs(w) }": "'w' has type int4, but the input of that name does not",
        "g (uint8[5] x) => (int4[5] y) { y = Abs(x) }": "'y' is declared as int4, but has another type",
    }.items():
        onnx.save(model_of(text, w=W), tmp_path / "model.onnx")
        assert message in refusal("run", tmp_path / "model.onnx", "--device", "ref")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"raw_data": bytes(5)}, "int4[5] needs 3 bytes, but 5 are stored"),
        ({"raw_data": bytes(2)}, "int4[5] needs 3 bytes, but 2 are stored"),
        ({"int32_data": [0] * 5}, "int4[5] needs 3 values, but 5 are stored"),
        ({"int32_data": [0, 256, 0]}, "value 1 does not fit"),
    ],
)
def test_a_wrong_size_is_refused(tmp_path, fields, message):
    model = model_of("g () => (y) { y = Cast<to = 1>(w) }")
    model.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.INT4, dims=[5], **fields))
    onnx.save(model, tmp_path / "model.onnx")
    assert message in refusal("run", tmp_path / "model.onnx", "--device", "ref")
