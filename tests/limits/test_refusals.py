"""Past each limit of docs/limits.md comes a clear refusal, and what could explode below one does not.

Every command has a cap on its memory and processor time, far above what it needs.
"""

import resource
import subprocess

import numpy as np
import onnx.parser
import pytest
from cli.command import PROGRAM, write_model, write_tensor

CAPS = {resource.RLIMIT_AS: 4 << 30, resource.RLIMIT_CPU: 30}
IMPORTS = 'opset_import: ["" : 20, "acme" : 1]'


def capped(folder, text, command, *options):
    model = write_model(folder, onnx.parser.parse_model(f"<ir_version: 9, {IMPORTS}> {text}"))
    return subprocess.run(
        [PROGRAM, command, model, "--threads", "1", *options],
        capture_output=True,
        text=True,
        preexec_fn=lambda: [resource.setrlimit(kind, (most, most)) for kind, most in CAPS.items()],
    )


def graph(nodes, stored="", shape="1"):
    return f"g (float[{shape}] x) => (float[] y) <{stored or 'float unused = {0}'}> {{ {nodes} }}"


def functions(depth, calls):
    """Each calls the one before, so many times."""
    texts = [
        graph(f"y = acme.f{depth}(x)"),
        f'<domain: "acme", {IMPORTS}> f0 (t0) => (t1) {{ t1 = Neg(t0) }}',
    ]
    for i in range(1, depth + 1):
        nodes = " ".join(f"t{k + 1} = acme.f{i - 1}(t{k})" for k in range(calls))
        texts.append(f'<domain: "acme", {IMPORTS}> f{i} (t0) => (t{calls}) {{ {nodes} }}')
    return " ".join(texts)


def loops(depth, trips):
    """Counts its iterations, on constants alone."""
    body = "r0 = Add(c0, one)"
    for d in range(1, depth + 1):
        ports = f"(int64 i{d}, bool k{d}, float[1] c{d - 1}) => (bool o{d}, float[1] r{d - 1})"
        body = f"r{d} = Loop(n, , c{d}) <body = b{d} {ports} {{ o{d} = Identity(k{d}) {body} }}>"
    stored = f"int64 n = {{{trips}}}, float[1] one = {{1}}, float[1] c{depth} = {{0}}"
    return graph(f"{body} y = Add(x, r{depth})", stored)


def chain(step, count, stored="", shape="6, 10"):
    nodes = " ".join(step.format(x=f"t{i}", y=f"t{i + 1}") for i in range(count))
    return graph(f"t0 = Identity(x) {nodes} y = Neg(t{count})", stored, shape)


REFUSED = {
    "nesting": (functions(70, 1), "more than 64 deep"),
    "nodes": (functions(40, 2), "more than 2097152 nodes"),
    "rank": (graph("y = Reshape(x, s)", f"int64[13] s = {{{', '.join('1' * 13)}}}"), "12"),
    "elements": (graph("y = Expand(x, s)", f"int64[2] s = {{{2**32}, {2**32}}}"), "more than 2^48 elements"),
    "a product that wraps": (graph("y = Tile(x, s)", f"int64[1] s = {{{2**62}}}", "4"), "Tile"),
    "a sum that wraps": (graph("y = Pad(x, s)", f"int64[2] s = {{{2**63 - 1}, {2**63 - 1}}}", "4"), "Pad"),
    "an input's bytes": (graph("y = Neg(x)", shape=f"{2**20}, {2**20}"), f"cannot allocate {2**42} bytes"),
    "an output's bytes": (graph("y = Expand(x, s)", f"int64[1] s = {{{2**40}}}"), f"{2**42} bytes"),
    "a folded constant": (
        graph("c = ConstantOfShape(s) y = Unique(c)", f"int64[1] s = {{{2**32}}}"),
        "over 1 GiB",
    ),
}


@pytest.mark.parametrize("device", ["ref", "cpu"])
@pytest.mark.parametrize("limit", REFUSED)
def test_past_a_limit(tmp_path, limit, device):
    text, words = REFUSED[limit]
    done = capped(tmp_path, text, "run", "--device", device)
    assert done.returncode == 1 and words in done.stderr, done.stderr


ONES = "c = ConstantOfShape <value = float[1] {1}> (s)"
PLANNED = {
    "a huge sum of constants": graph(f"{ONES} r = ReduceSum(c) y = Add(x, r)", f"int64[1] s = {{{2**40}}}"),
    "a huge product of constants": graph(
        f"{ONES} m = MatMul(c, c) r = ReduceMax(m) y = Add(x, r)", "int64[2] s = {10000, 10000}"
    ),
    "views that never cancel": chain(
        "{y}a = Transpose({x}) {y} = Reshape({y}a, s)", 20000, "int64[2] s = {6, 10}"
    ),
    "windows of windows": chain(
        "{y} = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({x})", 500, shape="1, 1, 8, 8"
    ),
}


@pytest.mark.parametrize("name", PLANNED)
def test_planning_ends(tmp_path, name):
    done = capped(tmp_path, PLANNED[name], "inspect", "--target", "sm_90")
    assert done.returncode == 0, done.stderr


def result(folder, text, x):
    given = write_tensor(folder / "x.npy", x)
    done = capped(folder, text, "run", "--device", "cpu", "--input", f"x={given}", "--output-dir", folder)
    assert done.returncode == 0, done.stderr
    return np.load(folder / "output_0.npy")


def test_a_constant_too_costly_to_fold_is_computed_by_a_kernel(tmp_path):
    last = 2**40
    stored = f"int64 a = {{0}}, int64 b = {{{last}}}, int64 c = {{1}}, int64[1] i = {{-1}}"
    stored += f", int64[1] k = {{{last}}}"
    nodes = (
        "r = Range(a, b, c) n = Neg(r) s = Slice(n, i, k) t = Add(s, k) f = Cast <to = 1> (t) y = Add(x, f)"
    )
    assert result(tmp_path, graph(nodes, stored), [2]).tolist() == [3]


def test_nested_loops_are_unrolled_only_so_far(tmp_path):
    assert result(tmp_path, loops(3, 50), [2]).tolist() == [2 + 50**3]


def test_a_long_chain_of_views(tmp_path):
    x = expected = np.arange(60, dtype=np.float32).reshape(6, 10)
    for _ in range(400):
        expected = expected.T.reshape(6, 10)
    text = chain("{y}a = Transpose({x}) {y} = Reshape({y}a, s)", 400, "int64[2] s = {6, 10}")
    np.testing.assert_array_equal(result(tmp_path, text, x), -expected)
