"""--weights, against ONNX Runtime on float models whose weights NumPy has rounded."""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from command import onnx_tc, onnx_tc_json, parse_model, refusal, write_model, write_tensor

BLOCK = 32
BITS = {"int8": 8, "int4": 4}
NO_COMPILER = {"CC": "/nonexistent/cc"}
K, N = 150, 70  # neither fills its last block


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def rounded(matrix, weights):
    """What the codes of a [K, N] matrix stand for."""
    half = 2 ** (BITS[weights] - 1)
    blocks = []
    for start in range(0, len(matrix), BLOCK):
        block = matrix[start : start + BLOCK].astype(np.float32)
        largest = np.where(block.max(0) > -block.min(0), block.max(0), block.min(0))
        scale = (largest / -half).astype(matrix.dtype).astype(np.float32)
        blocks.append(np.clip(np.rint(block / np.where(scale == 0, 1, scale)), -half, half - 1) * scale)
    return np.concatenate(blocks).astype(matrix.dtype)


def quantised_bytes(terms, columns, weights):
    return columns * -(-terms // BLOCK) * (BLOCK * BITS[weights] // 8 + 4)


def model_of(graph, **tensors):
    """A tensor replaces the value of a Constant node of its name, or else is an initializer."""
    model = parse_model(graph)
    del model.opset_import[1]
    constants = {node.output[0]: node for node in model.graph.node if node.op_type == "Constant"}
    for name, array in tensors.items():
        tensor = constants[name].attribute[0].t if name in constants else model.graph.initializer.add()
        tensor.CopyFrom(numpy_helper.from_array(array, name))
    return model


def expected(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def run(path, x, *options, device="ref", **settings):
    """The first output, and the report."""
    given = write_tensor(path.parent / "x.pb", x, dtype=x.dtype)
    written = ["--output-dir", path.parent, "--output-format", "pb"]
    report = onnx_tc_json(
        "run", path, "--device", device, f"--input=x={given}", *written, *options, **settings
    )
    return numpy_helper.to_array(onnx.load_tensor(path.parent / "output_0.pb")), report.get("weights")


def graph(body, x=f"3, {K}", more=""):
    return f"g (float[{x}] x{more}) => (float[?, ?] y) {{ {body} }}"


W, X, BIAS = random(K, N), random(3, K), random(N)
PRODUCT = graph("y = MatMul(x, w)")
BRANCHES = """s = ReduceSum <keepdims = 0> (x) zero = Constant <value = float {0}> () c = Greater(s, zero)
    y = If (c) <then_branch = a () => (float[?, ?] t) { t = MatMul(x, w) },
                else_branch = b () => (float[?, ?] u) { p = MatMul(x, w) u = Neg(p) }>"""
LOOP = f"""n = Constant <value = int64 {{2}}> () go = Constant <value = bool {{1}}> () first = MatMul(x, w)
    y = Loop (n, go, first) <body = b (int64 i, bool c, float[3, {N}] sum) => (bool d, float[3, {N}] next) {{
        d = Identity(c) p = MatMul(x, w) next = Add(sum, p) }}>"""

# The body, and whether x and w are stored transposed.
FORMS = {
    "matmul": ("y = MatMul(x, w)", False, False),
    "gemm": ("y = Gemm(x, w, bias)", False, False),
    "gemm_transposed": ("y = Gemm <transA = 1, transB = 1> (x, w)", True, True),
    "gemm_scaled": ("y = Gemm <alpha = 0.3, beta = -2.0, transB = 1> (x, w, bias)", False, True),
    "gemm_unread_bias": ("nan = Log(bias) y = Gemm <beta = 0.0> (x, w, nan)", False, False),
    "transpose": ("t = Transpose(w) y = MatMul(x, t)", False, True),
    "views": ("i = Identity(w) t = Transpose <perm = [1, 0]> (i) y = Gemm <transB = 1> (x, t)", False, False),
    "constant": ("w = Constant <value = float {0}> () y = MatMul(x, w)", False, False),
    "shared": ("a = MatMul(x, w) b = Gemm(x, w, bias) y = Add(a, b)", False, False),
    "taken_name": ('"w/codes" = Neg(x) y = MatMul("w/codes", w)', False, False),
    "branches": (BRANCHES, False, False),
    "loop": (LOOP, False, False),
}


@pytest.mark.parametrize("weights", BITS)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_product_reads_the_rounded_weights(tmp_path, form, weights):
    body, transposes_x, transposes_w = FORMS[form]
    x = X.T.copy() if transposes_x else X
    text = graph(body, "{}, {}".format(*x.shape))
    plain, moved = (model_of(text, w=w.T if transposes_w else w, bias=BIAS) for w in (W, rounded(W, weights)))
    y, report = run(write_model(tmp_path, plain), x, "--weights", weights)
    before, after = expected(plain, x), expected(moved, x)
    np.testing.assert_allclose(y, after, rtol=1e-4, atol=1e-4)
    factors = 8 if form == "gemm_scaled" else 0
    assert report["matrices"] == 1
    assert report["bytes_saved"] == W.nbytes - quantised_bytes(K, N, weights) - factors
    assert report["outputs"] == [
        {
            "name": "y",
            "relative_error": pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before), 1e-2),
            "max_abs_error": pytest.approx(abs(after - before).max(), 1e-2),
        }
    ]


@pytest.mark.parametrize("weights", BITS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_the_identity_gives_back_each_rounded_weight(tmp_path, dtype, weights):
    w = (W * np.logspace(-8, 3, N)).astype(dtype)  # down to scales that float16 rounds to zero
    w[:BLOCK, -1] = 0
    name = np.dtype(dtype).name.removesuffix("32")
    model = model_of(f"g ({name}[{K}, {K}] x) => ({name}[?, ?] y) {{ y = MatMul(x, w) }}", w=w)
    y, _ = run(write_model(tmp_path, model), np.eye(K, dtype=dtype), "--weights", weights)
    np.testing.assert_array_equal(y.astype(np.float32), rounded(w, weights).astype(np.float32))


def test_a_matrix_that_another_node_reads_stays_exact_for_it(tmp_path):
    body = "t = Transpose(w) p = MatMul(x, t) s = ReduceSum <keepdims = 0> (t) y = Add(p, s)"
    y, report = run(write_model(tmp_path, model_of(graph(body), w=W.T)), X, "--weights", "int4")
    np.testing.assert_allclose(y, X @ rounded(W, "int4") + W.sum(), rtol=1e-4, atol=1e-3)
    assert report["bytes_saved"] == -quantised_bytes(K, N, "int4")


def with_last(value):
    w = W.copy()
    w[-1, -1] = value
    return w


SHADOWED = f"""n = Constant <value = int64 {{1}}> () go = Constant <value = bool {{1}}> () other = Neg(w)
    last, y = Loop (n, go, other) <body = b (int64 i, bool c, float[{K}, {N}] w)
        => (bool d, float[{K}, {N}] next, float[3, {N}] p) {{
        d = Identity(c) next = Neg(w) p = MatMul(x, w) }}>"""
LEFT_ALONE = {
    "nan": (PRODUCT, with_last(np.nan)),
    "infinity": (PRODUCT, with_last(-np.inf)),
    "small": (PRODUCT, W[:, :8]),
    "default": (graph("y = MatMul(x, w)", more=f", float[{K}, {N}] w"), W),
    "left_operand": (graph("t = Transpose(x) y = MatMul(w, t)"), W.T),
    "shadowed": (graph(SHADOWED).replace("[?, ?]", "[?, ?, ?]"), W),
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_what_is_left_alone_gets_a_notice(tmp_path, case):
    text, w = LEFT_ALONE[case]
    path = write_model(tmp_path, model_of(text, w=w))
    y, report = run(path, X, "--weights", "int4")
    np.testing.assert_array_equal(y, run(path, X)[0])
    assert (report["matrices"], report["bytes_saved"]) == (0, 0)
    assert "--weights changes nothing" in onnx_tc("run", path, "--device=ref", "--weights=int4").stderr


@pytest.fixture
def external(tmp_path):
    model = model_of(graph("y = Gemm(x, w, bias)", f"batch, {K}"), w=W, bias=BIAS)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("weights", BITS)
def test_a_bundle_holds_only_the_small_weights(tmp_path, weights):
    w, x, bundle = random(512, 512), random(3, 512), tmp_path / "model.otc"
    model = model_of(graph("y = Gemm(x, w, bias)", "3, 512"), w=w, bias=w[0])
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data")
    report = onnx_tc_json(
        "export", tmp_path / "model.onnx", "-o", bundle, "--target=cpu", "--weights", weights
    )
    assert report["weights"]["bytes"] == quantised_bytes(512, 512, weights) + w[0].nbytes
    assert report["bytes"] < report["weights"]["bytes"] + 100_000
    (tmp_path / "data").unlink()
    for device in "cpu", "ref":
        y, _ = run(bundle, x, device=device, env=NO_COMPILER)
        np.testing.assert_allclose(y, x @ rounded(w, weights) + w[0], rtol=1e-4, atol=1e-4)
    assert "a bundle keeps the weights" in refusal("run", bundle, "--weights", weights)


def test_an_export_cannot_replace_the_float_model(external):
    for file in external, external.parent / "data":
        before = file.read_bytes()
        refusal("export", external, "-o", file, "--device=cpu", "--weights=int8")
        assert file.read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        ["run", "--device=cpu"],
        ["inspect", "--target=sm_90"],
        ["bench", "--device=cpu", "--warmup=0", "--iterations=1"],
        ["tune", "--device=cpu", "--budget=0.1", "--tuning=tuning.json"],
        ["export", "--device=cpu", "-o", "model.otc", "--dim=batch=1:2"],
    ],
    ids=lambda command: command[0],
)
def test_each_command_reports_size_and_movement(external, monkeypatch, command):
    monkeypatch.chdir(external.parent)
    text = onnx_tc(*command, external, "--weights=int8").stdout
    before, after = W.nbytes + BIAS.nbytes, quantised_bytes(K, N, "int8") + BIAS.nbytes
    assert f"weights: 1 matrix in int8; the stored tensors went from {before} to {after} bytes" in text
    assert "y moved by 0." in text


def test_without_a_compiler_inspect_reports_the_size(external):
    env = NO_COMPILER | {"ONNX_TC_CACHE": str(external.parent / "cache")}
    report = onnx_tc_json("inspect", external, "--target=sm_90", "--weights=int4", env=env)
    assert report["weights"]["bytes_saved"] > 0
    assert report["weights"]["outputs"] is None
    assert {node for step in report["steps"] for node in step["nodes"]} == {"Gemm_0"}


def test_a_test_directory_is_quantised(tmp_path):
    write_model(tmp_path, model_of(PRODUCT, w=W))
    write_tensor(tmp_path / "test_data_set_0" / "input_0.pb", X)
    write_tensor(tmp_path / "test_data_set_0" / "output_0.pb", X.astype(float) @ rounded(W, "int4"))
    onnx_tc("test", tmp_path, "--device=ref", "--weights=int4")
    onnx_tc("test", tmp_path, "--device=ref", status=1)


def test_another_type_is_wrong_usage(external):
    assert "--weights takes int8|int4" in onnx_tc("run", external, "--weights=int3", status=2).stderr
