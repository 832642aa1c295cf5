"""Sweep cases for operators that move, select or sort data, and for control flow and sequences."""

import numpy as np
from sweep_case import RANDOM, Fed, Graph, between, case, f32, ids, mask, nodes, op, u8, w, x

SHAPES = (128, 768), (64, 56, 56)
LOOP = """y0 = Loop(x1, , x0) <body = step (int64 i, bool go, float[C] h) => (bool on, float[C] next) {
    on = Identity(go)  product = MatMul(h, x2)  next = Tanh(product) }>"""
LOOP_WITH_RESULTS = """last, y0 = Loop(x1, , x0) <body = step (int64 i, bool go, float[C] h)
    => (bool on, float[C] next, float[C] row) { on = Identity(go)  next = Tanh(h)  row = Neg(next) }>"""
WHILE_LOOP = """y0 = Loop(, x3, x0) <body = step (int64 i, bool go, float[C] h) => (bool on, float[C] next) {
    next = Add(h, x2)  least = ReduceMin<keepdims = 0>(next)  on = Less(least, x1) }>"""
GROWING_LOOP = """y0 = Loop(x1, , x2) <body = step (int64 i, bool go, float[A, C] rows)
    => (bool on, float[B, C] more) { on = Identity(go)  more = Concat<axis = 0>(rows, x0) }>"""
INSERTING_LOOP = """empty = SequenceEmpty()
    all = Loop(x1, , empty) <body = step (int64 i, bool go, seq(float[C]) rows)
        => (bool on, seq(float[C]) more) {
        on = Identity(go)  row = Gather(x0, i)  result = Relu(row)  more = SequenceInsert(rows, result) }>
    y0 = ConcatFromSequence<axis = 0, new_axis = 1>(all)"""
SCAN = """last, y0 = Scan(x1, x0) <num_scan_inputs = 1, body = step (float[C] h, float[C] row)
    => (float[C] next, float[C] result) { sum = Add(h, row)  next = Tanh(sum)  result = Identity(next) }>"""
IF = """top = ReduceMax<keepdims = 0>(x0)  positive = Greater(top, x1)
    y0 = If(positive) <then_branch = a () => (float[N, C] p) { p = Relu(x0) },
                       else_branch = b () => (float[N, C] q) { q = Neg(x0) }>"""
SEQUENCE_MAP = """rows = SplitToSequence(x0)
    results = SequenceMap(rows) <body = each (float[1, C] row) => (float[1, C] result) { result = Relu(row) }>
    y0 = ConcatFromSequence<axis = 0>(results)"""
TOP_P = """logits = Div(x0, x1)  top, order = TopK(logits, x2)  p = Softmax(top)  sum = CumSum(p, x3)
    keep = Less(sum, x1)  kept = Where(keep, p, x4)  y0 = ScatterElements<axis = 1>(x0, order, kept)"""


def distinct(end: int, *shape: int) -> Fed:
    """Indices that do not repeat along the last axis."""
    return Fed(np.argsort(RANDOM.random((*shape[:-1], end)))[..., : shape[-1]].copy())


def scatter_rows(n: int, c: int, rows_per_update: int) -> Graph:
    count = max(n // rows_per_update, 1)
    return op(x(n, c), Fed(distinct(n, count).values[:, None]), x(count, c))


def scatter_points(n: int) -> Graph:
    points = np.stack(np.divmod(distinct(n * 256, n * 32).values, 256), -1)
    return op(x(n, 256), Fed(points), x(n * 32))


def sum_messages(n: int, c: int) -> Graph:
    """As a graph network does, with 4 edges for each node."""
    targets = np.repeat(ids(n, 4 * n, 1).values, c, 1)
    return op(x(n, c), Fed(targets), x(4 * n, c), reduction="add")


def suppress(n: int, classes: int, most: int, percent_dropped: int) -> Graph:
    corners = RANDOM.uniform(0, 600, (1, n, 2))
    boxes = np.concatenate([corners, corners + RANDOM.uniform(30, 200, (1, n, 2))], -1).astype(np.float32)
    return op(Fed(boxes), between(0, 1, 1, classes, n), [most], f32(0.5), f32(percent_dropped / 100))


def n_grams(n: int, length: int) -> Graph:
    pool = [*range(500), *np.stack(np.divmod(distinct(250000, 2000).values, 500), -1).ravel().tolist()]
    return op(
        ids(500, n, length), mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=0,
        ngram_counts=[0, 500], ngram_indexes=range(2500), pool_int64s=pool,
    )  # fmt: skip


# fmt: off
ROWS = [
    case("Identity Flatten", lambda *s: op(x(*s)), *SHAPES),
    case("Reshape", lambda *s: op(x(*s), [-1, 64]), *SHAPES),
    case("Squeeze Unsqueeze", lambda *s: op(x(1, *s), [0]), *SHAPES),
    case("Transpose/matrix", lambda *s: op(x(*s)), (512, 768), (8400, 84), (1024, 1024)),
    case("Transpose/heads", lambda n, h, d: op(x(1, n, h, d), perm=[0, 2, 1, 3]),
         (128, 12, 64), (3136, 3, 32)),
    case("Transpose/keys", lambda n: op(x(1, n, 12, 64), perm=[0, 2, 3, 1]), 197),
    case("Transpose/to-nhwc", lambda h, c, v: op(x(1, c, h, v), perm=[0, 2, 3, 1]),
         (56, 64, 56), (224, 3, 224)),
    case("Transpose/to-nchw", lambda h, c, v: op(x(1, h, v, c), perm=[0, 3, 1, 2]),
         (56, 64, 56), (224, 3, 224)),
    case("Transpose/uint8", lambda h, c, v: op(u8(1, h, v, c), perm=[0, 3, 1, 2]),
         (480, 3, 640), (56, 64, 56)),
    case("Transpose/shuffle", lambda n: op(x(n, 2, 58, 28, 28), perm=[0, 2, 1, 3, 4]), 1),
    case("Transpose/windows", lambda n: op(x(n, 8, 7, 8, 7, 96), perm=[0, 1, 3, 2, 4, 5]), 1),
    case("Concat", lambda n, c, v: op(x(n, c, v, v), x(n, c, v, v), axis=1), (1, 64, 56), (1, 256, 20)),
    case("Concat/cache", lambda t: op(x(1, 8, t, 64), x(1, 8, 1, 64), axis=2), 512),
    case("Concat/columns", lambda n: op(*(x(n, 1) for _ in range(4)), axis=1), 25200),
    case("Concat/many", lambda h: op(*(x(1, 32, h, 14) for _ in range(24)), axis=1), 14),
    case("Split", lambda n, c: op(x(n, 3 * c), axis=1, num_outputs=3, outputs=3), (128, 768), (25200, 1)),
    case("Slice", lambda n, c: op(x(n, c), [0], [c // 2], [1]), (4096, 64), (25200, 8)),
    case("Slice/strided", lambda h: op(x(1, 3, h, 640), [0, 1], [h, 640], [2, 3], [2, 2]), 320),
    case("Slice/reversed", lambda n: op(x(n, 768), [-1], [-769], [1], [-1]), 128),
    case("DynamicSlice", lambda n, c: op(x(n, c), [0], [c // 2], [1]), (4096, 64), (128, 1536)),
    case("Expand", lambda t, k: op(x(4, 1, t, 64), [4, k, t, 64]), (128, 8), (512, 3)),
    case("Expand/columns", lambda n: op(x(n, 1), [n, 4]), 25200),
    case("Tile", lambda n, c, k: op(x(n, c), [2, k]), (128, 64, 8), (8400, 2, 2)),
    case("ConstantOfShape", lambda *s: nodes("s = Shape(x0)  y0 = ConstantOfShape(s)", x(*s)), *SHAPES),
    case("EyeLike Trilu", lambda *s: op(x(*s)), (512, 512), (128, 128)),
    case("ReverseSequence", lambda t, n, c: op(x(t, n, c), Fed(ids(t, n).values + 1)),
         (100, 8, 256), (500, 1, 80)),
    case("Gather/embedding", lambda n, c: op(w(8000, c), ids(8000, n)), (128, 768), (2048, 64)),
    case("Gather/columns", lambda n, c: op(x(n, c), ids(c, c // 2), axis=1), (128, 1000), (8400, 8)),
    case("Gather/one-column", lambda n: op(x(n, 85), 4, axis=1), 8400),
    case("Gather/elements", lambda n: op(x(n), ids(n, n)), 50000),
    case("GatherElements", lambda n, c, k: op(x(n, c), ids(c, n, k), axis=1),
         (1536, 256, 128), (4, 32000, 50)),
    case("GatherND", lambda n, c: op(x(128, 128, c), ids(128, n, 2)), (2000, 64), (20000, 1)),
    case("ScatterND/rows", scatter_rows, (1024, 256, 4), (8400, 4, 2), (2048, 512, 2048)),
    case("ScatterND/points", scatter_points, 256),
    case("ScatterND/add", lambda n: op(x(n, 64), ids(n, 4 * n, 1), x(4 * n, 64), reduction="add"), 1000),
    case("ScatterND/constant", lambda n: op(x(n, 256), np.arange(n // 2)[:, None], x(n // 2, 256)), 1024),
    case("Scatter ScatterElements", lambda n, c, k: op(x(n, c), distinct(c, n, k), x(n, k), axis=1),
         (4, 32000, 50), (512, 64, 8)),
    case("ScatterElements/unsort", lambda n: op(x(1, n), distinct(n, 1, n), x(1, n), axis=1), 32000),
    case("ScatterElements/add", sum_messages, (1000, 32)),
    case("TensorScatter", lambda t, n: op(x(1, 8, t, 64), x(1, 8, n, 64), ids(256, 1)),
         (512, 1), (1024, 128)),
    case("TopK/vocabulary", lambda c, k: op(x(1, c), [k], outputs=2), (32000, 50), (128256, 1)),
    case("TopK/proposals", lambda c, k: op(x(1, c), [k], outputs=2), (24000, 300), (182400, 1000)),
    case("TopK/rows", lambda n, c, k: op(x(n, c), [k], outputs=2),
         (512, 64, 8), (256, 1024, 20), (2048, 8, 2)),
    case("TopK/sort", lambda c: op(x(1, c), [c], outputs=2), 32000),
    case("TopK/columns", lambda n: op(x(80, n), [5], axis=0, outputs=2), 2000),
    case("TopK/top-p", lambda c: nodes(TOP_P, x(1, c), 0.9, [50], 1, 0.0), 128256),
    case("NonZero", lambda *s: op(mask(*s)), (90000,), (256, 256)),
    case("NonZero/sparse", lambda n: op(Fed(x(n, 80).values > 3)), 8400),
    case("Compress", lambda n, c: op(x(n, c), mask(n), axis=0), (8400, 84), (90000, 1)),
    case("Unique", lambda n, end: op(ids(end, n), outputs=4), (10000, 1000), (2048, 50000)),
    case("NonMaxSuppression", suppress, (1000, 1, 100000, 0), (8400, 80, 100, 99)),
    case("TfIdfVectorizer", n_grams, (16, 200), (1, 2000)),
    case("If", lambda n, c: nodes(IF, x(n, c), 0.0), (128, 768), (1, 128)),
    case("Loop", lambda t, c: nodes(LOOP, x(c), t, w(c, c)), (100, 256), (1000, 16)),
    case("Loop/scan-output", lambda t, c: nodes(LOOP_WITH_RESULTS, x(c), t), (200, 256)),
    case("Loop/while", lambda t: nodes(WHILE_LOOP, between(0, 1, 256), float(t), 1.0, True), 100),
    case("Loop/concat", lambda t: nodes(GROWING_LOOP, x(1, 256), t, w(1, 256)), 100),
    case("SequenceInsert/loop", lambda t, c: nodes(INSERTING_LOOP, x(t, c), t), (300, 64), (100, 4096)),
    case("Scan", lambda t, c: nodes(SCAN, x(t, c), x(c)), (200, 256), (1000, 16)),
    case("SequenceMap", lambda n, c: nodes(SEQUENCE_MAP, x(n, c)), (16, 4096), (100, 256)),
    case("SplitToSequence SequenceAt", lambda n, c: nodes("s = SplitToSequence(x0)  y0 = SequenceAt(s, x1)",
         x(n, c), ids(n)), (16, 4096), (100, 256)),
    case("SequenceConstruct ConcatFromSequence", lambda *s: nodes(
         "s = SequenceConstruct(x0, x1)  y0 = ConcatFromSequence<axis = 1>(s)", x(*s), x(*s)), *SHAPES),
]
# fmt: on
