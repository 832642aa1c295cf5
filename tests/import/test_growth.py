"""Small files that ask for much memory, time or stack. Each is refused or done quickly, under a cap."""

import resource
import subprocess

import numpy as np
import pytest
from cli.command import PROGRAM, parse_model, write_model
from onnx import TensorProto, helper, numpy_helper

LONG = "n" * 200_000


def set_caps(stack):
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    resource.setrlimit(resource.RLIMIT_STACK, (stack, stack))
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))


def capped(path, status=1, stack=8 << 20):
    command = [PROGRAM, "inspect", path, "--device", "ref"]
    done = subprocess.run(command, preexec_fn=lambda: set_caps(stack), capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-500:]
    return done.stderr


def doubling_calls(leaf, name=""):
    """A model that has 2^18 copies of the node."""
    model = parse_model("g (float[1] x) => (float[1] y) { y = acme.f18(x) }")
    for level in range(19):
        calls = [
            helper.make_node(f"f{level - 1}", [a], [b], name, domain="acme")
            for a, b in [("x", "t"), ("t", "y")]
        ]
        nodes = calls if level else [leaf]
        model.functions.append(
            helper.make_function("acme", f"f{level}", ["x"], ["y"], nodes, model.opset_import)
        )
    return model


def long_names():
    return doubling_calls(helper.make_node("Relu", ["x"], ["y"]), LONG)


def large_attribute():
    return doubling_calls(helper.make_node("Constant", [], ["y"], value_ints=[1] * 20_000))


def unnamed_nodes_in_a_long_name():
    model = parse_model(
        "g (bool c, float[1] x) => (float[1] y) "
        "{ y = If(c) <then_branch = t () => (z) { z = Relu(x) }, else_branch = e () => (z) { z = Neg(x) }> }"
    )
    model.graph.node[0].name = LONG
    model.graph.node[0].attribute[0].g.node.extend(helper.make_node("Relu", ["x"], []) for _ in range(50_000))
    return model


def sparse_tensor():
    model = parse_model("g () => (float[n] w) {}")
    values, indices = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**29 + 1]))
    return model


def nested_maps():
    body = "y = Identity(a)"
    for _ in range(4):
        body = f"m = SequenceMap(s) <body = b (float[1] a) => (y) {{ {body} }}> y = SequenceLength(m)"
    return f"g (float[1000] x) => (int64 y) {{ s = SplitToSequence(x) {body} }}"


def parts_of_nothing():
    return "g (float[100000000, 0] x) => (int64 n) { s = SplitToSequence(x) n = SequenceLength(s) }"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (long_names, "MB allowed for its size"),
        (large_attribute, "MB allowed for its size"),
        (unnamed_nodes_in_a_long_name, "MB allowed for its size"),
        (sparse_tensor, "more than 2 GiB as dense ones"),
        (nested_maps, "the subgraphs unroll to more than"),
        (parts_of_nothing, "'parts': expected at most 1048576"),
    ],
)
def test_a_model_is_refused(tmp_path, make, cause):
    assert cause in capped(write_model(tmp_path, make()))


def test_a_scatter_by_a_long_chain_of_views(tmp_path):
    model = parse_model(
        "g (float[2, 2] x, int64[2, 2] i0) => (float[2, 2] y) { y = ScatterElements(x, i, x) }"
    )
    pairs = 10_000
    for k in range(pairs):
        to = TensorProto.INT64 if k % 2 else TensorProto.INT32
        model.graph.node.add(op_type="Transpose", input=[f"i{k}"], output=[f"t{k}"])
        model.graph.node.append(helper.make_node("Cast", [f"t{k}"], [f"i{k + 1}"], to=to))
    model.graph.node[0].input[1] = f"i{pairs}"
    capped(write_model(tmp_path, model), status=0, stack=256 << 10)


def statements(lines, inputs="float(N) X"):
    return f"def f({inputs}) -> (Y) {{\n" + "\n".join(lines) + "\n}"


def lets(step, count):
    return ", ".join(f"a{k + 1} = {step.format(f'a{k}')}" for k in range(count))


TEXTS = {
    "a chain as a subscript": (
        statements([f"Y(i) = v where a0 = i, {lets('-' * 900 + '{}', 120)}, v = X(a120)"]),
        "a chain of more than",
    ),
    "a chain through dimensions": (
        statements(
            ["T0(i) = X(i)"]
            + [f"T{k + 1}(i) = 0 where i in 0:{'-' * 900}T{k}.0" for k in range(120)]
            + ["Y(i) = T120(i)"]
        ),
        "a chain of more than",
    ),
    "a chain of inferred bounds": (
        statements(["Y(i) = X(i) where " + ", ".join(f"exists X(i + {k})" for k in range(15_000))]),
        "a chain of more than",
    ),
    "a long subscript in many reads": (
        statements(
            [
                f"Y(i) = X(i) where a0 = i, {lets('{}' + '+N' * 900, 10)}, "
                + ", ".join(f"exists X(a10 + {k})" for k in range(200))
            ]
        ),
        "operations and operands",
    ),
    "statements": (statements(["Y=1"] * 200_000), "at most 4096 statements"),
    "tensors": (statements([f"int T{k}" for k in range(80_000)]), "at most 4096 tensors"),
    "indices": (
        statements(["Y +=! " + "+".join(f"X(i{k}+i{k + 1})" for k in range(900))]),
        "too many indices",
    ),
    "open comments": (statements(["/* " * 300_000]), "never closed"),
    "bytes": (statements(["Y = 1"]) + " " * 2**20, "at most 1 MiB"),
    "a dimension that doubles": (
        statements(
            ["Y = 1"], "float(N) X0, " + ", ".join(f"float(X{k}.0 * X{k}.0 + 1) X{k + 1}" for k in range(60))
        ),
        "must have shape",
    ),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_comprehension_is_refused(tmp_path, name):
    text, cause = TEXTS[name]
    (tmp_path / "f.tc").write_text(text)
    assert cause in capped(tmp_path / "f.tc")


@pytest.mark.parametrize("step", ["-{}", "X(i) > 0 ? {} : 1"])
def test_the_longest_chain_fits_the_stack(tmp_path, step):
    (tmp_path / "f.tc").write_text(statements([f"Y(i) = a9990 where a0 = X(i), {lets(step, 9990)}"]))
    capped(tmp_path / "f.tc", status=0)
