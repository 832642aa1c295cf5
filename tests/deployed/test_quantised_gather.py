"""GatherBlockQuantized gives what ONNX Runtime gives."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from ops.harness import Row, Stored, f32, fed, name_rows, run_directories, u8, uniform

PICKS = fed([[4, 0, -1], [2, 2, 1]])


def gather(data, indices, scales, zeros=None, **attributes):
    stored = [None if array is None else Stored(array) for array in (data, scales, zeros)]
    return Row(
        "GatherBlockQuantized", 21, stored[0], indices, *stored[1:], domain="com.microsoft", **attributes
    )


def of_bytes(bits, shape, block, zeros, indices=PICKS, dtype=np.float32):
    *rows, width = shape
    blocks = -(-width // block)
    return gather(
        u8(*rows, width * bits // 8),
        indices,
        uniform(dtype, *rows, blocks),
        u8(*rows, -(-blocks * bits // 8)) if zeros else None,
        bits=bits,
        block_size=block,
        quantize_axis=-1,
    )


def of_small_type(dtype, shape, axes, zeros=False, block=16, scales=None, indices=PICKS):
    low = 0 if dtype is ml_dtypes.uint4 else -8
    blocks = list(shape)
    blocks[axes[1]] = -(-shape[axes[1]] // block) if block else 1
    return gather(
        f32(*shape, low=low, high=low + 16).astype(dtype),
        indices,
        uniform(np.float32, *(scales or blocks)),
        f32(*blocks, low=low, high=low + 16).astype(dtype) if zeros else None,
        block_size=block,
        gather_axis=axes[0],
        quantize_axis=axes[1],
    )


ROWS = name_rows(
    [
        *(of_bytes(bits, (9, 96), 32, zeros) for bits in (2, 4, 8) for zeros in (False, True)),
        of_bytes(4, (5, 3, 40), 16, True, dtype=np.float16),
        of_bytes(4, (5, 32), 16, True, fed([5, -6, -5, 2**31 - 1], np.int32)),
        of_bytes(8, (5, 32), 32, False, fed(3)),
        of_small_type(ml_dtypes.int4, (40, 64), (0, 1)),
        of_small_type(ml_dtypes.uint4, (40, 64), (0, 1)),
        of_small_type(ml_dtypes.int4, (35, 33), (0, 1), zeros=True),
        of_small_type(ml_dtypes.uint4, (35, 33), (1, 0), zeros=True),
        of_small_type(ml_dtypes.int4, (3, 37, 11), (1, 1), zeros=True, indices=fed([36, -20, 3, 37])),
        of_small_type(ml_dtypes.int4, (3, 5, 21), (-2, -1), zeros=True, indices=fed(-1)),
        of_small_type(ml_dtypes.uint4, (37, 1), (0, 0), zeros=True, indices=fed([36, 15, 16])),
        of_small_type(ml_dtypes.float8_e4m3fn, (9, 40), (0, 1)),
        of_small_type(ml_dtypes.float8_e5m2, (9, 40), (0, 1), block=0, scales=(1, 1)),
        of_small_type(ml_dtypes.float8_e4m3fnuz, (20, 6, 3), (1, 0), scales=(2, 6, 1)),
        of_small_type(ml_dtypes.float4_e2m1fn, (40, 33), (0, 1), block=0),
    ]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gathers")
    for name, row in ROWS.items():
        row.write(folder / name, row.expected())
    return folder


@pytest.mark.parametrize(("device", "step"), [("ref", 1), ("cpu", 1), ("cuda", 6)])
def test_results(folder, device, step):
    names = list(ROWS)[step - 1 :: step]
    report = run_directories([folder / name for name in names], device)
    assert {name: case["error"] for name, case in report.items() if not case["passed"]} == {}
    assert len(report) == len(names)


def test_any_number_of_indices(tmp_path):
    counts = (1, 6, 23)
    rows = [of_small_type(ml_dtypes.int4, (35, 33), (0, 1), True, indices=np.arange(n)[None]) for n in counts]
    for count, row in zip(counts, rows, strict=True):
        row.write(tmp_path / str(count), row.expected())
        if count > 1:
            (tmp_path / f"{count}/test_data_set_0").rename(tmp_path / f"1/test_data_set_{count}")
    model = rows[0].model()
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, ("batch", "length"), strict=True):
        dim.dim_param = name
    onnx.save(model, tmp_path / "1/model.onnx")
    assert run_directories([tmp_path / "1"], "cpu")["1"]["passed"]


SCALES = uniform(np.float32, 5, 2)
BYTES = {"block_size": 16, "bits": 4}
REFUSALS = {
    gather(u8(5, 16), PICKS, SCALES[:4], **BYTES): "'scales': expected shape [5,2]",
    gather(u8(5, 16), PICKS, SCALES, u8(5, 2), **BYTES): "'zero_points': expected shape [5,1]",
    gather(u8(5, 16), PICKS, SCALES, gather_axis=1, **BYTES): "gathered along its first axis",
    gather(u8(5, 16), PICKS, SCALES, block_size=24): "expected a power of 2",
    gather(u8(5, 16), PICKS, SCALES, block_size=16, bits=3): "expected 2, 4 or 8",
    gather(uniform(np.int8, 5, 32), PICKS, SCALES, **BYTES): "'data': expected uint8",
    gather(uniform(ml_dtypes.int4, 5, 32), PICKS, SCALES, u8(5, 2), **BYTES): "expected int4, got uint8",
}


def test_refusals(tmp_path):
    for i, row in enumerate(REFUSALS):
        row.write(tmp_path / str(i), [SCALES])
    report = run_directories(tmp_path.iterdir(), "ref")
    for i, message in enumerate(REFUSALS.values()):
        assert message in report[str(i)]["error"]
