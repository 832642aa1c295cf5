"""Generated matmuls take in what comes before and after them, at sizes that leave every kind of remainder."""

import functools
import json
import os

import numpy as np
import pytest
from cli.command import onnx_tc, onnx_tc_json
from fusion.decoders import write_decoder
from fusion.graphs import Graph
from ops.harness import run_directories

GENERATED = ("--mapping", '{"library": false}')


def product(g, x, terms, columns):
    return g("MatMul", x, g.weight(terms, columns, scale=terms**-0.5))


def normed_gelu(g, rows, terms, columns):
    x = g("LayerNormalization", g.input(rows, terms), g.weight(terms), g.weight(terms))
    return g("Gelu", g("Add", product(g, x, terms, columns), g.weight(columns)))


def gated(g, rows, terms, columns):
    x = g.input(rows, terms)
    gate = product(g, x, terms, columns)
    return g("Mul", g("Mul", gate, g("Sigmoid", gate)), product(g, x, terms, columns))


def residual(g, rows, terms, columns):
    y = g(
        "Gemm", g.input(rows, terms), g.weight(columns, terms, scale=terms**-0.5), g.weight(columns), transB=1
    )
    return g("Add", y, g.input(rows, columns))


def batched(g, rows, terms, columns):
    right = g("Transpose", g.input(2, columns, terms), perm=[0, 2, 1])
    return g("Tanh", g("Div", g("MatMul", g.input(2, rows, terms), right), float(terms)))


def reversed_rows(g, rows, terms, columns):
    x = g("Slice", g.input(rows, terms), [-1], [-rows - 1], [0], [-1])
    return product(g, x, terms, columns)


FORMS = [normed_gelu, gated, residual, batched, reversed_rows]
SIZES = [(1, 520, 72), (7, 67, 33), (70, 96, 136)]
CASES = {
    f"{form.__name__}-{size[0]}-{dtype}": (form, size, dtype)
    for form in FORMS
    for size in SIZES
    for dtype in ("float32", "float16")
}


def graph_of(name):
    form, size, dtype = CASES[name]
    g = Graph(dtype=dtype)
    g.outputs = [form(g, *size)]
    return g


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("products")
    return {name: graph_of(name).write(root / name) for name in CASES}


@pytest.fixture(scope="module")
def report(folders):
    return functools.cache(lambda device: run_directories(folders.values(), device, *GENERATED))


def plan(model, target, *options):
    return onnx_tc_json("inspect", model, "--target", target, *options)["steps"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_right(report, name, device):
    assert report(device)[name]["passed"], report(device)[name]["error"]


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize(
    "name", [name for name, (form, size, _) in CASES.items() if size[0] < 8 and form != batched]
)
def test_few_rows_are_one_kernel_by_default(folders, name, target):
    assert [step["kind"] for step in plan(folders[name] / "model.onnx", target)] == ["fused"]


@pytest.mark.parametrize("level", ["x86-64-v2", "x86-64-v3"])
def test_other_instruction_sets(folders, tmp_path, level):
    for name in ("gated-70-float16", "batched-7-float32"):
        data, bundle = folders[name] / "test_data_set_0", tmp_path / f"{name}.otc"
        onnx_tc("export", folders[name] / "model.onnx", "--target", level, *GENERATED, "-o", bundle)
        done = onnx_tc_json("run", bundle, "--device", "cpu", "--inputs", data, "--verify")
        assert done["kernels_compiled"] == 0


def test_float16_weights_keep_their_size(tmp_path):
    g = Graph(dtype=np.float16)
    g.outputs = [product(g, g.input(1, 512), 512, 1024)]
    (step,) = plan(g.write(tmp_path) / "model.onnx", "cpu")
    assert step["bytes"] == 2 * (512 * 1024 + 512 + 1024)


def test_tensor_cores_copy_ahead_and_ask_for_weights_before_they_wait(folders):
    model = folders["residual-70-float16"] / "model.onnx"
    source = onnx_tc("inspect", model, "--target", "sm_90", *GENERATED, "--stage", "source").stdout
    kernel = source[source.rindex("__global__") :]
    assert "otc_tensor_tiles" in kernel
    assert (
        kernel.index("fetch_weights(run)")
        < kernel.index("otc_wait_for_previous")
        < kernel.index("fetch_others(run)")
    )
    older = onnx_tc("inspect", model, "--target", "sm_80", *GENERATED, "--stage", "source").stdout
    assert "otc_wait_for_previous" not in older[older.rindex("__global__") :]


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("carry", [[], ["--carry"]], ids=["fed-back", "carried"])
@pytest.mark.parametrize("batch", [1, 3, 8])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_decode_step_takes_six_launches_a_layer(tmp_path, target, carry, batch, dtype):
    def launches(layers):
        model = write_decoder(tmp_path / str(layers), layers=layers, dtype=dtype)
        sizes = [f"--dim={name}={size}" for name, size in {"batch": batch, "tokens": 1, "past": 300}.items()]
        return len(plan(model, target, "--symbolic", *carry, *sizes))

    two, three = launches(2), launches(3)
    assert three - two <= 6 and two <= 2 * 6 + 6


def test_the_tuner_tries_the_library_and_its_choice_is_used(folders, tmp_path):
    model, file = folders["residual-70-float32"] / "model.onnx", tmp_path / "t.json"
    options = ("--device", "cpu", "--threads", 1, "--tuning", file)
    (tried, *_) = onnx_tc_json("tune", model, *options, "--budget", 2)["kernels"]
    assert (tried["candidates"], tried["rejected"]) == (1, 0)
    ((key, entry),) = json.loads(file.read_text())["contractions"].items()
    assert entry["generated"] != tried["improved"]
    for generated in (True, False):
        file.write_text(
            json.dumps({"onnx-tc-tuning": 1, "kernels": {}, "contractions": {key: {"generated": generated}}})
        )
        steps = onnx_tc_json("inspect", model, *options)["steps"]
        assert any(step["detail"].startswith("product") for step in steps) == (
            generated or "OTC_HAVE_ONEDNN" not in os.environ
        )
        onnx_tc("test", model.parent, *options)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_epilogue_may_split_symbolic_columns(tmp_path, device):
    """Its subscript is then no affine one, so no tile of the product can be bounded."""
    g = Graph()
    x = g.input(1, 19, 9, 131)
    mixed = g("MatMul", g.weight(19, 19), g("Reshape", x, [0, 0, -1]))
    g.outputs = [g("Relu", g("Reshape", mixed, g("Shape", x)))]
    (case,) = run_directories([g.write(tmp_path / "split", symbolic=True)], device, *GENERATED).values()
    assert case["passed"], case["error"]
