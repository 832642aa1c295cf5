"""Products with quantised weights stay packed, share kernels, and agree with ONNX Runtime."""

import functools
import itertools
import json

import numpy as np
import onnx
import onnx.reference
import pytest
from cli.command import onnx_tc, onnx_tc_json, refusal
from fusion.graphs import Graph
from onnx import helper
from ops.harness import run_directories


class Quantised(Graph):
    tolerance = None

    def model(self, float_type=None):
        model, feeds = super().model(float_type)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model, feeds

    def codes(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def scales(self, *shape, size=0.01):
        return self.store(self.rng.uniform(size / 2, size, shape).astype(self.dtype))

    def write(self, folder):
        super().write(folder)
        if self.tolerance is not None:
            (folder / "data.json").write_text(json.dumps({"rtol": 0, "atol": self.tolerance}))
        return folder


def n_bits(g, x, terms, columns, bits=4, block=32, zeros=None, bias=False, groups=False, **attributes):
    blocks = -(-terms // block)
    operands = [
        g.store(g.codes(np.uint8, columns, blocks, block * bits // 8)),
        g.scales(columns * blocks, size=0.2 / 2**bits),
    ]
    points = {
        "packed": g.codes(np.uint8, columns, -(-blocks * bits // 8)),
        "float": g.random((columns, blocks)) + g.dtype.type(7),
    }
    operands.append(g.store(points[zeros]) if zeros else "")
    operands.append(g.store(g.rng.integers(0, blocks, terms, np.int32)) if groups else "")
    operands.append(g.weight(columns) if bias else "")
    return g(
        "MatMulNBits",
        x,
        *operands,
        domain="com.microsoft",
        K=terms,
        N=columns,
        bits=bits,
        block_size=block,
        **attributes,
    )


def blocked(rows, terms=96, columns=70, dtype=np.float32, **options):
    g = Quantised(dtype=dtype)
    g.outputs = [g("Tanh", n_bits(g, g.input(rows, terms), terms, columns, **options))]
    return g


def narrowed(rows, terms=1088, columns=70, **options):
    """A block's elements are multiples of its largest over 127, so 8 bits hold them exactly."""
    g = Quantised()
    levels = g.rng.integers(-127, 128, (rows, terms // 16, 16))
    levels[..., 3] = 127
    x = (
        levels.reshape(rows, terms)
        * np.repeat(g.rng.uniform(0.001, 0.01, (rows, -(-terms // 128))), 128, 1)[:, :terms]
    )
    g.outputs = [n_bits(g, g.feed(x.astype(np.float32)), terms, columns, accuracy_level=4, **options)]
    return g


def gated():
    g = Quantised()
    x = g("LayerNormalization", g.input(2, 1, 64), g.weight(64))
    g.outputs = [g("Mul", *(n_bits(g, x, 64, 48, zeros="packed") for _ in range(2)))]
    return g


def bitsandbytes(kind, block=64):
    g = Quantised()
    weights = g.store(g.codes(np.uint8, 35 * 24)), g.scales(-(-35 * 48 // block), size=1)
    g.outputs = [
        g(
            "MatMulBnb4",
            g.input(3, 48),
            *weights,
            domain="com.microsoft",
            K=48,
            N=35,
            block_size=block,
            quant_type=kind,
        )
    ]
    return g


class Integers(Quantised):
    """ONNX Runtime's sums saturate on some processors, so NumPy gives these."""

    tolerance = 0

    def expected(self):
        return onnx.reference.ReferenceEvaluator(self.model()[0]).run(None, self.feeds)


def integers(left, right, rows=13, terms=300, columns=70, extreme=False):
    g = Integers()
    x, w = g.codes(left, rows, terms), g.codes(right, terms, columns)
    if extreme:
        x[:], w[:] = np.iinfo(left).max, np.iinfo(right).max
    g.outputs = [
        g("MatMulInteger", g.feed(x), g.store(w), g.feed(g.codes(left)), g.store(g.codes(right, columns)))
    ]
    return g


def integer_conv(dtype, channels=6, group=1, taps=3, **attributes):
    g = Integers()
    x, w = g.codes(dtype, 2, channels, 9, 11), g.codes(np.int8, 12, channels // group, taps, taps)
    g.outputs = [
        g(
            "ConvInteger",
            g.feed(x),
            g.store(w),
            g.store(g.codes(dtype)),
            g.store(g.codes(np.int8)),
            group=group,
            **attributes,
        )
    ]
    return g


def dequantised(g, dtype, *shape, axis=None, symmetric=False):
    along = [] if axis is None else [shape[axis]]
    return g(
        "DequantizeLinear",
        g.store(g.codes(dtype, *shape)),
        g.scales(*along, size=0.002),
        g.store(g.codes(dtype, *along) // 16 * (not symmetric)),
        axis=axis or 0,
    )


def requantised(g, x, dtype):
    parameters = g.scales(size=0.04), g.store(g.codes(dtype) // 16)
    return g("DequantizeLinear", g("QuantizeLinear", x, *parameters), *parameters)


def qdq_conv(dtype, group=1, layers=1):
    g = Quantised()
    x = g.input(1, 16, 8, 8)
    for _ in range(layers):
        w = dequantised(g, np.int8, 16, 16 // group, 3, 3, axis=0, symmetric=layers > 1)
        x = g("Relu", g("Conv", requantised(g, x, dtype), w, g.weight(16), pads=[1] * 4, group=group))
    g.outputs = [x]
    return g


def qdq_gemm(dtype, quantises_input, rows=5):
    g = Quantised()
    x = requantised(g, g.input(rows, 48), dtype) if quantises_input else g.input(rows, 48)
    g.outputs = [g("Gemm", x, dequantised(g, dtype, 20, 48, axis=0), g.weight(20), transB=1)]
    return g


BYTES = (np.uint8, np.int8)
CASES = {
    f"blocked-{bits}-{rows}-{zeros}": functools.partial(blocked, rows, bits=bits, zeros=zeros)
    for bits in (2, 4, 8)
    for rows, zeros in ((1, None), (3, "packed"), (21, "packed"))
}
CASES |= {
    f"integers-{left.__name__}-{right.__name__}": functools.partial(integers, left, right)
    for left, right in itertools.product(BYTES, BYTES)
}
CASES |= {
    "blocked-ragged": lambda: blocked(2, terms=75, block=16, bias=True),
    "blocked-float-zeros": lambda: blocked(2, zeros="float"),
    "blocked-groups": lambda: blocked(
        2, groups=True, zeros="float"
    ),  # ONNX Runtime 1.32 misreads packed ones here
    "blocked-float16-1": lambda: blocked(1, dtype=np.float16),
    "blocked-float16-21": lambda: blocked(21, dtype=np.float16, block=16),
    "narrowed-1": lambda: narrowed(1),
    "narrowed-57": lambda: narrowed(57, block=64, zeros="packed"),
    "narrowed-8-bits": lambda: narrowed(9, bits=8, block=16, columns=20),
    "gated": gated,
    "bnb-fp4": lambda: bitsandbytes(0),
    "bnb-nf4": lambda: bitsandbytes(1),
    "bnb-whole-blocks": lambda: bitsandbytes(1, 16),
    "integers-extreme": lambda: integers(np.uint8, np.int8, extreme=True),
    "integers-ragged": lambda: integers(np.uint8, np.int8, rows=1, terms=1027, columns=3),
    "integer-conv": lambda: integer_conv(np.int8, pads=[1, 0, 2, 1], strides=[2, 1]),
    "integer-conv-one-tap": lambda: integer_conv(np.uint8, channels=8, taps=1),
    "integer-conv-depthwise": lambda: integer_conv(np.uint8, channels=12, group=12, pads=[1] * 4),
    "integer-conv-grouped": lambda: integer_conv(np.uint8, group=2),
    "qdq-conv": lambda: qdq_conv(np.int8),
    "qdq-depthwise": lambda: qdq_conv(np.uint8, group=16),
    "qdq-gemm": lambda: qdq_gemm(np.uint8, True),
    "qdq-gemm-one-row": lambda: qdq_gemm(np.int8, True, rows=1),
    "weights-only-gemm": lambda: qdq_gemm(np.int8, False),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("products")
    return {name: make().write(root / name) for name, make in CASES.items()}


@pytest.fixture(scope="module")
def report(folders):
    return functools.cache(lambda device: run_directories(folders.values(), *device.split()))


@pytest.mark.parametrize("device", ["ref", "cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_right(report, name, device):
    assert report(device)[name]["passed"], report(device)[name]["error"]


@pytest.mark.parametrize("options", [["--no-fuse"], ["--mapping", "naive"]], ids=["unfused", "untiled"])
def test_other_forms_are_right(folders, options):
    chosen = [folders[name] for name in ("blocked-4-3-packed", "integers-int8-uint8", "qdq-gemm")]
    assert all(case["passed"] for case in run_directories(chosen, "cpu", *options).values())


@pytest.mark.parametrize("level", ["x86-64-v2", "x86-64-v3"])
@pytest.mark.parametrize(
    "name", ["integers-extreme", "integers-int8-uint8", "narrowed-57", "narrowed-8-bits"]
)
def test_bundles_for_processors_without_vnni(folders, tmp_path, name, level):
    onnx_tc("export", folders[name] / "model.onnx", "--target", level, "-o", tmp_path / "m.otc")
    options = (
        "--device=cpu",
        "--inputs",
        folders[name] / "test_data_set_0",
        "--output-dir",
        tmp_path / "out",
    )
    assert onnx_tc_json("run", tmp_path / "m.otc", *options)["kernels_compiled"] == 0
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(folders[name] / "test_data_set_0" / "output_0.pb"))
    np.testing.assert_allclose(np.load(tmp_path / "out" / "output_0.npy"), expected, rtol=0, atol=1e-4)


def steps(folder, target="cpu"):
    return onnx_tc_json("inspect", folder / "model.onnx", "--target", target)["steps"]


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize(
    "name", ["blocked-4-1-None", "blocked-4-21-packed", "gated", "bnb-nf4", "weights-only-gemm"]
)
def test_it_is_one_kernel(folders, name, target):
    assert [step["detail"].split("_")[0] for step in steps(folders[name], target)] == ["product"]


def test_layers_with_other_scales_share_a_kernel(tmp_path):
    plan = steps(qdq_conv(np.int8, layers=6).write(tmp_path))
    assert len(plan) == 7 and len({step["detail"] for step in plan}) <= 4


@pytest.mark.parametrize(
    "make",
    [lambda: blocked(1, 1024, 2048), lambda: integers(np.uint8, np.int8, 1, 1024, 1024)],
    ids=["int4", "int8"],
)
def test_weights_stay_small_in_memory_and_in_a_bundle(tmp_path, make):
    model = make().write(tmp_path) / "model.onnx"
    size = model.stat().st_size
    report = onnx_tc_json("bench", model, "--device=cpu", "--iterations=1")
    assert report["memory_bytes"]["device_weights"] <= 1.05 * size
    onnx_tc("export", model, "--target=cpu", "-o", tmp_path / "m.otc")
    assert (tmp_path / "m.otc").stat().st_size <= 1.15 * size
    onnx_tc("run", tmp_path / "m.otc", "--device=cpu", "--verify")


def test_only_accuracy_level_4_narrows(tmp_path):
    for level in range(5):
        model = blocked(1, accuracy_level=level).write(tmp_path / str(level)) / "model.onnx"
        source = onnx_tc("inspect", model, "--target=cpu", "--stage=source").stdout
        assert ("otc_multiply_narrowed((" in source) == (level == 4)


@pytest.mark.parametrize(("position", "name"), [(0, "B"), (1, "scales"), (2, "zero_points")])
def test_a_tensor_of_the_wrong_size_is_refused(tmp_path, position, name):
    g = blocked(1, zeros="packed")
    g.stored[f"w{position}"] = g.stored[f"w{position}"][:-1]
    onnx.save(g.model()[0], tmp_path / "model.onnx")
    assert f"'{name}': expected" in refusal("run", tmp_path / "model.onnx", "--device=cpu")
