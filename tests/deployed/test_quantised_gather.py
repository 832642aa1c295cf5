"""GatherBlockQuantized gives what ONNX Runtime gives."""

import numpy as np
import pytest
from ops.harness import Row, Stored, fed, name_rows, run_directories, u8, uniform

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


ROWS = name_rows(
    [
        *(of_bytes(bits, (9, 96), 32, zeros) for bits in (2, 4, 8) for zeros in (False, True)),
        of_bytes(4, (5, 3, 40), 16, True, dtype=np.float16),
        of_bytes(4, (5, 32), 16, True, fed([5, -6, -5, 2**31 - 1], np.int32)),
        of_bytes(8, (5, 32), 32, False, fed(3)),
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
