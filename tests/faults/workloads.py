"""Models with their data sets, whose outputs are ONNX Runtime's, and the way to run the programs on them."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

PROGRAM = os.environ["ONNX_TC"]
TEST_PROGRAMS = Path(os.environ["TEST_PROGRAMS"])
SIMULATE_GPU = os.environ.get("SIMULATE_GPU")
IN_FULL = os.environ.get("FAULTS_IN_FULL") == "1"
# So many floats are a tensor to failing_memory.c.
LARGE = 34000

random = np.random.default_rng(1)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def parse(graph, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 20]>' + graph)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def one_kernel(sizes):
    model = parse("g (float[n] x) => (float[n] y) { y = Tanh(x) }")
    return model, [[floats(size)] for size in sizes]


def network(batches):
    """A conv with a folded weight, a checked index, a matmul and kernels."""
    graph = """g (float[n, 8, 4, 4] image, int64[n] word) => (float[n, 16] y) {
        c = Conv <pads = [1, 1, 1, 1]> (image, filters)
        s = Mul(c, scale)
        r = Relu(s)
        pooled = ReduceMean <keepdims = 0> (r, axes)
        e = Gather(table, word)
        h = Add(pooled, e)
        y = MatMul(h, classes)
    }"""
    weights = {"filters": floats(16, 8, 3, 3) / 8, "scale": floats(16, 1, 1), "axes": np.array([2, 3])}
    model = parse(graph, **weights, table=floats(5, 16), classes=floats(16, 16) / 4)
    return model, [[floats(n, 8, 4, 4), random.integers(0, 5, n)] for n in batches]


def segments(counts):
    """The number of positive inputs decides a shape, and a loop follows."""
    graph = """g (float[100] x) => (float[?] y) {
        positive = Greater(x, zero)
        kept = Compress(x, positive)
        y = Loop(trips, "", kept) <body = turn (int64 i, bool go, float[?] a) => (bool more, float[?] b) {
            more = Identity(go)
            b = Tanh(a)
        }>
    }"""
    model = parse(graph, zero=np.zeros((), np.float32), trips=np.array(3))
    return model, [
        [abs(floats(100)) * np.where(np.arange(100) < n, 1, -1).astype(np.float32)] for n in counts
    ]


def large_tables(_):
    """Each way in which planning and host steps come to hold as much as a tensor."""
    graph = f"""g (float[{LARGE}] x) => (float[1, {LARGE}] y, float[1, 3] best, int64[1, ?] places) {{
        stretched = Resize <mode = "linear"> (few, "", "", size)
        shifted = Add(x, stretched)
        y = Mul(shifted, listed)
        best, where = TopK(y, three)
        places = NonZero(x)
    }}"""
    model = parse(graph, few=floats(1, 8), size=np.array([1, LARGE]), three=np.array([3]))
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["listed"], value_floats=floats(LARGE).tolist())
    )
    return model, [[floats(LARGE)]]


def write_workload(folder, make, sizes):
    """Gives the model's path."""
    model, data_sets = make(sizes)
    reference = onnxruntime.InferenceSession(model.SerializeToString())
    names = [port.name for port in model.graph.input]
    for number, inputs in enumerate(data_sets):
        (folder / str(number)).mkdir(parents=True)
        outputs = reference.run(None, dict(zip(names, inputs, strict=True)))
        for kind, arrays in (("input", inputs), ("output", outputs)):
            for position, array in enumerate(arrays):
                np.save(folder / str(number) / f"{kind}_{position}.npy", array)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def execute(*command, status=0, env=None, cwd=None):
    """The faults are planted for one thread, and ThreadSanitizer cannot see how OpenMP orders its own."""
    settings = (
        os.environ | {"OMP_THREAD_LIMIT": "1"} | {name: str(value) for name, value in (env or {}).items()}
    )
    done = subprocess.run([*map(str, command)], env=settings, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout[-300:] + done.stderr
    return done


def simulator_for(device):
    if device != "cuda":
        return []
    if not SIMULATE_GPU:
        pytest.skip("the simulated GPU is not built")
    return [SIMULATE_GPU]


def export(model, device):
    """A bundle beside the model, for its first data set."""
    bundle = model.with_suffix(".otc")
    command = [PROGRAM, "export", model, "-o", bundle, "--inputs", model.parent / "0"]
    execute(*simulator_for(device), *command, "--target", "sm_90" if device == "cuda" else "cpu")
    return bundle
