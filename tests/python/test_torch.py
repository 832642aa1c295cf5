"""PyTorch's tensors, autograd, torch.compile and ONNX export."""

import copy
import sys

import numpy as np
import onnx
import onnx_tc
import pytest
from cli.command import DIFFERENCE, PROGRAM, ROOT, execute, parse_model

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close

SOURCE = """
def layer(double(M, K) X, double(N, K) W, double gain) -> (Y, Norm, Top) {
  Z(m, n) +=! X(m, k) * W(n, k)
  Y(m, n) = tanh(gain * Z(m, n))
  Norm(m) +=! X(m, k) * X(m, k)
  Top(m) max=! X(m, k)
}
def layer_grad(double(M) dNorm, double(M, N) dY, double(M, N) Y, double gain, double(N, K) W, double(M, K) X)
    -> (dW, dX) {
  dZ(m, n) = dY(m, n) * gain * (1 - Y(m, n) * Y(m, n))
  dW(n, k) +=! dZ(m, n) * X(m, k)
  dX(m, k) +=! dZ(m, n) * W(n, k)
  dX(m, k) += 2 * dNorm(m) * X(m, k)
}
def too_wide(double(M, N) dY, double(M, K) X) -> (dX) { dX(n, m, k) = dY(m, n) * X(m, k) }
"""
layer = onnx_tc.define(SOURCE, "layer", backward="layer_grad")


def plain_layer(x, w, gain):
    return torch.tanh(gain * x @ w.T), (x * x).sum(1), x.detach().amax(1)


def random(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


def session_of(graph):
    return onnx_tc.Session(parse_model(graph).SerializeToString(), "cpu")


def with_gradients(function, *inputs):
    result = function(*inputs)
    return result, torch.autograd.grad(result.sum(), [x for x in inputs if isinstance(x, torch.Tensor)])


def test_tensors_in_give_tensors_out():
    session, a = session_of(DIFFERENCE), random(3, 4, dtype=torch.float32).T
    negated = torch.complex(a, a).conj().imag
    assert negated.is_neg()
    results = [session.run(None, {"a": a, "b": b})[0] for b in (np.ones((4, 3), np.float32), negated)]
    assert_close(results, [a - 1, 2 * a])
    out = torch.zeros(3, 4)
    session.run(None, {"a": a, "b": negated}, out={"y": out.T})
    assert_close(out.T, 2 * a)


@pytest.mark.parametrize("last", ["Identity(x)", "Compress(x, keep)"])
@pytest.mark.parametrize("name", ["bfloat16", "bool", "uint16"])
def test_types_with_fixed_and_with_computed_shapes(name, last):
    session = session_of(f"g ({name}[n] x, bool[n] keep) => ({name}[k] y) {{ y = {last} }}")
    for count in (3, 0):
        x = torch.arange(count).to(getattr(torch, name))
        assert_close(session.run(None, {"x": x, "keep": torch.ones(count, dtype=bool)})[0], x)


def test_gradcheck():
    x, w = random(3, 4), random(2, 4)
    assert_close(layer(x, w, 0.3), plain_layer(x, w, 0.3))
    assert [output.requires_grad for output in layer(x, w, 0.3)] == [True, True, False]
    assert torch.autograd.gradcheck(lambda x, w: layer(x, w, 0.3)[:2], (x, w))
    assert torch.autograd.gradcheck(lambda w: layer(x.detach(), w, torch.tensor(0.3).double())[0], w)


@pytest.mark.parametrize(
    ("backward", "gain", "message"),
    [
        ("layer_grad", random(), "'gain' needs a gradient, but the backward comprehension gives no dgain"),
        ("too_wide", 1, r"dX has the shape \[2, 3, 4\], but X \[3, 4\]"),
    ],
)
def test_a_gradient_is_never_dropped(backward, gain, message):
    y = onnx_tc.define(SOURCE, "layer", backward)(random(3, 4), random(2, 4).detach(), gain)[0]
    with pytest.raises(onnx_tc.Error, match=message):
        y.sum().backward()


def test_a_forward_derivative_is_refused():
    x, w = random(3, 4).detach(), random(2, 4).detach()
    with pytest.raises(onnx_tc.Error, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: layer(x, w, 1)[0], (x,), (x,))
    with pytest.raises(onnx_tc.Error, match="no forward-mode derivative"):
        torch.func.jacfwd(lambda x: layer(x, w, 1)[0])(x)


def test_autograd_notices_that_a_saved_tensor_is_written():
    x, out = random(1, 3, dtype=torch.float32), torch.ones(1, 3)
    total = (x * out).sum()
    session_of(DIFFERENCE).run(None, {"a": x, "b": x}, out={"y": out})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


@pytest.mark.parametrize("w", [[[1, 2]], [[0.1, 0.2]], np.array([[0.2, 0.1]])[:, ::-1]])
def test_lists_and_arrays_beside_a_tensor(w):
    x = random(3, 2)
    assert_close(layer(x, w, 1), plain_layer(x, torch.tensor(np.array(w, float).tolist(), dtype=x.dtype), 1))


def test_a_written_backward_gets_a_derived_one():
    on_ref = onnx_tc.define(SOURCE, "layer", "layer_grad", device="ref")
    assert torch.autograd.gradgradcheck(lambda x, w: on_ref(x, w, 0.3)[:2], (random(3, 4), random(2, 4)))


def test_a_second_derivative_with_a_backward_of_the_backward():
    second = onnx_tc.define("""def second(double(N) X, double(N) dY, double(N) ddX) -> (dX, ddY) {
        dX(n) = 6 * X(n) * dY(n) * ddX(n)
        ddY(n) = 3 * X(n) * X(n) * ddX(n) }""")
    first = "def first(double(N) X, double(N) dY) -> (dX) { dX(n) = 3 * X(n) * X(n) * dY(n) }"
    cube = "def cube(double(N) X) -> (Y) { Y(n) = X(n) * X(n) * X(n) }"
    function = onnx_tc.define(cube, backward=onnx_tc.define(first, backward=second))
    assert torch.autograd.gradgradcheck(function, random(3))


def loss(function):
    def of(x, w, gain):
        y, norm, top = function(x + x, w, gain)
        return y.sum(1) * top + norm

    return of


def test_compiled_whole_with_symbolic_sizes():
    compiled = torch.compile(loss(layer), fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (3, 5):
        with torch.compiler.set_stance("default" if rows == 3 else "fail_on_recompile"):
            inputs = random(rows, 4), random(2, 4), 0.3
            assert_close(with_gradients(compiled, *inputs), with_gradients(loss(plain_layer), *inputs))


def test_compiled_by_inductor():
    """With no operator of PyTorch's own, for which it would spend a minute compiling C++."""
    matmul = onnx_tc.layers.matmul
    compiled = torch.compile(
        lambda a, b: matmul(matmul(a, b), a), fullgraph=True, options={"cpp.vec_isa_ok": False}
    )
    a, b = random(3, 4, dtype=torch.float32), random(3, 4, dtype=torch.float32).T
    assert_close(with_gradients(compiled, a, b), with_gradients(lambda a, b: a @ b @ a, a, b))


def test_compiled_layers_whose_numbers_decide_shapes():
    def ours(x, w, b, stride):
        y = onnx_tc.layers.convolution_strided(x, w, b, stride=stride).flatten(1)
        return onnx_tc.layers.matmul(y, y.T)

    def theirs(x, w, b, stride):
        y = torch.conv2d(x, w, b, stride).flatten(1)
        return y @ y.T

    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    tensors = [random(*shape, dtype=torch.float32) for shape in [(2, 3, 7, 7), (4, 3, 3, 3), (4,)]]
    for stride in (2, 3):
        expected = with_gradients(theirs, *tensors, stride)
        assert_close(with_gradients(compiled, *tensors, stride), expected, rtol=1e-4, atol=1e-3)


def test_digamma_and_its_gradient():
    x = random(3, 4, dtype=torch.float32).exp()
    assert_close(with_gradients(onnx_tc.layers.digamma, x), with_gradients(torch.digamma, x))


def test_the_gradient_of_a_gamma_sample():
    alpha = torch.logspace(-1, 2, 12).reshape(3, 4).requires_grad_()
    sample, (gradient,) = with_gradients(onnx_tc.layers.standard_gamma, alpha)
    a, x, step = alpha.detach().double(), sample.detach().double(), 1e-5
    slope = (torch.igamma(a + step, x) - torch.igamma(a - step, x)) / (2 * step)
    expected = -slope / torch.distributions.Gamma(a, 1).log_prob(x).exp()
    assert_close(gradient, expected.float(), rtol=1e-3, atol=0)


def test_samples_follow_pytorchs_seed_and_are_never_merged():
    def twice(alpha):
        return torch.stack([onnx_tc.layers.standard_gamma(alpha), onnx_tc.layers.standard_gamma(alpha)])

    def seeded(function, seed):
        torch.manual_seed(seed)
        return function(torch.full((2, 2), 3.0, requires_grad=True))

    first = seeded(twice, 1)
    assert torch.cat([first, seeded(twice, 2)]).unique().numel() == 16
    assert_close(seeded(torch.compile(twice, fullgraph=True, backend="aot_eager"), 1), first)


class Network(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.w = function, torch.nn.Parameter(random(2, 4))

    def forward(self, x):
        return loss(self.function)(x, self.w, 0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": True, "dynamic_shapes": {"x": {0: "batch"}}},
        {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}, "custom_opsets": {"onnx-tc": 1}},
    ],
)
def test_export(tmp_path, options):
    path = tmp_path / "network.onnx"
    torch.onnx.export(
        copy.deepcopy(Network(layer)).eval(), (random(3, 4),), path, input_names=["x"], **options
    )
    (node,) = [node for node in onnx.load(path).graph.node if node.domain]
    assert (node.domain, node.op_type) == ("onnx-tc", "Comprehension")
    assert {a.name: a.s.decode() for a in node.attribute} == {"source": SOURCE, "name": "layer"}
    x = random(5, 4)
    assert_close(onnx_tc.Session(path, "cpu").run(None, {"x": x})[0], Network(plain_layer)(x))


@pytest.mark.parametrize("dynamo", [True, False])
def test_export_of_a_layer_for_any_type_and_rank(tmp_path, dynamo):
    class Softmax(torch.nn.Module):
        def forward(self, x):
            return onnx_tc.layers.softmax(x)

    path, x = tmp_path / "softmax.onnx", random(2, 3, 4)
    torch.onnx.export(Softmax().eval(), (x,), path, input_names=["x"], dynamo=dynamo)
    assert_close(onnx_tc.Session(path, "ref").run(None, {"x": x})[0], x.softmax(-1))


def test_a_traced_call_is_recorded():
    from torch.fx.experimental.proxy_tensor import make_fx

    traced, x = make_fx(lambda x: onnx_tc.layers.relu(x))(torch.zeros(2, 3)), random(2, 3).float().detach()
    assert_close(traced(x), x.relu())


def test_the_training_example(tmp_path):
    path = {"PATH": f"{PROGRAM.parent}:/usr/bin:/bin"}
    execute(sys.executable, ROOT / "examples" / "train.py", tmp_path, env=path)
    points, scores = np.load(tmp_path / "points.npy"), np.load(tmp_path / "output_0.npy")
    assert np.mean(scores.argmax(1) == (np.hypot(*points.T) > 1)) > 0.95


def test_batched_gradients_are_refused():
    x = torch.randn(2, 3)
    with pytest.raises(onnx_tc.Error, match="no batched gradients"):
        torch.autograd.functional.jacobian(onnx_tc.layers.softmax, x, vectorize=True)
