"""ONNX Runtime on the CPU, at its best."""

import os
from functools import partial

import numpy as np
import onnx
import onnxruntime
from cases import Case
from peer import Peer
from workloads import Array


def best_options(cores: list[int]) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = len(cores)
    options.log_severity_level = 3
    first, *others = cores
    if others:
        # The same cores as the OpenMP runtimes get. It counts them from 1, and leaves the caller to us.
        affinities = ";".join(str(core + 1) for core in others)
        options.add_session_config_entry("session.intra_op_thread_affinities", affinities)
        os.sched_setaffinity(0, {first})
    return options


class OnnxRuntime(Peer):
    def __init__(self, threads: int) -> None:
        self.version = f"ONNX Runtime {onnxruntime.__version__}"
        self.cores = sorted(os.sched_getaffinity(0))[:threads]

    def load(self, case: Case) -> list[Array]:
        self.run = tuple  # frees the last case's session first
        inputs = {name: np.load(file, mmap_mode="r") for name, file in case.inputs.items()}
        options = best_options(self.cores)
        if case.dtype == "int8":
            # Under AVX2 its sums of bytes would otherwise saturate, and a decoder's outputs would be wrong.
            options.add_session_config_entry("session.x64quantprecision", "1")
        if case.is_model:
            # With fixed sizes, shape arithmetic folds away.
            for port in onnx.load(case.model, load_external_data=False).graph.input:
                for dim, size in zip(port.type.tensor_type.shape.dim, inputs[port.name].shape, strict=True):
                    if dim.dim_param:
                        options.add_free_dimension_override_by_name(dim.dim_param, size)
        session = onnxruntime.InferenceSession(case.model, options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        for name, values in inputs.items():
            # Its own allocation is aligned for vectors, and NumPy's is not.
            value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(values.shape, values.dtype.type)
            value.update_inplace(np.asarray(values))
            binding.bind_ortvalue_input(name, value)
        names = [port.name for port in session.get_outputs()]
        for name in names:
            binding.bind_output(name)
        session.run_with_iobinding(binding)
        for name, value in zip(names, binding.get_outputs(), strict=True):
            binding.bind_ortvalue_output(name, value)
        self.run = partial(session.run_with_iobinding, binding)
        self.run()
        return list(binding.copy_outputs_to_cpu())
