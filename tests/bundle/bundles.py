"""A model with each kind of weight and step that a bundle holds, and the ways to export and run it."""

import ctypes
import struct
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import numpy_helper

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from command import PROGRAM, execute, parse_model, strict_json, write_model

NO_COMPILER = {"CC": "/nonexistent/cc"}

NETWORK = """g (float[batch, 8, 6, 6] image, int64[batch] word) => (float[batch, ?] y) {
    c = Conv <pads = [1, 1, 1, 1]> (image, filters)
    n = BatchNormalization(c, scale, shift, mean, variance)
    r = Relu(n)
    pooled = ReduceMean <axes = [2, 3], keepdims = 0> (r)
    e = Gather(table, word)
    h = Add(pooled, e)
    q = MatMul(h, queries)
    k = MatMul(h, keys)
    product = Mul(q, k)
    logits = Gemm <transB = 1> (product, classes)
    y = Softmax(logits)
}"""


CONTROL_FLOW = """g (float[n, 8] x) => (float[?, 8] y, float[8] total)
    <float zero = {0}, int64[1] one = {1}> {
    sums = ReduceSum <keepdims = 0> (x, one)
    keep = Greater(sums, zero)
    kept = Compress <axis = 0> (x, keep)
    all = ReduceSum <keepdims = 0> (x)
    positive = Greater(all, zero)
    y = If (positive) <then_branch = a () => (float[?, 8] t) { t = MatMul(kept, w) },
                       else_branch = b () => (float[?, 8] u) { u = Neg(kept) }>
    start = Constant <value = float[8] {0, 0, 0, 0, 0, 0, 0, 0}> ()
    total = Scan (start, x) <num_scan_inputs = 1, body = c (float[8] s, float[8] row) => (float[8] next) {
        sum = Add(s, row)
        next = Tanh(sum)
    }>
}"""


def control_flow_inputs(rows, shift):
    return {"x": np.random.default_rng(rows).standard_normal((rows, 8), np.float32) + np.float32(shift)}


def with_weights(graph, **shapes):
    random = np.random.default_rng(1)
    model = parse_model(graph)
    for name, shape in shapes.items():
        values = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        values = 0.5 + abs(values) if name == "variance" else values
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    return model


def network(width=24):
    vectors = dict.fromkeys(["scale", "shift", "mean", "variance"], (width,))
    matrices = dict.fromkeys(["table", "queries", "keys", "classes"], (width, width))
    return with_weights(NETWORK, filters=(width, 8, 3, 3), **vectors, **matrices)


def network_inputs(batch):
    random = np.random.default_rng(batch)
    return {
        "image": random.standard_normal((batch, 8, 6, 6), np.float32),
        "word": random.integers(0, 24, batch),
    }


def expected_of(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


def export(folder, model, *arguments, under=(), name="model.otc"):
    """The ONNX file and its bundle."""
    path = write_model(folder, model)
    execute(*under, PROGRAM, "export", path, "-o", folder / name, *arguments)
    return path, folder / name


class Run:
    def __init__(self, folder, model, inputs, *arguments, under=(), device="cpu", **options):
        for name, values in inputs.items():
            np.save(folder / f"{name}.npy", values)
            arguments += ("--input", f"{name}={folder / name}.npy")
        command = [
            *under,
            PROGRAM,
            "run",
            model,
            "--device",
            device,
            "--json",
            "--output-dir",
            folder / "out",
        ]
        done = execute(*command, *arguments, **options)
        self.notices = done.stderr
        self.report = strict_json(done.stdout)
        self.outputs = [
            np.load(folder / "out" / f"output_{i}.npy") for i in range(len(self.report.get("outputs", [])))
        ]

    def has_bits_of(self, other):
        return [y.tobytes() for y in self.outputs] == [y.tobytes() for y in other.outputs] != []

    def assert_close_to(self, expected, tolerance=1e-5):
        for actual, wanted in zip(self.outputs, expected, strict=True):
            np.testing.assert_allclose(
                actual, wanted, rtol=tolerance, atol=tolerance * abs(wanted).max(initial=0)
            )


class Checksum(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


def checksum(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype = Checksum
    return bytes(function(data, ctypes.c_size_t(len(data))))


def rewrite_manifest(bundle, change):
    """As docs/internals/bundle-format.md describes the file."""
    data = bundle.read_bytes()
    (offset,) = struct.unpack_from("<Q", data, 8)
    manifest = change(data[offset:])
    header = data[:8] + struct.pack("<QQ", offset, len(manifest)) + checksum(manifest) + bytes(8)
    bundle.write_bytes(header + checksum(header) + data[64:offset] + manifest)
