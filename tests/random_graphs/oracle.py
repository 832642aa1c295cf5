"""One node's result, from ONNX Runtime. It runs in the widest type that it has, and is then rounded."""

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as errors

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [np.dtype(np.float16), BFLOAT16]
FLOATS = [*HALVES, np.dtype(np.float32), np.dtype(np.float64)]

# In these ONNX Runtime 1.32 drops a NaN or the sign of a zero. Where an operand is not plain, ONNX's
# reference evaluator stands in.
PLAIN_ONLY = {"ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "Relu", "Where"}
# Their scales cannot be float64.
QUANTISED = {
    "QuantizeLinear",
    "DequantizeLinear",
    "MatMulInteger",
    "ConvInteger",
    "QLinearMatMul",
    "QLinearConv",
}


class NoOracle(Exception):
    """ONNX does not allow the node, or ONNX Runtime has no kernel for it."""


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def model_of(nodes, feeds, outputs, stored=(), opset=23):
    inputs = [helper.make_tensor_value_info(name, onnx_type(x.dtype), x.shape) for name, x in feeds.items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "graph", inputs, results, stored)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def is_finite(array):
    return array.dtype not in FLOATS or bool(np.isfinite(array.astype(np.float64)).all())


def is_plain(array):
    if array.dtype in FLOATS and np.signbit(array[array == 0]).any():
        return False
    return array.size and is_finite(array) and np.abs(array.astype(np.float64)).max() < 2**31


def evaluator(node, feeds):
    model = model_of([node], feeds, node.output)
    if node.op_type in PLAIN_ONLY and not all(map(is_plain, feeds.values())):
        return ReferenceEvaluator(model)
    if node.op_type == "MatMul" and not all(x.size for x in feeds.values()):
        return ReferenceEvaluator(model)  # ONNX Runtime leaves a product with an empty vector unwritten
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def widened(feeds, real, integer):
    def widen(array):
        return array.astype(real if array.dtype in FLOATS else integer or array.dtype)

    return {name: widen(array) for name, array in feeds.items()}


def results(node, *feeds, wrapping=False):
    """The node's output for each of the feeds. With `wrapping`, integers may be widened too."""
    for real, integer in [(np.float64, None), (np.float32, None), *[(np.float64, np.int64)] * wrapping]:
        real = np.float32 if node.op_type in QUANTISED else real
        wide = [widened(each, real, integer) for each in feeds]
        try:
            session = evaluator(node, wide[0])
            return [np.asarray(session.run(None, each)[0]) for each in wide]
        except (ValueError, TypeError) as error:  # the reference evaluator's, for shapes that do not fit
            raise NoOracle from error
        except errors.NotImplemented:
            continue
        except (errors.InvalidGraph, errors.Fail, errors.InvalidArgument, errors.RuntimeException) as error:
            raise NoOracle from error
    raise NoOracle
