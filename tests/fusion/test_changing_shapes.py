"""One loaded model on many shapes: results agree with ONNX Runtime, and kernels stop compiling."""

import numpy as np
import pytest
from ops.harness import f16, f32, fed, run_directories
from ops.programs import Program

LENGTHS = (24, 40, 33, 5, 16, 17, 100, 511, 512, 2)

# Each has the most kernels that all its shapes may take.
CASES = {
    "rows_of_one_length": (
        2,
        Program(
            """g (float[N,96] x, float[96] w) => (float[N,96] y) { y = LayerNormalization(x, w) }""",
            *[(f32(n, 96), f32(96)) for n in (*LENGTHS, 1)],
        ),
    ),
    "masked_rows_of_any_length": (
        4,
        Program(
            """g (float[B,3,S,S] x, float[B,1,1,S] m) => (float[B,3,S,S] y) {
              s = Add(x, m)
              y = Softmax(s)
            }""",
            *[
                (f32(b, 3, s, s), f32(b, 1, 1, s))
                for b, s in ((2, 7), (3, 20), (1, 16), (4, 3), (2, 65), (1, 33))
            ],
        ),
    ),
    "rows_that_leave_their_bound": (
        6,
        Program(
            """g (float[3,S] x) => (float[3,S] y) { y = LogSoftmax(x) }""",
            *[(f32(3, s),) for s in (9, 11, 512, 513, 600, 2049, 9000, 77)],
        ),
    ),
    "vectors_until_a_length_is_odd": (
        3,
        Program(
            """g (float16[4,S] x, float16[S] w) => (float16[4,S] y) { m = Max(x, w)  y = Neg(m) }""",
            *[(f16(4, s), f16(s)) for s in LENGTHS],
        ),
    ),
    "columns": (
        3,
        Program(
            """g (float[R,C] x) => (float[1,C] y) <int64[1] a = {0}> { y = ReduceMean(x, a) }""",
            *[
                (f32(rows, columns),)
                for rows, columns in ((40, 24), (50, 17), (3, 300), (500, 2), (33, 1025))
            ],
        ),
    ),
    "a_growing_cache": (
        2,
        Program(
            """g (float[2,T,16] past, float[2,1,16] x) => (float[2,?,16] y) {
              e = Exp(x)
              y = Concat<axis = 1>(past, e)
            }""",
            *[(f32(2, t, 16), f32(2, 1, 16)) for t in range(2, 30)],
        ),
    ),
    "literals_from_shapes": (
        2,
        Program(
            """g (float[S] x) => (float[S] y, int64[S] z) {
              n = Shape(x)
              f = Cast<to = 1>(n)
              root = Sqrt(f)
              less = Neg(root)
              y = Mul(x, less)
              i = Cast<to = 7>(y)
              z = Sub(i, n)
            }""",
            *[(f32(s),) for s in (21, 23, 25, 7, 100, 3)],
        ),
    ),
    "padded_windows": (
        3,
        Program(
            """g (float[N,4,H,W] x) => (float[N,4,?,?] y) {
              y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)
            }""",
            *[(f32(*shape),) for shape in ((2, 4, 20, 40), (3, 4, 20, 40), (2, 4, 30, 18), (5, 4, 12, 50))],
        ),
    ),
    "a_transpose_of_any_batch": (
        2,
        Program(
            """g (float[N,40,24] x) => (float[N,24,40] y) {
              t = Transpose<perm = [0, 2, 1]>(x)
              y = Abs(t)
            }""",
            *[(f32(n, 40, 24),) for n in (2, 3, 1, 7)],
        ),
    ),
    "a_transpose_of_any_size": (
        2,
        Program(
            """g (float[2,R,C] x) => (float[2,C,R] y) {
              t = Transpose<perm = [0, 2, 1]>(x)
              y = Abs(t)
            }""",
            *[(f32(2, r, c),) for r, c in ((40, 24), (33, 65), (2, 3), (130, 17), (17, 2100))],
        ),
    ),
    **{
        f"{mode}_padding": (
            2,
            Program(
                f"""g (float[3,H,W] x) => (float[3,?,?] y) <int64[6] pads = {{0, 2, 1, 0, 1, 3}}> {{
                  y = Pad<mode = "{mode}">(x, pads)
                }}""",
                *[(f32(3, h, w),) for h, w in ((20, 41), (4, 5), (37, 7), (5, 5003))],
            ),
        )
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    "parts_of_any_length": (
        2,
        Program(
            """g (float[19,A] a, float[19,B] b, float[19,C] c) => (float[19,?] y) {
              joined = Concat<axis = 1>(a, b, c)
              y = Tanh(joined)
            }""",
            *[
                tuple(f32(19, length) for length in lengths)
                for lengths in ((21, 35, 9), (2, 3, 101), (2001, 5, 17))
            ],
        ),
    ),
    "short_rows_of_any_number": (
        2,
        Program(
            """g (float[A,B,C,8] x, float[A,1,C,1] w) => (float[A,B,C,8] y) { y = Mul(x, w) }""",
            *[
                (f32(a, b, c, 8), f32(a, 1, c, 1))
                for a, b, c in ((3, 5, 7), (2, 49, 3), (11, 7, 49), (2, 3, 1001))
            ],
        ),
    ),
    "blocks_of_any_image": (
        2,
        Program(
            """g (float[1,3,H,W] x) => (float[1,12,?,?] y) { y = SpaceToDepth<blocksize = 2>(x) }""",
            *[(f32(1, 3, h, w),) for h, w in ((20, 44), (6, 4), (14, 130))],
        ),
    ),
    "offsets_that_are_given": (
        2,
        Program(
            """g (float[64,8] x, int64[1] from, int64[1] to) => (float[?,8] y) {
              s = Slice(x, from, to)
              y = Exp(s)
            }""",
            *[(f32(64, 8), fed([start]), fed([start + 5])) for start in np.arange(1, 30, 3)],
        ),
    ),
    "elements_of_a_sequence": (
        3,
        Program(
            """g (float[2,100,8] x) => (float[2,8] y) <float[1] one = {1}> {
              rows = SplitToSequence<axis = 1, keepdims = 0>(x)
              n = SequenceLength(rows)
              y = Loop(n, "", one) <body = b (int64 i, bool c, float[] p) => (bool d, float[2,8] q) {
                d = Identity(c)
                row = SequenceAt(rows, i)
                q = Add(p, row)
              }>
            }""",
            (f32(2, 100, 8),),
        ),
    ),
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_shapes(tmp_path, monkeypatch, name, device):
    monkeypatch.setenv("ONNX_TC_CACHE", str(tmp_path / "cache"))
    most_kernels, program = CASES[name]
    case = run_directories([program.write(tmp_path / name)], device)[name]
    assert case["passed"], case["error"]
    assert 0 < case["kernels_compiled"] <= most_kernels
