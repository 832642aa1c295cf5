"""Nodes with subgraphs: claimed whole where that works, and otherwise from inside."""

import numpy as np
import pytest
from graphs import agrees, floats, model, needs_plugin
from provider import OPTIMISED, UNOPTIMISED, VERSION

pytestmark = [needs_plugin, pytest.mark.parametrize("level", [UNOPTIMISED, OPTIMISED])]
BOTH_BRANCHES = [{"c": np.array(c), "x": floats(n)} for c, n in [(True, 3), (False, 3), (True, 5)]]
TRIPS = [{"n": np.array(n), "x": floats(3)} for n in (2, 12, 0, 12)]
FUSES_IN_SEVERAL_GRAPHS = VERSION >= (1, 24, 4)


def branches(before, then, otherwise):
    return model(
        f"""g (bool c, float[N] x) => (float[N] y) {{ {before}
        y = If(c) <then_branch = yes () => (float[N] t) {then},
                   else_branch = no () => (float[N] e) {otherwise}> }}""",
        w=floats(1, seed=1),
    )


def test_if_reads_a_result_an_input_and_a_weight(level):
    source = branches("a = Exp(x)", "{ t = Mul(a, w) }", "{ s = Sub(x, w) e = Add(s, a) }")
    assert agrees(source, *BOTH_BRANCHES, level=level) == (1, [])


def test_branches_have_weights_of_one_name(level):
    source = branches("a = Exp(x)", "<float k = {2}> { t = Mul(a, k) }", "<float k = {3}> { e = Mul(a, k) }")
    assert agrees(source, *BOTH_BRANCHES, level=level) == (1, [])


def test_if_inside_if(level):
    inner = """{ b = Neg(a) t = If(c) <then_branch = p () => (float[N] u) { u = Mul(b, w) },
                                       else_branch = q () => (float[N] v) { v = Add(b, a) }> }"""
    assert agrees(branches("a = Exp(x)", inner, "{ e = Abs(x) }"), *BOTH_BRANCHES, level=level) == (1, [])


def test_value_that_only_the_branches_read(level):
    ran = agrees(branches("", "{ t = Mul(x, w) }", "{ e = Sub(x, w) }"), *BOTH_BRANCHES, level=level)
    assert ran == ((2, ["If"]) if FUSES_IN_SEVERAL_GRAPHS else (0, ["If", "Mul", "Sub"]))


def test_branch_with_an_operator_that_we_lack(level):
    source = branches(
        "a = Exp(x)", "{ b = ai.onnx.ml.Binarizer<threshold=1.0>(a) t = Mul(b, w) }", "{ e = Sub(a, x) }"
    )
    ran = agrees(source, *BOTH_BRANCHES, level=level)
    assert ran == (
        (3, ["Binarizer", "If"]) if FUSES_IN_SEVERAL_GRAPHS else (1, ["Binarizer", "If", "Mul", "Sub"])
    )


def loop(step):
    return model(
        f"""g (int64 n, float[3] x) => (float[3] y, float[T,3] all) {{ a = Sigmoid(x)
        y, all = Loop(n, , x)
          <body = b (int64 i, bool go, float[3] s) => (bool on, float[3] next, float[3] each) {{
            on = Identity(go) m = Mul(s, a) t = Add(m, w) next = {step}(t) each = Neg(next) }}> }}""",
        w=floats(3, seed=1),
    )


def test_loop(level):
    assert agrees(loop("Tanh"), *TRIPS, level=level) == (1, [])


def test_loop_with_an_operator_that_we_lack(level):
    partitions, left = agrees(loop("ai.onnx.ml.Binarizer"), *TRIPS, level=level)
    assert partitions and {"Binarizer", "Loop"} <= set(left)
    assert not FUSES_IN_SEVERAL_GRAPHS or left == ["Binarizer", "Loop"]


def test_scan(level):
    source = model(
        """g (float[3] x, float[T,3] rows) => (float[3] y, float[T,3] all) {
        y, all = Scan(x, rows) <num_scan_inputs = 1,
            body = b (float[3] s, float[3] row) => (float[3] next, float[3] each) {
                next = Add(s, row) each = Mul(next, w) }> }""",
        w=floats(3, seed=1),
    )
    feeds = [{"x": floats(3), "rows": floats(rows, 3, seed=2)} for rows in (2, 11)]
    assert agrees(source, *feeds, level=level) == (1, [])
