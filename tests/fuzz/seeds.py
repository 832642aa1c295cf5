"""seeds.py TARGET FOLDER: writes valid files for a fuzz target to start from."""

import io
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import onnx
from bundle.bundles import network
from cli.command import ROOT, onnx_tc, parse_model, write_model
from deployed import test_attention, test_layers, test_products, test_q_linear, test_quantised_gather
from onnx import helper, numpy_helper
from ops.programs import PROGRAMS
from ops.rows import ROWS

TRAPS = ROOT / "tests/cases/traps"


def contents(folder, pattern):
    return [path.read_bytes() for path in sorted(folder.glob(pattern))]


def with_visible_numbers(model):
    """Raw data is bytes to the mutator, while a list of numbers can be given extreme ones."""
    for tensor in model.graph.initializer:
        if tensor.raw_data and tensor.data_type in (onnx.TensorProto.INT64, onnx.TensorProto.FLOAT):
            values = numpy_helper.to_array(tensor)
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, values.shape, values.ravel()))
    return model.SerializeToString()


def deployed_models():
    with tempfile.TemporaryDirectory() as folder:
        for name, case in test_attention.CASES.items():
            case.write(Path(folder, name))
        for name, make in test_products.CASES.items():
            make().write(Path(folder, name))
        return contents(Path(folder), "*/model.onnx")


def models():
    tables = PROGRAMS, test_layers.ROWS, test_q_linear.ROWS, test_quantised_gather.ROWS
    cases = [*ROWS, *(case for table in tables for case in table.values())]
    tested = [*(with_visible_numbers(case.model()) for case in cases), *deployed_models()]
    sparse = parse_model("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    values, indices = (
        numpy_helper.from_array(np.float32([1, 2]), "w"),
        numpy_helper.from_array(np.int64([1, 4])),
    )
    sparse.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    return [*tested, sparse.SerializeToString(), *contents(TRAPS, "*/model.onnx")]


def saved(write, *arrays, **options):
    file = io.BytesIO()
    write(file, *arrays, **options)
    return file.getvalue()


def tensors():
    arrays = [
        np.ones((2, 3), ">f4", order="F"),
        np.array(True),
        np.ones((0, 2), np.int64),
        np.ones(3, np.float16),
    ]
    return [
        *(
            saved(np.lib.format.write_array, array, version=(major, 0))
            for array in arrays
            for major in (1, 2, 3)
        ),
        *(saved(write, arrays[0], named=arrays[1]) for write in (np.savez, np.savez_compressed)),
        *contents(TRAPS, "*/*/input_*.pb"),
    ]


def comprehensions():
    texts = contents(ROOT / "models/layers", "*.tc") + contents(ROOT / "tests/tc", "*.tc")
    return [b"def " + definition for text in texts for definition in (b"\n" + text).split(b"\ndef ")[1:]]


def bundles():
    segmented = "g (float[5] x, int64[1] k) => (float[n] y) { a = Relu(x) v, i = TopK(a, k) y = Exp(v) }"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for i, (model, *options) in enumerate([(network(16),), (segmented, "--set", "k=2")]):
            onnx_tc(
                "export", write_model(folder, model), "--target", "cpu", "-o", folder / f"{i}.otc", *options
            )
        return contents(folder, "*.otc") + contents(ROOT / "tests/bundle", "*.otc")


def tuning_files():
    (file,) = contents(ROOT / "tests/tuning", "format_1.json")
    options = b'"tile": 4, "vector": 2, "cluster": 2, "unroll": 8, "peel": true, "outer_fusion": "min", '
    return [file, file.replace(b'"threads"', options + b'"threads"')]


SEEDS = {"model": models, "npy": tensors, "tc": comprehensions, "bundle": bundles, "tuning": tuning_files}

if __name__ == "__main__":
    target, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]()):
        (folder / f"seed_{number}").write_bytes(seed)
