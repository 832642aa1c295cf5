"""Derived gradients, against finite differences and PyTorch's own."""

import json
import re

import onnx_tc
import pytest
from cli.command import ROOT
from tc.running import work

torch = pytest.importorskip("torch")
assert_close, gradcheck, gradgradcheck = (
    torch.testing.assert_close,
    torch.autograd.gradcheck,
    torch.autograd.gradgradcheck,
)
functional = torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def given(*values):
    """A tuple is the shape of a random tensor, and a list is a tensor's elements."""
    for value in values:
        if isinstance(value, tuple | list):
            value = torch.randn(value) if isinstance(value, tuple) else torch.tensor(value)
            value = value.double().requires_grad_() if value.is_floating_point() else value
        yield value


def define(signature, body, device="ref", **options):
    """The interpreter compiles nothing, so that many cases are quick."""
    signature += "" if "->" in signature else " -> (Y)"
    return onnx_tc.define(f"def f{signature} {{\n{body}\n}}", device=device, **options)


def with_gradients(function, *inputs):
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in results]
    wanted = [x for x in inputs if getattr(x, "requires_grad", False)]
    return results, torch.autograd.grad(results, wanted, weights)


IMAGES, FILTERS = (2, 2, 5, 6), (3, 2, 2, 3)
LAYERS = {
    **{name: [(2, 2, 3)] for name in ["abs", "copy", "cosine", "digamma", "moments", "relu"]},
    **{name: [(2, 3)] for name in ["sigmoid", "softmax", "tanh", "transpose"]},
    "add": [(3,), (3,)],
    "avgpool": [IMAGES, 3, 2],
    "batch_matmul": [(2, 2, 3), (2, 3, 4)],
    "batchnorm": [(2, 2, 2, 3), (2,), (2,), (2,), (2,), (), 0.25],
    "concat": [(2, 3), (2, 2)],
    "convolution": [IMAGES, FILTERS, (3,)],
    "convolution_grad": [IMAGES, FILTERS, (2, 3, 2, 2), 2],
    "convolution_grouped": [(1, 2, 2, 3, 4), (2, 2, 2, 2, 2), (2, 2)],
    "convolution_strided": [IMAGES, FILTERS, (3,), 2],
    "cosine_similarity": [(2, 3), (2, 3), 1e-8],
    "digamma_grad": [(2, 3), (2, 3)],
    "fcrelu": [(2, 3), (4, 3), (4,)],
    "fully_connected": [(2, 2, 3), (4, 3), (4,)],
    "group_norm": [(2, 2, 2, 2, 3), (2, 2), (2, 2), 0.25],
    "indexing": [(3, 2), [[2, 0], [-1, 2]]],
    "kronecker": [(2, 3), (3, 2)],
    "layernorm": [(2, 2, 4), (4,), (4,), 0.25],
    "lookup_table": [(3, 2), [[1, 1, 2], [0, 1, 2]]],
    "matmul": [(2, 3), (3, 4)],
    "matmul_grad": [(2, 3), (3, 4), (2, 4)],
    "maxpool": [IMAGES, 3, 2],
    "mlp3": [(3, 3), (4, 3), (4,), (4, 4), (4,), (4, 4), (4,)],
    "scale": [(2, 3), ()],
    "small_mobilenet": [IMAGES, (2, 2, 3), (2,), (3, 2), (3,)],
    "standard_gamma_grad": [[[0.05, 1.0, 7.5, 900]], [[0.01, 2.5, 6, 910]], (1, 4)],
    "tensordot": [(2, 2, 3, 2), (3, 2, 2, 2)],
}


def layer(name, device="ref"):
    return onnx_tc.define((ROOT / "models" / "layers" / f"{name}.tc").read_text(), device=device)


def test_every_layer_is_checked():
    """A cast gives integers, and test_torch.py checks the sampler, which finite differences cannot."""
    assert sorted([*LAYERS, "cast", "standard_gamma"]) == dir(onnx_tc.layers)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(name):
    assert gradcheck(layer(name), tuple(given(*LAYERS[name])))


VECTOR, MATRIX, PAIR = "(real(N) X)", "(real(M, N) X)", "(real(N) X, real(K) W)"
INDEXED = "(real(N) X, int64(N) I) -> (real(4) Y)"
ZEROS = [[2.0, 3, 0.5], [2, 0, -3], [0, 0, 4], [0, 0, 0]]
PROGRAMS = {
    "broadcast": ("(real(M) A, real(N) B, real c)", "Y(m, n) = A(m) * B(n) + c * c", (2,), (3,), ()),
    "unused_range": (VECTOR, "Y +=! X(0) * X(1) where k in 0:5", (3,)),
    "unused_input": (PAIR, "Y(n) = X(n) * K", (3,), (2,)),
    "constant_output": (VECTOR + " -> (Y, Z)", "Y(n) = X(n) * X(n)  Z = 1.0", (3,)),
    "output_read_again": (VECTOR + " -> (Y, Z)", "Y(n) = exp(X(n))  Z +=! Y(n) * Y(n)", (3,)),
    "diagonal": ("(real(N, N) X)", "Y(n) = X(n, n) * X(n, N - 1 - n)", (3, 3)),
    "transposed": ("(real(N, N) X)", "Y(m, n) = X(m, n) * X(n, m)", (3, 3)),
    "shifted": (VECTOR, "Y(n) = X(n + 1) * X(n - 1)", (5,)),
    "reshaped": (VECTOR, "Y(a, b) = sin(X(a * 2 + b)) where b in 0:2", (6,)),
    "repeated": (VECTOR, "Y(n) = sin(X(n / 2)) * X(n % N) where n in 0:2 * N", (3,)),
    "dilated": (PAIR, "Y(n) +=! X(3 * n + 2 * k) * W(k)", (12,), (3,)),
    "flipped": (PAIR, "Y(n) +=! X(n - k + K - 1) * W(k)", (6,), (3,)),
    "padded": (
        PAIR,
        "Y(n) +=! (p >= 0 && p < N ? X(p) : 0) * W(k) where n in 0:N, p = n + k - 1",
        *((5,), (3,)),
    ),
    "dilated_filter": (PAIR, "Y(n) +=! X(n + 2 * k) * W(k)", (8,), (3,)),
    "padded_strided_filter": (
        PAIR,
        "Y(n) +=! (p >= 0 && p < N ? X(p) : 0) * W(k) where n in 0:N / 2 + 1, p = 2 * n + k - 1",
        (6,),
        (3,),
    ),
    "stride_used_twice": (PAIR, "Y(n) +=! (n < 2 ? X(2 * n + k) : 0) * W(k) where n in 0:3", (6,), (2,)),
    "padded_and_strided": (
        VECTOR,
        "Y(n) max=! p >= 0 && p < N ? X(p) : -inf where n in 0:N / 2, k in 0:3, p = 2 * n + k - 1",
        (6,),
    ),
    "reflected": (VECTOR, "Y(n) = n < 2 ? X(2 - n) : sin(X(n - 2)) where n in 0:N + 2", (4,)),
    "causal": ("(real(N) X)", "Y(n) +=! k <= n ? X(n - k) * X(k) : 0 where n in 0:N, k in 0:N", (4,)),
    "guarded_gather": (INDEXED, "Y(n) = I(n) < N ? sin(X(I(n))) : 0", (4,), [1, 9, 1, -1]),
    "scatter_sum": (INDEXED, "Y(I(n)) +=! sin(X(n))", (5,), [1, 3, 1, -1, 0]),
    "scatter_last_wins": (INDEXED, "Y(I(n)) = sin(X(n))", (5,), [1, 3, 1, -1, 0]),
    "scatter_product": (INDEXED, "Y(I(n)) *=! X(n)", [2.0, 0, 3, 5, 4], [1, 3, 1, -1, 0]),
    "scatter_max": (INDEXED, "Y(n) = X(n) / 2  Y(I(n)) max= X(n)", (5,), [1, 3, 1, -1, 0]),
    "cancelled_index": (VECTOR + " -> (real(2) Y)", "Y(n - n) = sin(X(n)) where n in 1:3", (4,)),
    "overlapping_writes": (MATRIX + " -> (real(M + N) Y)", "Y(m + n) = sin(X(m, n))", (3, 2)),
    "reassigned": (VECTOR, "Y(n) = X(n)  Y(n) = Y(n) * Y(N - 1 - n)  Y(n) *= X(n)  Y(n) += sin(Y(n))", (3,)),
    "partly_reassigned": (VECTOR, "Y(n) = sin(X(n))  Y(n) = Y(n - 1) * X(n) where n in 1:N - 1", (5,)),
    "restarted": (
        MATRIX,
        "Y(m) +=! X(m, n)  Z(m) = Y(m)  Y(m) *=! X(m, n) * Z(m)  Y(m) min= X(m, n)",
        (3, 2),
    ),
    "read_before_written": (VECTOR, "real(N) T  Y(n) = T(n) + X(n)  T(n) = Y(n)  Y(n) *= T(n)", (3,)),
    "product": (MATRIX, "Y(m) *=! X(m, n)", ZEROS),
    "running_sum": (MATRIX, "Y(m, n) +=! sin(X(m, n)) scan n", (2, 4)),
    "running_sum_of_sums": (MATRIX + " -> (real(M) Y)", "Y(M - 1 - m) +=! sin(X(m, n)) scan m", (3, 2)),
    "running_product": (MATRIX, "Y(m, n) *=! X(m, n) scan n", ZEROS),
    "running_max": (MATRIX, "Y(m, n) max=! sin(X(m, n)) scan n", (2, 5)),
    "argmax": (MATRIX + " -> (Y, P)", "Y(m), P(m) argmax=! sin(X(m, n)), int64(n)", (3, 4)),
    "argmin_twice": (PAIR, "Y, P argmin=! X(n), int64(n)  Y, P argmin= W(k), int64(k)", (3,), (4,)),
    "welford": (
        PAIR + " -> (Y, S)",
        "C, Y, S welford=! 1.0, X(n), 0.0  C, Y, S welford= exp(W(k)), W(k), W(k)",
        (3,),
        (2,),
    ),
    "softmax": (MATRIX + " -> (T, S)", "T(m), S(m) softmax=! X(m, n), cos(X(m, n))", (2, 3)),
    "running_tuple": (VECTOR, "T(n), S(n) softmax=! X(n), 1.0 scan n  Y(n) = T(n) + log(S(n))", (4,)),
    "log_softmax": (
        MATRIX,
        "T(m) max=! X(m, n)  S(m) +=! exp(X(m, n) - T(m))  Y(m, n) = X(m, n) - T(m) - log(S(m))",
        (2, 3),
    ),
    "attention": (
        "(real(M, K) Q, real(N, K) Key, real(N, K) V)",
        "E(m, n) +=! Q(m, k) * Key(n, k)  E(m, n) = exp(E(m, n) / sqrt(K))  S(m) +=! E(m, n)"
        "  Y(m, k) +=! E(m, n) / S(m) * V(n, k)",
        *((2, 3), (4, 3), (4, 3)),
    ),
    "unchosen_side": (
        VECTOR,
        "Y(n) = (X(n) > 0 ? sqrt(X(n)) : 0) + select(X(n) < 1, 1, log(X(n)))",
        [-1.0, 0.5, 2],
    ),
    "taken_names": (
        "(real(N) X, real(N) dX, real(N) ef) -> (dY)",
        "dY(dX_2) = X(dX_2) * dX(dX_2) * ef(dX_2)",
        (2,),
        (2,),
        (2,),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_first_and_second_derivatives(name):
    signature, body, *inputs = PROGRAMS[name]
    function, inputs = define(signature, body), tuple(given(*inputs))
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)


ANY, POSITIVE, UNIT = [-2.3, -0.6, 0.0, 0.3, 1.0, 3.7], [0.2, 1.0, 2.0, 3.7, 9.1], [-0.8, 0.0, 0.3]
AWAY_FROM_STEPS = [-2.3, -0.6, 0.3, 1.2, 3.7]
FUNCTIONS = [
    (ANY, "exp exp2 exp10 expm1 sin cos tan sinpi cospi atan sinh cosh tanh asinh"),
    (ANY, "sigmoid erf erfc erfcx normcdf"),
    (POSITIVE, "sqrt rsqrt log log2 log10 log1p lgamma tgamma digamma trigamma"),
    (UNIT, "asin acos atanh erfinv"),
    (AWAY_FROM_STEPS, "abs fabs sign floor ceil rint round trunc nearbyint logb cbrt rcbrt lgamma trigamma"),
    ([0.1, 0.5, 0.9], "erfcinv normcdfinv"),
    ([0.5, 1.0, 1.5], "erfcinv"),
    ([1.5, 4.0], "acosh"),
]


@pytest.mark.parametrize(("points", "name"), [(x, name) for x, names in FUNCTIONS for name in names.split()])
def test_a_function(points, name):
    assert gradcheck(define(VECTOR, f"Y(n) = {name}(X(n))"), tuple(given(points)), atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    "value",
    [
        *(f"{name}(a, b)" for name in ["min", "max", "fmin", "fmax", "fdim", "fdivide", "mod", "fmod"]),
        *(f"{name}(a, b)" for name in ["remainder", "copysign", "hypot", "rhypot", "atan2", "nextafter"]),
        *(f"{name}(a, b, c)" for name in ["fma", "norm3d", "rnorm3d"]),
        *(f"{name}(a, b, c, a * c)" for name in ["norm4d", "rnorm4d"]),
        *["a % b", "-a / b - c", "pow(abs(a), b)", "pow(a, 3) + pow(b, 2) + pow(c, 0)", "pow(2, a)"],
        *["hypot(a, a)", "atan2(a, a + b - b)", "max(a, a)"],
    ],
)
def test_a_function_of_several_operands(value):
    function = define(
        "(real(N) A, real(N) B, real(N) C)", f"Y(n) = {value} where a = A(n), b = B(n), c = C(n)"
    )
    assert gradcheck(function, tuple(given((6,), (6,), (6,))))


def test_the_polygamma_functions_go_on():
    (x,) = given([-1.4, 0.3, 2.0, 25.0])
    ours, theirs = define(VECTOR, "Y(n) = trigamma(X(n))")(x), torch.polygamma(1, x)
    for _ in range(2):
        ours, theirs = (torch.autograd.grad(y.sum(), x, create_graph=True)[0] for y in (ours, theirs))
        assert_close(ours, theirs, rtol=1e-9, atol=0)


def test_every_function_has_a_case():
    tables = (ROOT / "tc" / "derived.c").read_text()
    cases = (ROOT / "tests" / "python" / "test_gradients.py").read_text()
    assert [
        name for name in re.findall(r'{"([a-z]\w*)"', tables) if not re.search(rf"\b{name}\b", cases)
    ] == []


TIED = [[1.0, 3, 3, 0], [0, 0, -1, 0], [2, 2, 2, 2]]
# Finite differences say nothing at a kink, so these follow PyTorch's choices.
KINKS = {
    "max": ("Y(m) max=! X(m, n)", lambda x: x.amax(1)),
    "min": ("Y(m) min=! X(m, n)", lambda x: x.amin(1)),
    "argmax": ("Y(m), P(m) argmax=! X(m, n), int64(n)", lambda x: x.max(1)[0]),
    "maximum": ("Y(m) = max(X(m, 1), X(m, 2))", lambda x: torch.maximum(x[:, 1], x[:, 2])),
    "relu": ("Y(m, n) = max(X(m, n), 0)", torch.relu),
    "abs": ("Y(m, n) = abs(X(m, n))", torch.abs),
    "pow": ("Y(m) = pow(X(m, 0), X(m, 3))", lambda x: x[:, 0] ** x[:, 3]),
    "length": ("Y(m) = hypot(X(m, 0), X(m, 1))", lambda x: x[:, :2].norm(dim=1)),
    "detach": ("Y(m, n) = X(m, n) * detach(X(m, n))", lambda x: x * x.detach()),
    "casts": ("Y(m, n) = double(float(X(m, n))) * int32(X(m, n))", lambda x: x.float().double() * x.int()),
    "saturated": ("Y(m, n) = sigmoid(-900 * X(m, n))", lambda x: torch.sigmoid(-900 * x)),
}


@pytest.mark.parametrize("name", KINKS)
def test_a_kink(name):
    body, reference = KINKS[name]
    (x,) = given(TIED)
    assert_close(with_gradients(define(MATRIX, body), x), with_gradients(reference, x))


COMPILED = {
    "softmax": (lambda x: x.softmax(-1), (3, 5, 37)),
    "layernorm": (lambda x, *rest: functional.layer_norm(x, [37], *rest), (3, 5, 37), (37,), (37,), 1e-5),
    "maxpool": (functional.max_pool2d, (2, 3, 9, 10), 3, 2),
    "convolution": (torch.conv2d, (2, 3, 9, 10), (4, 3, 3, 2), (4,)),
    "indexing": (lambda x, rows: x[rows], (5, 37), [4, 0, -1, 4]),
    "fcrelu": (lambda *inputs: functional.linear(*inputs).relu(), (5, 37), (6, 37), (6,)),
}


@pytest.mark.parametrize("name", COMPILED)
def test_generated_kernels(name):
    reference, *inputs = COMPILED[name]
    inputs = [
        x.detach().float().requires_grad_() if getattr(x, "requires_grad", 0) else x for x in given(*inputs)
    ]
    actual = with_gradients(getattr(onnx_tc.layers, name), *inputs)
    assert_close(actual, with_gradients(reference, *inputs), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bits_are_rounded_once(dtype):
    """The row's sum is beyond float16, and its epsilon below it."""
    inputs = [x.to(dtype).requires_grad_() for x in (torch.randn(2, 300) * 9 + 300, *torch.randn(2, 300))]
    (y,), gradients = with_gradients(layer("layernorm"), *inputs, 1e-9)
    wide = with_gradients(
        lambda x, *rest: functional.layer_norm(x.double(), [300], *[p.double() for p in rest], 1e-9).to(
            dtype
        ),
        *inputs,
    )
    assert_close(((y,), gradients), wide)


def test_an_unused_output_and_an_input_without_a_gradient_take_no_part():
    function = define(PAIR + " -> (Y, Z)", "Y(n) = X(n) * from_bits(to_bits(W(0)))  Z(n) = sqrt(X(n))")
    x, w = given([0.0, 4], [3.0])
    assert_close(torch.autograd.grad(function(x, w.detach())[0].sum(), x)[0], torch.full_like(x, 3))


@pytest.mark.parametrize(("outputs", "more"), [("Y", ""), ("Y, Z", "Z(k) = W(k)")])
def test_a_gradient_that_autograd_knows_to_be_zero(outputs, more):
    function = define(f"{PAIR} -> ({outputs})", f"Y(n) = X(n) * W(0)  {more}")
    x, w = given((3,), (2,))
    y = function(x, w)[0] if more else function(x, w)
    assert_close(torch.autograd.grad(y.sgn().sum(), x)[0], torch.zeros_like(x))


def test_an_unused_output_that_gives_a_size():
    function = define(PAIR + " -> (Y, Z)", "Y(n) = X(n) * K  Z(k) = W(k)")
    x, w = given((3,), (2,))
    assert_close(torch.autograd.grad(function(x, w)[0].sum(), [x, w]), (torch.full_like(x, 2), 0 * w))


def test_only_what_the_gradient_reads_is_saved():
    def taken(name):
        return re.findall(r"\) (\w+)", layer(name).gradient().source.partition("->")[0])

    assert taken("softmax") == ["Y", "dY"]
    assert taken("fcrelu") == ["X", "Weight", "Y", "dY"]
    assert taken("layernorm") == ["X", "Scale", "dY"]


@pytest.mark.parametrize(
    ("name", "inputs", "calls"),
    [
        ("softmax", [(64, 512)], []),
        ("layernorm", [(64, 512), (512,), (512,), 1e-5], []),
        ("matmul", [(64, 128), (128, 32)], ["matmul"] * 2),
        ("convolution_strided", [(2, 16, 15, 15), (32, 16, 3, 3), (32,), 2], ["conv"] * 2),
    ],
)
def test_what_the_gradient_is_fused_into(tmp_path, name, inputs, calls):
    """A GPU's plan, which needs no GPU and has libraries in every build."""
    function, path = layer(name), tmp_path / "gradient.tc"
    inputs = [torch.zeros(x, requires_grad=True) if isinstance(x, tuple) else x for x in inputs]
    gradient, y = function.gradient(*inputs), function(*inputs)
    path.write_text(gradient.source)
    values = dict(zip(function._inputs, inputs, strict=True)) | {"Y": y, "dY": y}
    options = []
    for key in gradient._inputs:
        shape = "x".join(map(str, getattr(values[key], "shape", [])))
        options += ["--shape", f"{key}={shape}"] if shape else ["--set", f"{key}={values[key]}"]
    steps = work(path, "sm_90", *options)
    assert [step for step in steps if step != "kernel"] == calls
    assert calls or len(steps) == len(inputs[:2])  # a kernel for the rows, and one for the parameters


def test_an_empty_tensor():
    inputs = tuple(given((0, 3), (3,), (3,)))
    expected = with_gradients(lambda x, *rest: functional.layer_norm(x, [3], *rest), *inputs)
    assert_close(with_gradients(layer("layernorm"), *inputs, 1e-5), expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("Y(n) = from_bits(to_bits(X(n)) + 1)", "line 3, column 1: .* 'from_bits' has no derivative"),
        ("Y(n) = 2 * standard_gamma(X(n))", "line 3, column 1: .* store the sample in an output"),
    ],
)
def test_a_refusal_names_the_statement(body, message):
    function, (x,) = define(VECTOR, "Unused(n) = from_bits(to_bits(X(n)))\n" + body), given([1.0, 2])
    y = function(x)
    for action in (y.sum().backward, function.gradient):
        with pytest.raises(onnx_tc.Error, match=f"{message}.*\n{re.escape(body)}"):
            action()


def test_integers_have_no_gradient():
    (x,) = given((2, 2))
    assert not layer("cast")(x).requires_grad
    with pytest.raises(onnx_tc.Error, match="'cast' cannot be differentiated: .* output that holds floats"):
        layer("cast").gradient()


def test_a_sample_in_an_output():
    function = define(VECTOR + " -> (Y, G)", "G(n) = standard_gamma(X(n))  S +=! G(n)  Y(n) = G(n) / S")
    (x,) = given([0.5, 2, 7])
    y, sample = function(x)
    slope = torch._standard_gamma_grad(x.detach(), sample.detach())
    leaf = sample.detach().requires_grad_()
    expected = torch.autograd.grad((leaf / leaf.sum())[0], leaf)[0] * slope
    assert_close(torch.autograd.grad(y[0], x)[0], expected, rtol=1e-3, atol=0)  # PyTorch approximates it


def test_compiled_with_symbolic_sizes():
    softmax = layer("softmax")
    compiled = torch.compile(lambda x: softmax(x + x), fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (3, 5):
        with torch.compiler.set_stance("default" if rows == 3 else "fail_on_recompile"):
            (x,) = given((rows, 2, 4))
            assert_close(with_gradients(compiled, x), with_gradients(lambda x: (x + x).softmax(-1), x))


@pytest.mark.filterwarnings("ignore::onnx_tc.Notice")  # the file is empty if the heuristic wins
def test_the_gradient_is_a_comprehension_and_its_tuning_serves_the_backward_pass(tmp_path):
    function, cache = define(PAIR, "Y(n) +=! sin(X(n) * W(k))", "cpu"), tmp_path / "tuning.json"
    x, w = given((20,), (30,))
    gradient, ones = function.gradient(x, w.detach()), torch.ones_like(x)
    expected = (torch.cos(x[:, None] * w) * w).sum(1)
    assert_close(onnx_tc.define(gradient.source)(x, w, ones), expected)
    (result,) = gradient.autotune(x, w, ones, cache=cache, budget=0.2)
    assert len(json.loads(cache.read_text())["kernels"]) == result["improved"]
    y = function(x, w.detach())
    cache.write_text("damaged")
    with pytest.raises(onnx_tc.Error, match="tuning.json"):
        y.sum().backward()
