"""onnx_tc.define and onnx_tc.layers on NumPy arrays."""

import json
import pickle
import signal
import sys
import threading

import ml_dtypes
import numpy as np
import onnx_tc
import pytest
from cli.command import ROOT, execute
from numpy.testing import assert_allclose, assert_array_equal

SOURCE = """
def scaled(float(M, N) X, float factor) -> (Y, Sum) {
  Y(m, n) = X(m, n) * factor
  Sum(m) +=! Y(m, n)
}
def takes_more(float(M, N) dY, float(M, N) Z) -> (dX) { dX(m, n) = dY(m, n) * Z(m, n) }
def gives_more(float(M, N) dY) -> (dZ) { dZ(m, n) = dY(m, n) }
def takes_none(float(M, N) X) -> (dX) { dX(m, n) = X(m, n) }
"""
X = np.arange(24, dtype=np.float32).reshape(4, 6)


def test_inputs_by_position_and_by_name():
    scaled = onnx_tc.define(SOURCE, name="scaled")
    for y, total in (scaled(X, 2), scaled(X, factor=2.0), pickle.loads(pickle.dumps(scaled))(factor=2, X=X)):
        assert_array_equal(y, 2 * X, strict=True)
        assert_array_equal(total, 2 * X.sum(axis=1))


@pytest.mark.parametrize(
    ("inputs", "named"), [([X], {}), ([X, 1, 2], {}), ([X, 1], {"X": X}), ([X], {"f": 1})]
)
def test_the_wrong_arguments(inputs, named):
    with pytest.raises(TypeError, match="takes X, factor, but it was given"):
        onnx_tc.define(SOURCE, "scaled")(*inputs, **named)


@pytest.mark.parametrize(
    ("source", "name", "backward", "message"),
    [
        (SOURCE, None, None, "scaled.*takes_more"),
        (SOURCE, "scaled", "missing", "missing"),
        (SOURCE, "scaled", "takes_more", "takes 'Z', which must be just one of X, factor, Y, Sum, dY, dSum"),
        (SOURCE, "scaled", "gives_more", "gives 'dZ', which must be just one of dX, dfactor"),
        (SOURCE, "scaled", "takes_none", "must take one of dY, dSum"),
        ("def f(float(N) X) -> (Y) {\n  Y(n) = X(n) +\n}", None, None, "3"),
    ],
)
def test_a_refused_definition(source, name, backward, message):
    with pytest.raises(onnx_tc.Error, match=message):
        onnx_tc.define(source, name, backward)


def test_options_reach_the_session():
    with pytest.raises(onnx_tc.Error, match="fp4"):
        onnx_tc.define(SOURCE, "scaled", precision="fp4")(X, 1)
    with pytest.raises(TypeError, match="no option 'thread'"):
        onnx_tc.define(SOURCE, "scaled", thread=1)


def test_a_mapping_reaches_the_library():
    with pytest.raises(onnx_tc.Error, match="no_such_option"):
        onnx_tc.define(SOURCE, "scaled", mapping={"no_such_option": 1})(X, 1)


@pytest.mark.filterwarnings("ignore::onnx_tc.Notice")  # the file is empty if the heuristic wins
def test_autotune(tmp_path):
    scaled, cache = onnx_tc.define(SOURCE, "scaled"), tmp_path / "tuning.json"
    scaled(X, 1)
    (result,) = scaled.autotune(X, 2, cache=cache, budget=0.5)
    saved = [entry["kernel"] for entry in json.loads(cache.read_text())["kernels"].values()]
    assert saved == [result["kernel"]] * result["improved"]
    for function in (scaled, onnx_tc.define(SOURCE, "scaled", tuning=cache)):
        assert_array_equal(function(X, 2)[1], 2 * X.sum(axis=1))
    cache.write_text("damaged")
    for function in (pickle.loads(pickle.dumps(scaled)), onnx_tc.define(SOURCE, "scaled", tuning=cache)):
        with pytest.raises(onnx_tc.Error, match="tuning.json"):
            function(X, 2)


def test_ctrl_c_ends_the_tuner(tmp_path):
    scaled, x = onnx_tc.define(SOURCE, "scaled"), np.tile(X, (8, 8))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        while True:
            scaled.autotune(x.shape, 2, cache=tmp_path / "tuning.json", budget=1e6)
    signal.signal(signal.SIGINT, previous)
    assert_array_equal(scaled(x, 2)[0], 2 * x)


def test_every_layer_is_there():
    names = sorted(file.stem for file in (ROOT / "models" / "layers").glob("*.tc"))
    assert names and dir(onnx_tc.layers) == names
    assert [getattr(onnx_tc.layers, name).name for name in names] == names
    with pytest.raises(AttributeError, match="no layer 'dense'; there are abs"):
        _ = onnx_tc.layers.dense


def test_layers():
    assert_allclose(onnx_tc.layers.matmul(X, X.T), X @ X.T)
    image = X.reshape(1, 1, 4, 6)
    assert_array_equal(onnx_tc.layers.maxpool(image, size=2, stride=2), image[..., 1::2, 1::2])
    assert_array_equal(onnx_tc.layers.maxpool(image, size=3, stride=1), image[..., 2:, 2:])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(24,), (4, 6), (2, 1, 3, 4)])
def test_a_layer_takes_any_float_type_and_leading_axes(dtype, shape):
    x = (X - 9).reshape(shape).astype(dtype)
    assert_array_equal(onnx_tc.layers.relu(x), np.maximum(x, dtype(0)), strict=True)


def test_samples_of_any_type_and_rank():
    sample = onnx_tc.layers.standard_gamma(np.full((10, 10, 10), 4.0))
    assert (sample.dtype, sample.shape) == (np.float64, (10, 10, 10))
    assert abs(sample.mean() - 4) < 0.3  # five standard errors


MEAN = """def mean(real gain, real(M..., N) X) -> (Y, Third) {
  Sum(n) +=! X(m..., n)
  Y(n) = gain * Sum(n) / M
  Third = 1.0 / 3
}"""


@pytest.mark.parametrize("shape", [(24,), (4, 6), (2, 3, 4)])
def test_a_pack_of_sizes_alone_is_their_product_and_numbers_follow_the_type(shape):
    x = X.reshape(shape).astype(np.float64)
    y, third = onnx_tc.define(MEAN, device="ref")(0.1, x)
    assert_allclose(y, 0.1 * x.reshape(-1, shape[-1]).mean(0), rtol=1e-15)
    assert third == 1 / 3


def test_lists_have_a_rank_and_take_the_type_of_the_tensors():
    assert_array_equal(onnx_tc.layers.relu([[[-1, 2]]]), np.float32([[[0, 2]]]), strict=True)
    assert_array_equal(onnx_tc.layers.add([0.1], np.zeros(1)), np.array([0.1]), strict=True)


def test_real_is_a_name_unless_an_input_has_that_type():
    square = "def f(float(N) a, float(N) b) -> (Y) { real(n) = a(n) * a(n) - b(n) * b(n)  Y(n) = real(n) }"
    assert_array_equal(onnx_tc.define(square, device="ref")([3], [2]), [5])


@pytest.mark.parametrize(
    ("source", "inputs", "message"),
    [
        (MEAN, [1, X.astype(int)], "column 35: 'X' must be float16, bfloat16, float32 or float64, not int64"),
        (MEAN, [1, np.float32(1)], "column 35: 'X' must have a rank from 1 to 12, not 0"),
        ("def f(real(M...) A, real(M...) B) -> Y { Y(m...) = A(m...) }", [X, X[0]], r"'B'.*\[M_0,M_1\]"),
        (
            "def f(real(M...) A, real(M...) B) -> Y { Y(m...) = A(m...) }",
            [X, X.astype(float)],
            "'B'.*float32",
        ),
        ("def f(real(M...) A) -> Y { Y(m...) = A(m...) * m }", [X], "column 48: 'm' .* needs its '...'"),
        ("def f(real(M...) A) -> Y { Y(m...) = A(m... + 1) }", [X], "column 45: expected '\\)'"),
    ],
)
def test_a_refused_type_or_rank(source, inputs, message):
    with pytest.raises(onnx_tc.Error, match=message):
        onnx_tc.define(source, device="ref")(*inputs)


def test_neither_pytorch_nor_onnx_is_imported():
    code = "import sys, onnx_tc; onnx_tc.layers.add([1], [2]); print({'torch', 'onnx'} & set(sys.modules))"
    assert execute(sys.executable, "-c", code).stdout == "set()\n"
