"""Which nodes the plugin takes, and in how many partitions."""

import ml_dtypes
import numpy as np
import pytest
from graphs import agrees, floats, model, needs_plugin, session
from provider import OPTIMISED

pytestmark = needs_plugin

# The body of a graph from x to y; the partitions; the operators that are left.
CASES = {
    "all": ("a = Exp(x) b = Neg(x) y = Add(a, b)", 1, []),
    "none": ("y = com.microsoft.Trilu(x)", 0, ["Trilu"]),
    "another domain between": ("a = Exp(x) b = com.microsoft.Trilu(a) y = Neg(b)", 2, ["Trilu"]),
    "a path around": ("a = Exp(x) b = com.microsoft.Trilu(a) c = Neg(a) y = Sum(a, b, c)", 2, ["Trilu"]),
    "a branch beside": ("a = Exp(x) b = com.microsoft.Trilu(x) y = Add(a, b)", 1, ["Trilu"]),
    "crossing branches": (
        "a = Exp(x) b = Neg(x) c = com.microsoft.Trilu(a) d = ai.onnx.ml.Binarizer(b) "
        "e = Add(c, b) f = Add(d, a) y = Mul(e, f)",
        2,
        ["Binarizer", "Trilu"],
    ),
    "an operator that we lack": (
        "i = Cast<to=7>(x) s = Cast<to=8>(i) t = Identity(s) u = Cast<to=1>(t) y = Add(u, x)",
        2,
        ["Cast", "Cast", "Identity"],
    ),
    "a sequence inside": (
        "s = SplitToSequence(x) t = ConcatFromSequence<axis=0>(s) y = Neg(t)",
        1,
        [],
    ),
    "omitted operands": (
        "top = Constant<value=float {0.5}>() a = Clip(x, , top) "
        'b, "", c = LayerNormalization(a, w) y = Mul(b, c)',
        1,
        [],
    ),
    "a seed": ("r = RandomUniformLike<seed=1.0>(x) y = Add(r, x)", 1, ["RandomUniformLike"]),
    "an unused result": ("y = com.microsoft.Trilu(x) unused = Neg(y)", 0, ["Neg", "Trilu"]),
    "a weight on both sides": (
        "a = Mul(x, w) i = ArgMax(a) b = ai.onnx.ml.ArrayFeatureExtractor(w, i) y = Sum(a, b, w)",
        2,
        ["ArrayFeatureExtractor"],
    ),
    "ONNX Runtime's operators that we have": (
        "a = com.microsoft.BiasGelu(x, w) y = com.microsoft.QuickGelu<alpha=1.5>(a)",
        1,
        [],
    ),
}


@pytest.mark.parametrize("body, partitions, left", CASES.values(), ids=CASES)
def test_partitions(body, partitions, left):
    source = model(f"g (float[2,3] x) => (float[2,3] y) {{ {body} }}", w=floats(3, seed=1))
    assert agrees(source, {"x": floats(2, 3)}) == (partitions, left)


def test_string_operator_is_left():
    source = model(
        """g (string[N] words, float[N] x) => (float[N] y) {
        is_number = RegexFullMatch<pattern="[0-9]+">(words)
        minus = Neg(x) y = Where(is_number, x, minus) }""",
        opset=20,
    )
    feeds = {"words": np.array(["12", "a"], object), "x": floats(2)}
    assert agrees(source, feeds) == (1, ["RegexFullMatch"])


def test_only_constants_may_be_packed():
    source = model(
        """g (float[5] x) => (float[5] y) {
        a = DequantizeLinear(w, s) b = Add(a, x)
        q = QuantizeLinear(b, s, z) y = DequantizeLinear(q, s, z) }""",
        opset=21,
        w=np.array([-8, -1, 0, 3, 7], ml_dtypes.int4),
        s=np.array(0.5, np.float32),
        z=np.array(1, ml_dtypes.int4),
    )
    assert agrees(source, {"x": floats(5)}) == (1, ["DequantizeLinear", "QuantizeLinear"])


def test_sequence_never_crosses():
    source = model("""g (float[2] x, seq(float[2]) given) => (seq(float[2]) longer, float[N] y) {
        a = Exp(x) longer = SequenceInsert(given, a) b = ConcatFromSequence<axis=0>(longer) y = Neg(b) }""")
    feeds = {"x": floats(2), "given": [floats(2, seed=1)]}
    assert agrees(source, feeds) == (2, ["ConcatFromSequence", "SequenceInsert"])


def test_too_many_axes_are_left():
    shape = ",".join(["1"] * 12 + ["2"])
    source = model(f"g (float[{shape}] x) => (float[1,2] y) {{ a = Flatten<axis=12>(x) y = Neg(a) }}")
    assert agrees(source, {"x": floats(*[1] * 12, 2)}) == (1, ["Flatten"])


def test_every_kind_of_attribute():
    source = model(
        """g (float[3,1,2] x) => (float[3,2,1,2] y, float[2,1,3] t, float16[3,1,2] halves) {
        y = RNN<hidden_size=2, direction="bidirectional", activations=["LeakyRelu", "Elu"],
                activation_alpha=[0.3, 0.6], clip=2.5>(x, w, w)
        t = Transpose<perm=[2,1,0]>(x)
        shape = Shape(x)
        halves = ConstantOfShape<value=float16[1] {14336}>(shape) }""",
        w=floats(2, 2, 2, seed=1),
    )
    assert agrees(source, {"x": floats(3, 1, 2)}) == (1, [])


def test_local_function():
    source = model("""g (float[3] x) => (float[3] y) { a = local.Twice(x) y = Exp(a) }
        <domain: "local", opset_import: ["": 18]> Twice (p) => (q) { q = Add(p, p) }""")
    assert agrees(source, {"x": floats(3)}) == (1, [])


def test_optimiser_makes_no_operators_of_its_own_first():
    """Alone, ONNX Runtime would make this a FusedGemm, a BiasGelu or the like."""
    source = model(
        """g (float[2,4] x) => (float[2,4] y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        m = MatMul(x, w) a = Add(m, b) d = Div(a, root) e = Erf(d) p = Add(e, one) q = Mul(a, p)
        y = Mul(q, half) }""",
        w=floats(4, 4, seed=1),
        b=floats(4, seed=2),
    )
    assert agrees(source, {"x": floats(2, 4)}, level=OPTIMISED) == (1, [])


def test_log_gives_the_librarys_reason(capfd):
    session(
        model("g (float[2,3] x) => (float[2,3] y) { a = Exp(x) y = com.microsoft.Trilu(a) }"), log_level=1
    )
    log = capfd.readouterr().err
    assert "(Trilu): this operator of domain 'com.microsoft' is not supported" in log
    assert "claims 1 of 2 nodes, in 1 partition(s)" in log
