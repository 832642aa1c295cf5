"""Sweep cases for elementwise operators, reductions and normalisations."""

import numpy as np
from onnx import TensorProto
from sweep_case import between, case, f32, ids, mask, nodes, op, u8, w, x

# A transformer's hidden states, and a feature map.
HIDDEN, MAP = (128, 768), (64, 56, 56)
SHAPES = HIDDEN, MAP
ROWS_OF = HIDDEN, (4, 32000)
IMAGES = (1, 64, 56), (1, 512, 14)
REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum"
COMMON_REDUCTIONS = "ReduceMax ReduceMean ReduceSum"
PERIODIC_AND_SIGMOID = "Atan Asinh Cos Cosh Erf Exp Sigmoid Sin Sinh Tanh"

# fmt: off
ROWS = [
    case(f"{PERIODIC_AND_SIGMOID} Abs Ceil Celu Elu Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu "
         "Mish Neg Relu Round Selu Shrink Sign Softplus Softsign Swish ThresholdedRelu ms.Gelu ms.QuickGelu",
         lambda *s: op(x(*s)), *SHAPES),
    case("Acos Asin Atanh Tan", lambda *s: op(between(-0.99, 0.99, *s)), *SHAPES),
    case("Acosh Log Reciprocal Sqrt", lambda *s: op(between(1, 50, *s)), *SHAPES),
    case("Cos Exp Sigmoid Sin Tanh/float64", lambda *s: op(x(*s, dtype="float64")), HIDDEN),
    case("Log Sqrt/float64", lambda *s: op(between(1, 50, *s, dtype="float64")), HIDDEN),
    case("Cos Sin/large-angles", lambda *s: op(between(0, 30000, *s)), HIDDEN),
    case("Gelu/tanh", lambda *s: op(x(*s), approximate="tanh"), HIDDEN),
    case("Affine ParametricSoftplus ScaledTanh", lambda *s: op(x(*s), alpha=0.5, beta=1.5), *SHAPES),
    case("Scale", lambda *s: op(x(*s), scale=0.5), *SHAPES),
    case("ImageScaler", lambda h, v: op(x(1, 3, h, v), scale=0.5, bias=[1.0] * 3), (224, 224), (416, 416)),
    case("Clip", lambda *s: op(x(*s), 0.0, 6.0), *SHAPES),
    case("Add Div Greater GreaterOrEqual Less LessOrEqual Max Min Mul Sub",
         lambda *s: op(x(*s), x(*s)), *SHAPES),
    case("Add Mul PRelu/channels", lambda n, c, v: op(x(n, c, v, v), w(c, 1, 1)), *IMAGES),
    case("Add/bias", lambda n, c: op(x(n, c), w(c)), HIDDEN, (50176, 3)),
    case("Sub/pairs", lambda n, c: op(x(n, 1, c), x(200, c)), (200, 2), (30, 64)),
    case("Add/float16", lambda *s: op(x(*s, dtype="float16"), x(*s, dtype="float16")),
         HIDDEN, tolerance=1e-3),
    case("Div Mod/int64", lambda *s: op(ids(50000, *s), 91), *SHAPES),
    case("Mod/float", lambda *s: op(between(0, 100, *s), 6.28, fmod=1), HIDDEN),
    case("Pow", lambda *s: op(between(0, 9, *s), x(*s)), HIDDEN),
    case("Pow/square", lambda *s: op(x(*s), 2.0), HIDDEN),
    case("Pow/cube", lambda *s: op(x(*s), 3.0), HIDDEN),
    case("Pow/fraction", lambda *s: op(between(0, 9, *s), 0.3), HIDDEN),
    case("Pow/float64", lambda *s: op(between(0, 9, *s, dtype="float64"), x(*s, dtype="float64")), HIDDEN),
    case("Mean Sum", lambda *s: op(x(*s), x(*s), x(*s)), *SHAPES),
    case("Equal BitwiseAnd BitwiseOr BitwiseXor", lambda *s: op(ids(9, *s), ids(9, *s)), *SHAPES),
    case("BitwiseNot", lambda *s: op(ids(9, *s, dtype="int32")), *SHAPES),
    case("BitShift", lambda *s: op(u8(*s), np.uint8(4), direction="RIGHT"), *SHAPES),
    case("And Or Xor", lambda *s: op(mask(*s), mask(*s)), *SHAPES),
    case("Not", lambda *s: op(mask(*s)), *SHAPES),
    case("Where", lambda *s: op(mask(*s), x(*s), x(*s)), *SHAPES),
    case("Where/attention-mask", lambda n: op(mask(128, 128), x(n, 128, 128), -1e9), 12),
    case("Cast/to-float16", lambda *s: op(x(*s), to=TensorProto.FLOAT16), *SHAPES),
    case("Cast/from-float16", lambda *s: op(x(*s, dtype="float16"), to=TensorProto.FLOAT), HIDDEN),
    case("Cast/from-uint8", lambda *s: op(u8(*s), to=TensorProto.FLOAT), (224, 224, 3)),
    case("Cast/to-int64", lambda *s: op(between(0, 99, *s), to=TensorProto.INT64), HIDDEN),
    case("Cast/to-uint8", lambda *s: op(between(0, 255, *s), to=TensorProto.UINT8), (224, 224, 3)),
    case("CastLike", lambda *s: op(ids(99, *s), 0.0), *SHAPES),
    case("BitCast", lambda *s: op(x(*s), to=TensorProto.INT32), *SHAPES),
    case("Dropout", lambda *s: op(x(*s), 0.1, True), *SHAPES, tolerance=None),
    case("Bernoulli RandomNormalLike RandomUniformLike", lambda *s: op(between(0, 1, *s)), *SHAPES,
         tolerance=None),
    case("RandomNormal RandomUniform", lambda *s: op(shape=s), *SHAPES, tolerance=None),
    case("Multinomial", lambda n, c, k: op(x(n, c), sample_size=k), (1, 32000, 1), (64, 1000, 16),
         tolerance=None),
    case("ms.BiasGelu ms.FastGelu", lambda n, c: op(x(n, c), w(c)), (128, 3072), (197, 1536)),
    case(f"{REDUCTIONS} ReduceSumSquare", lambda n, c: op(between(0, 2, n, c), [1]), *ROWS_OF),
    case("ReduceProd", lambda n, c: op(between(0.9, 1.1, n, c), [1]), HIDDEN, (8400, 2)),
    case(f"{COMMON_REDUCTIONS}/columns", lambda n, c: op(x(n, c), [0]), (512, 768), (50176, 3)),
    case(f"{COMMON_REDUCTIONS}/short-rows", lambda n, c: op(x(n, c), [1]), (8400, 80), (25200, 4)),
    case(f"{COMMON_REDUCTIONS}/channels", lambda n, c, v: op(x(n, c, v, v), [1]), *IMAGES),
    case(f"{COMMON_REDUCTIONS}/all", lambda *s: op(between(0, 1, *s)), (512, 768), tolerance=1e-3),
    case("ReduceMean/spatial", lambda n, c, v: op(x(n, c, v, v), [2, 3]), (1, 96, 56), (1, 1280, 7)),
    case("ReduceMean/batch-and-spatial", lambda n: op(x(n, 64, 28, 28), [0, 2, 3]), 8),
    case("ReduceMax ReduceSum/int64", lambda n, c: op(ids(99, n, c), [1]), HIDDEN),
    case("ArgMax ArgMin", lambda n, c: op(x(n, c), axis=1), (1, 128256), (8400, 80)),
    case("ArgMax/channels", lambda h: op(x(1, 21, h, 256), axis=1), 64),
    case("Hardmax LogSoftmax LpNormalization Softmax", lambda n, c: op(x(n, c)), (1536, 128), (4, 32000)),
    case("Softmax/short-rows", lambda n, c: op(x(n, c)), (8732, 2), (3234, 91)),
    case("Softmax LogSoftmax/channels", lambda n, c: op(x(1, c, n), axis=1), (33600, 16)),
    case("CumSum", lambda n, c: op(between(0, 1, c, n), 1), (32000, 1), (512, 64)),
    case("CumSum/int64", lambda n, c: op(ids(2, c, n), 1), (512, 8)),
    case("CumSum/columns", lambda n, c: op(x(1, n, c), 1), (6000, 9), (64, 1024)),
    case("CumProd", lambda n, c: op(between(0.99, 1.01, c, n), 1), (1000, 1), (192, 1024)),
    case("LayerNormalization", lambda n, c: op(x(n, c), w(c), w(c)), HIDDEN, (3136, 96)),
    case("RMSNormalization SimplifiedLayerNormalization", lambda n, c: op(x(n, c), w(c)), (128, 2048),
         (2048, 128)),
    case("ms.SkipLayerNormalization", lambda n, c: op(x(1, n, c), x(1, n, c), w(c), w(c)),
         HIDDEN, (1500, 384)),
    case("ms.SkipSimplifiedLayerNormalization", lambda n, c: op(x(1, n, c), x(1, n, c), w(c)), (128, 2048),
         (1, 4096)),
    case("BatchNormalization", lambda n, c, v: op(x(n, c, v, v), w(c), w(c), w(c), w(c) + 1), *IMAGES),
    case("InstanceNormalization", lambda n, c, v: op(x(n, c, v, v), w(c), w(c)), *IMAGES),
    case("GroupNormalization", lambda n, c, v: op(x(n, c, v, v), w(c), w(c), num_groups=32), *IMAGES),
    case("MeanVarianceNormalization", lambda n, c, v: op(x(n, c, v, v)), *IMAGES),
    case("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", lambda n, c: op(x(n, c), ids(c, n)),
         (256, 1000),
         (16, 32000)),
    case("Range", lambda n: nodes("y0 = Range(x0, x1, x2)", ids(1), n, 1), 4096, 100000),
    case("OneHot", lambda n, c: op(ids(c, n), c, f32(0, 1)), (2048, 257), (64, 1000)),
]
# fmt: on
