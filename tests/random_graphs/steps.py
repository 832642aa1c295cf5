"""The steps by which a graph grows. Each makes a few nodes from a value, with its own random numbers."""

import math
import random

import numpy as np
from random_graphs.graph import MAX_ELEMENTS, Value, apply
from random_graphs.oracle import FLOATS, NoOracle, is_finite, onnx_type

SIZES = [1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65]
LONG_SIZES = [96, 127, 128, 129, 255, 256, 257, 384, 511, 513, 1021, 1024, 1025, 2050, 4096, 4099, 9001]
LONG_SIZES += [20011]
words = str.split
INTEGERS = list(map(np.dtype, words("int8 uint8 int16 uint16 int32 int32 uint32 int64 int64 uint64")))
BYTES = INTEGERS[:2]
TYPES = [*[np.dtype(np.float32)] * 22, *FLOATS * 2, *INTEGERS, *[np.dtype(bool)] * 2]

UNARY = words("Tanh Sigmoid Relu Neg Abs Erf Sin Cos Exp Log Sqrt Reciprocal Softplus Softsign Gelu Elu Selu")
UNARY += words("LeakyRelu HardSigmoid HardSwish Atan Floor Ceil Round Sign IsNaN IsInf")
OPERATORS = {
    "f": (UNARY, words("Add Add Add Sub Mul Mul Div Max Min Pow Sum Mean")),
    "i": (
        words("Neg Abs Sign Relu BitwiseNot"),
        words("Add Sub Mul Max Min BitwiseAnd BitwiseOr BitwiseXor"),
    ),
    "b": (["Not"], words("And Or Xor Equal")),
}
REDUCTIONS = words("Mean Mean Sum Sum Max Min L1 L2 SumSquare LogSumExp Prod")


class Step:
    def __init__(self, seed, values, special):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.values, self.special = values, special
        self.pick, self.integer = self.random.choice, self.random.randint

    def __call__(self, op, *operands, **attributes):
        return apply(op, operands, attributes, self.rng)

    def chance(self, share):
        return self.random.random() < share

    def require(self, condition):
        if not condition:
            raise NoOracle

    def first_shape(self):
        rank = self.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6])
        while True:
            shape = [self.pick(LONG_SIZES if self.chance(0.15) else SIZES) for _ in range(rank)]
            if math.prod(shape) <= MAX_ELEMENTS:
                return tuple(0 if self.chance(0.012) else n for n in shape)

    def fresh(self, shape, dtype, scale=1.0, special=True, fed=None):
        self.require(math.prod(shape) <= MAX_ELEMENTS)
        if dtype in FLOATS:
            array = np.array(self.rng.uniform(-scale, scale, shape))
            if self.chance(0.15):  # ties
                array = np.array(np.round(array * 4) / 2)
            if self.special and special and array.size and self.chance(0.6):
                for _ in range(self.integer(1, 3)):
                    array.flat[self.integer(0, array.size - 1)] = self.pick([np.nan, np.inf, -np.inf])
        else:
            high = 2 if dtype.kind == "b" else self.pick([4, 10, 10, 128, 2**31])
            array = np.array(self.rng.integers(-high if dtype.kind == "i" else 0, high, shape))
        return Value(array.astype(dtype), self.chance(0.5) if fed is None else fed)

    def weights(self, shape, dtype, terms=1):
        return self.fresh(shape, dtype, max(terms, 1) ** -0.5, special=False, fed=self.chance(0.15))

    def indices(self, size, shape):
        self.require(size and math.prod(shape) <= MAX_ELEMENTS)
        return Value(np.array(self.rng.integers(-size, size, shape)), self.chance(0.5))

    def axis(self, x):
        self.require(x.rank)
        return x.rank - 1 if self.chance(0.3) else self.integer(0, x.rank - 1)

    def partner(self, x, dtype):
        """A value that broadcasts with x."""

        def agrees(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            fits = y.dtype == dtype and all(a == b or 1 in (a, b) for a, b in pairs)
            return fits and math.prod(np.broadcast_shapes(x.shape, y.shape)) <= MAX_ELEMENTS

        shared = [y for y in self.values if agrees(y)]
        if shared and self.chance(0.6):
            return self.pick(shared)
        shape = x.shape[self.integer(0, x.rank) :] if self.chance(0.6) else x.shape
        shape = [1 if self.chance(0.3) else self.pick([1, 1, 2, 5]) if n == 1 else n for n in shape]
        return self.fresh(shape, dtype)

    def operators(self, x):
        return OPERATORS["f" if x.real else "b" if x.dtype == bool else "i"]

    def unary(self, x):
        return self(self.pick(self.operators(x)[0]), x)

    def binary(self, x):
        operands = self.random.sample([x, self.partner(x, x.dtype)], 2)
        return self(self.pick(self.operators(x)[1]), *operands)

    def divide(self, x):
        self.require(x.dtype.kind in "iu")
        divisor = self.pick([1, 2, 3, 7, 16, *[-3] * (x.dtype.kind == "i")])
        return self(self.pick(["Div", "Mod"]), x, divisor)

    def clip(self, x):
        return self("Clip", x, *((-0.5, 0.75) if x.real else (1, 6)))

    def compare(self, x):
        op = self.pick(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
        return self(op, x, self.partner(x, x.dtype))

    def cast(self, x):
        dtype = self.pick(TYPES)
        if x.real and dtype.kind in "iu":  # only what fits has a defined result
            wide = x.array.astype(np.float64)
            self.require(np.all((wide >= (0 if dtype.kind == "u" else -127)) & (wide <= 127)))
        return self("Cast", x, to=onnx_type(dtype))

    def where(self, x):
        if x.dtype == bool:
            dtype = self.pick(self.values).dtype
            chosen = self.partner(x, dtype)
            return self("Where", x, chosen, self.fresh(x.shape[self.integer(0, x.rank) :], dtype))
        mask = self.fresh([n if self.chance(0.6) else 1 for n in x.shape], np.dtype(bool))
        return self("Where", mask, x, self.partner(x, x.dtype))

    def transpose(self, x):
        self.require(x.rank > 1)
        return self("Transpose", x, perm=self.random.sample(range(x.rank), x.rank))

    def reshape(self, x):
        left, shape = x.array.size, []
        for _ in range(self.pick([0, 1, 1, 2, 2, 3, 5])):
            shape.append(self.pick([n for n in (*x.shape, *SIZES) if n and left % n == 0]))
            left //= shape[-1]
        shape.insert(self.integer(0, len(shape)), left)
        return self("Reshape", x, shape, allowzero=1)

    def expand(self, x):
        if self.chance(0.5):
            x = self("Unsqueeze", x, [self.integer(0, x.rank)])
        shape = [self.pick(SIZES) if n == 1 else n for n in x.shape]
        self.require(math.prod(shape) <= MAX_ELEMENTS)
        return self("Expand", x, shape)

    def slice(self, x):
        axis, step = self.axis(x), self.pick([1, 1, 1, 2, 3, -1, -2])
        size = x.shape[axis]
        low = self.pick([0, size // 2, self.integer(0, max(size - 1, 0))])
        high = self.pick([size, self.integer(low, size)])
        start, end = (low, high) if step > 0 else (high - 1, low - 1 - size)
        return self("Slice", x, [start], [end], [axis], [step])

    def pad(self, x):
        axes = sorted({self.axis(x) for _ in range(self.integer(1, 2))})
        mode = self.pick(["constant", "constant", "edge", "reflect", "wrap"])
        self.require(x.array.size or mode == "constant")
        pads = [self.pick([0, 1, 2, 4]) for _ in axes * 2]
        if mode != "constant":
            pads = [min(n, x.shape[axis] - 1) for n, axis in zip(pads, axes * 2, strict=True)]
        return self("Pad", x, pads, self.pick([0, 1.5]), axes, mode=mode)

    def concat(self, x):
        axis = self.axis(x)
        alike = [y for y in self.values if (y.dtype, y.rank) == (x.dtype, x.rank)]
        alike = [y for y in alike if resized(y, axis, 0) == resized(x, axis, 0)]
        new = self.fresh(resized(x, axis, self.integer(0, x.shape[axis])), x.dtype)
        parts = self.random.choices([x, self.pick(alike), new], k=self.pick([1, 1, 2, 9]))
        return self("Concat", *self.random.sample([x, *parts], len(parts) + 1), axis=axis)

    def tile(self, x):
        self.require(x.rank)
        return self("Tile", x, [self.pick([1, 1, 2, 3]) for _ in x.shape])

    def triangle(self, x):
        return self("Trilu", x, Value(np.array(self.integer(-3, 3))), upper=self.integer(0, 1))

    def gather(self, x):
        axis = self.axis(x)
        shape = self.pick([[], [self.integer(0, x.shape[axis])], [self.pick(SIZES)], [2, self.integer(1, 5)]])
        self.require(math.prod(resized(x, axis, 1)) * math.prod(shape) <= MAX_ELEMENTS)
        return self("Gather", x, self.indices(x.shape[axis], shape), axis=axis)

    def gather_elements(self, x):
        axis = self.axis(x)
        return self(
            "GatherElements", x, self.indices(x.shape[axis], resized(x, axis, self.pick(SIZES))), axis=axis
        )

    def scatter(self, x):
        """ONNX Runtime's maximum drops a NaN."""
        axis = self.axis(x)
        shape = resized(x, axis, self.pick(SIZES))
        indices, updates = self.indices(x.shape[axis], shape), self.fresh(shape, x.dtype)
        sums = ["add", "max"] if x.real and is_finite(x.array) and is_finite(updates.array) else []
        return self("ScatterElements", x, indices, updates, axis=axis, reduction=self.pick(["none", *sums]))

    def top_k(self, x):
        """Only the values, since a rounding can change their order."""
        axis = self.axis(x)
        self.require(x.array.size and is_finite(x.array))
        return self("TopK", x, [self.integer(1, x.shape[axis])], axis=axis, largest=self.integer(0, 1))

    def look_up(self, x):
        """With indices that the graph computes."""
        self.require(x.dtype in (np.int32, np.int64))
        rows = self.pick(SIZES)
        return self("Gather", self.fresh([rows, self.pick(SIZES)], self.pick(TYPES)), self("Mod", x, rows))

    def reduce(self, x):
        axes = sorted({self.axis(x) for _ in range(self.integer(1, 3))})
        name = self.pick(REDUCTIONS if x.real else ["Sum", "Max", "Min"])
        # ONNX leaves these open: the mean of nothing, and the order of a product that may overflow.
        self.require(x.array.size or name not in ("Mean", "LogSumExp"))
        self.require(x.array.size or x.dtype != bool)  # the reference evaluator casts -inf to true
        self.require(is_finite(x.array) or name not in ("Prod", "LogSumExp"))
        self.require(x.real or name != "Sum" or is_small(x))
        return self("Reduce" + name, x, axes, keepdims=int(self.chance(0.7)))

    def arg_extreme(self, x):
        axis = self.axis(x)
        self.require(x.shape[axis])
        op = self.pick(["ArgMax", "ArgMin"])
        return self(op, x, axis=axis, keepdims=self.integer(0, 1), select_last_index=self.integer(0, 1))

    def cumulative(self, x):
        axis = Value(np.array(self.axis(x)))
        return self("CumSum", x, axis, exclusive=self.integer(0, 1), reverse=self.integer(0, 1))

    def softmax(self, x):
        axis = self.axis(x)
        if self.chance(0.2) and is_finite(x.array):  # ONNX Runtime's turns NaN into a number
            return self("LogSoftmax", x, axis=axis)
        return self("Mul", self("Softmax", x, axis=axis), min(x.shape[axis], 1000))  # back to about 1

    def norm(self, x):
        axis = self.axis(x)
        self.require(x.real and x.array.size)
        if self.chance(0.5):
            return self(
                "LayerNormalization", x, self.weights(x.shape[axis:], x.dtype), axis=axis, epsilon=0.5
            )
        axes = sorted({axis, self.axis(x)})
        centred = self("Sub", x, self("ReduceMean", x, axes)) if self.chance(0.6) else x
        variance = self("ReduceMean", self("Mul", centred, centred), axes)
        return self("Div", centred, self("Sqrt", self("Add", variance, 0.5)))

    def epilogue(self, x, channels):
        for _ in range(self.pick([0, 0, 1, 2, 3])):
            op = self.pick(["Add", "Add", "Mul", "Relu", "Clip"] if x.real else ["Add"])
            if op in ("Add", "Mul"):
                x = self(
                    op, x, self.partner(x, x.dtype) if self.chance(0.4) else self.weights(channels, x.dtype)
                )
            else:
                x = self(op, x, *(0, 6) * (op == "Clip"))
        return x

    def matmul(self, x):
        self.require(x.rank and x.shape[-1] <= 2050 and (x.real or is_small(x)))
        terms, columns = x.shape[-1], self.pick(SIZES)
        if x.rank > 1 and self.chance(0.3):
            self.require(math.prod(x.shape[:-1]) * x.shape[-2] <= MAX_ELEMENTS)
            other = self.pick([y for y in self.values if (y.shape, y.dtype) == (x.shape, x.dtype)])
            product = self(
                "MatMul", x, self("Transpose", other, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
            )
            return self("Div", product, terms) if x.real and terms else product
        if x.rank == 2 and x.real and self.chance(0.4):
            operands = self.weights([columns, terms], x.dtype, terms), self.weights([columns], x.dtype)
            return self.epilogue(self("Gemm", x, *operands, transB=1, alpha=self.pick([1.0, 0.5])), [columns])
        batch = [n if self.chance(0.7) else 1 for n in x.shape[:-2]] if self.chance(0.3) else []
        shape = [terms] if self.chance(0.1) else [*batch, terms, columns]
        product = self("MatMul", x, self.weights(shape, x.dtype, terms))
        return self.epilogue(product, product.shape[-1:])

    def project(self, x, columns):
        return self("MatMul", x, self.weights([x.shape[-1], columns], x.dtype, x.shape[-1]))

    def rotated(self, x, heads):
        """As rotary embeddings do it, on the halves of each head."""
        size = x.shape[-1] // heads
        x = self("Reshape", x, [*[0] * (x.rank - 1), heads, size])
        low, high = (self("Slice", x, [start], [start + size // 2], [-1]) for start in (0, size // 2))
        turned = self("Concat", self("Neg", high), low, axis=-1)
        cosines, sines = (self.weights([*x.shape[-3:-2], 1, size], x.dtype) for _ in range(2))
        return self("Add", self("Mul", x, cosines), self("Mul", turned, sines))

    def fused_product(self, x):
        """With what a transformer has before and after it."""
        self.require(x.real and x.rank > 1 and 0 < x.shape[-1] <= 2050)
        source = self.pick([lambda y: y, self.unary, self.binary, self.row_norm, self.row_norm])(x)
        self.require(source.real)
        heads, size = self.integer(1, 4), self.pick([2, 6, 8, 16, 20, 32, 64])
        y, kind = self.project(source, heads * size), self.integer(0, 4)
        if kind == 0:
            return self("Mul", self("Mul", y, self("Sigmoid", y)), self.project(source, heads * size))
        if kind == 1:
            return self.rotated(y, heads)
        if kind == 2:
            return self("Add", self.project(self("Gelu", y), source.shape[-1]), source)
        if kind == 3:
            return self("Concat", y, self.unary(self.project(source, self.pick(SIZES))), axis=-1)
        return self.unary(self.epilogue(y, y.shape[-1:]))

    def row_norm(self, x):
        scale = self.weights(x.shape[-1:], x.dtype)
        if self.chance(0.5):
            return self("LayerNormalization", x, scale, epsilon=0.5)
        squares = self("ReduceMean", self("Mul", x, x), [-1])
        return self("Mul", self("Div", x, self("Sqrt", self("Add", squares, 0.5))), scale)

    def hidden(self, scores):
        """Scores behind a mask, a bias or a cap."""
        queries, keys = scores.shape[-2:]
        kind, fill = self.integer(0, 4), self.pick([-np.inf, -np.inf, -1000])
        if kind == 0:
            return self("Mul", self("Tanh", self("Div", scores, 3)), 3)
        if kind == 1:
            return self("Add", scores, self.partner(scores, scores.dtype))
        age = np.arange(queries)[:, None] + keys - queries - np.arange(keys)
        shown = (
            (age >= 0) & (age < self.pick([keys, keys, 3, 40])) if kind < 4 else self.rng.random(keys) < 0.7
        )
        mask = Value(shown, self.chance(0.5))
        if self.chance(0.5):
            return self("Where", mask, scores, fill)
        return self("Add", scores, self("Where", mask, Value(np.zeros((), scores.dtype)), fill))

    def guarded(self, weights):
        """No rounding makes a NaN, so the test for one is exact."""
        is_nan = Value(np.isnan(weights.array), op="IsNaN", operands=[weights])
        return self("Where", is_nan, Value(np.zeros((), weights.dtype)), weights)

    def attend(self, queries, keys, values):
        order = [*range(keys.rank - 2), keys.rank - 1, keys.rank - 2]
        scores = self("MatMul", queries, self("Transpose", keys, perm=order))
        scores = self("Div", scores, max(queries.shape[-1], 1) ** 0.5)
        for _ in range(self.integer(0, 2)):
            scores = self.hidden(scores)
        weights = self("Softmax", scores)
        if self.chance(0.3):
            weights = self.guarded(weights)
        return self("MatMul", weights, values)

    def attention(self, x):
        self.require(x.real and 2 <= x.rank <= 4 and x.array.size)
        rows = math.prod(x.shape[:-1])
        length = self.pick([n for n in [1, *SIZES, 130, 257, 700] if n * rows <= MAX_ELEMENTS])
        batch = [n if self.chance(0.7) else 1 for n in x.shape[:-2]]  # shared, as by grouped heads
        keys, values = (self.fresh([*batch, length, n], x.dtype) for n in (x.shape[-1], self.pick(SIZES)))
        if self.chance(0.3) and rows * x.shape[-2] <= MAX_ELEMENTS:
            keys, values = x, self.project(x, self.pick(SIZES))
        return self.attend(x, keys, values)

    def stencils(self, x):
        self.require(x.real and x.rank == 4 and x.shape[1])
        window, channels = self.window(x), x.shape[1]
        weights = self.weights(
            [channels, 1, *window["kernel_shape"]], x.dtype, math.prod(window["kernel_shape"])
        )
        y = self("Conv", self.pad(x) if self.chance(0.3) else x, weights, group=channels, **window)
        return self.pool(self.unary(y))

    def window(self, x):
        self.require(3 <= x.rank <= 5 and math.prod(x.shape[1:]))
        taps = [self.integer(1, min(self.pick([3, 3, 7]), n)) for n in x.shape[2:]]
        strides = [self.pick([1, 1, 2, 3]) for _ in taps]
        return {"kernel_shape": taps, "strides": strides, "pads": [self.integer(0, k - 1) for k in taps * 2]}

    def pool(self, x):
        if is_finite(x.array) and self.chance(0.5):
            return self("MaxPool", x, **self.window(x))
        return self("AveragePool", x, count_include_pad=self.integer(0, 1), **self.window(x))

    def conv(self, x):
        window = self.window(x)
        self.require(x.real and x.shape[1] <= 65)
        groups = self.pick([1, 1, x.shape[1], self.pick([n for n in SIZES if x.shape[1] % n == 0])])
        filters = self.pick([x.shape[1], groups * self.integer(1, 3)])
        kernel = [x.shape[1] // groups, *window["kernel_shape"]]
        bias = [self.weights([filters], x.dtype)] * self.integer(0, 1)
        dilations = [
            self.pick([1, 1, 2]) if 2 * k <= n else 1 for k, n in zip(kernel[1:], x.shape[2:], strict=True)
        ]
        weights = self.weights([filters, *kernel], x.dtype, math.prod(kernel))
        y = self("Conv", x, weights, *bias, group=groups, dilations=dilations, **window)
        return self.epilogue(y, [filters, *[1] * (x.rank - 2)])

    def codes(self, shape, dtype):
        """Signed ones have 7 bits, or ONNX Runtime would saturate without VNNI."""
        self.require(math.prod(shape) <= MAX_ELEMENTS)
        low, high = (-64, 64) if dtype == np.int8 else (0, 256)
        return Value(np.array(self.rng.integers(low, high, shape), dtype))

    def scales(self, shape, power):
        """Powers of two, so that requantising is exact."""
        return Value(np.array(2.0 ** self.rng.integers(power - 1, power + 2, shape), np.float32))

    def quantised(self, x):
        if x.dtype in BYTES:
            return x
        self.require(x.dtype == np.float32 and is_finite(x.array))
        return self("QuantizeLinear", x, self.scales([], -6), self.codes([], self.pick(BYTES)))

    def integer_product(self, name, x, shape, filters, **attributes):
        w = self.codes(shape, self.pick([np.int8, x.dtype]))
        each = self.pick([[], [filters]])
        zeros = self.codes([], x.dtype), self.codes([], w.dtype)
        if self.chance(0.5):
            y = self(f"{name}Integer", x, w, *zeros, **attributes)
            if self.chance(0.3):
                return y
            return self.unary(self("Mul", self("Cast", y, to=onnx_type(np.float32)), self.scales([], -16)))
        operands = x, self.scales([], -6), zeros[0], w, self.scales(each, -8), zeros[1]
        return self(f"QLinear{name}", *operands, self.scales([], -3), self.codes([], x.dtype), **attributes)

    def integer_matmul(self, x):
        self.require(x.rank > 1 and x.array.size and x.shape[-1] <= 257)
        columns = self.pick(SIZES)
        return self.integer_product("MatMul", self.quantised(x), [x.shape[-1], columns], columns)

    def integer_conv(self, x):
        window = self.window(x)
        self.require(x.array.size and x.shape[1] * math.prod(window["kernel_shape"]) <= 257)
        groups = self.pick([1, x.shape[1]])
        filters = self.pick(SIZES) if groups == 1 else groups
        shape = [filters, x.shape[1] // groups, *window["kernel_shape"]]
        return self.integer_product("Conv", self.quantised(x), shape, filters, group=groups, **window)

    def dequantised_product(self, x):
        self.require(x.dtype == np.float32 and x.rank and 0 < x.shape[-1] <= 513)
        block, columns, dtype = self.pick([16, 32]), self.pick(SIZES), self.pick(BYTES)
        x = x if x.shape[-1] % block == 0 or self.chance(0.2) else self.project(x, block * self.integer(1, 5))
        terms = x.shape[-1]
        shape, options = self.pick(
            [
                ([], {}),
                ([columns], {"axis": 1}),
                ([-(-terms // block), columns], {"axis": 0, "block_size": block}),
            ]
        )
        operands = self.codes([terms, columns], dtype), self.scales(shape, -11), self.codes(shape, dtype)
        return self.epilogue(self("MatMul", x, self("DequantizeLinear", *operands, **options)), [columns])


def resized(x, axis, size):
    return [*x.shape[:axis], size, *x.shape[axis + 1 :]]


def is_small(x):
    """ONNX Runtime sums some integers as floats, so those sums must not overflow."""
    return np.abs(x.array.astype(np.float64)).max(initial=0) <= 1000


COMMON = words("unary binary binary transpose reshape reduce")
RARE = words("divide clip compare cast cast where where expand slice slice pad concat concat tile triangle")
RARE += words(
    "gather gather_elements look_up arg_extreme cumulative softmax norm matmul matmul pool conv conv"
)
RARE += words("scatter top_k")
RARE += words("fused_product fused_product fused_product attention attention attention stencils")
RARE += words("integer_matmul integer_matmul integer_conv integer_conv dequantised_product")
STEPS = [getattr(Step, name) for name in 3 * COMMON + RARE]
