"""Builds graphs of several nodes, and writes them as test directories with ONNX Runtime's results."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Graph:
    def __init__(self, seed=0, dtype=np.float32, opset=23):
        self.rng = np.random.default_rng(seed)
        self.dtype, self.opset = np.dtype(dtype), opset
        self.nodes, self.feeds, self.stored, self.outputs = [], {}, {}, []

    def random(self, shape, scale=1.0):
        return np.asarray(self.rng.uniform(-scale, scale, shape)).astype(self.dtype)

    def feed(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(array)
        return name

    def store(self, array):
        name = f"w{len(self.stored)}"
        self.stored[name] = np.asarray(array)
        return name

    def input(self, *shape):
        return self.feed(self.random(shape))

    def weight(self, *shape, scale=1.0):
        return self.store(self.random(shape, scale))

    def name_of(self, operand):
        """A list stands for stored integers, and a float for a stored scalar."""
        if isinstance(operand, str):
            return operand
        return self.store(np.array(operand, self.dtype if isinstance(operand, float) else np.int64))

    def __call__(self, op, *operands, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [self.name_of(x) for x in operands], [name], **attributes))
        return name

    def both(self, op, *operands, **attributes):
        """For a node with two outputs."""
        first = self(op, *operands, **attributes)
        self.nodes[-1].output.append(f"{first}_second")
        return tuple(self.nodes[-1].output)

    def model(self, float_type=None):
        def typed(array):
            return array.astype(float_type) if float_type and array.dtype == self.dtype else array

        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(typed(x).dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        stored = [numpy_helper.from_array(typed(array), name) for name, array in self.stored.items()]
        graph = helper.make_graph(self.nodes, "graph", inputs, outputs, stored)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])
        return model, {name: typed(x) for name, x in self.feeds.items()}

    def expected(self):
        """From float32 arithmetic, also for a float16 graph."""
        model, feeds = self.model(np.float32)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
        return [y.astype(self.dtype) if y.dtype == np.float32 else y for y in results]

    def write(self, folder, symbolic=False):
        """With `symbolic`, the model leaves the batch and the spatial sizes of its first input open."""
        data = folder / "test_data_set_0"
        data.mkdir(parents=True)
        model = self.model()[0]
        for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim if symbolic else ()):
            if axis != 1:
                dim.dim_param = f"size{axis}"
        onnx.save(model, folder / "model.onnx")
        for kind, tensors in (("input", self.feeds.values()), ("output", self.expected())):
            for i, array in enumerate(tensors):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{i}.pb")
        tolerance = 4e-3 if self.dtype == np.float16 else 1e-4
        (folder / "data.json").write_text(json.dumps({"rtol": tolerance, "atol": tolerance}))
        return folder
