"""ONNX Runtime's SessionOptions. Each is honoured, refused, or could change only its speed and logs."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from ._core import Error
from ._session import Options

NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
# They tune ONNX Runtime's own thread pools, allocators and loader.
SPEED_ENTRIES = {
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.allow_spinning",
    "session.intra_op.allow_spinning",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
}
# The one value of each that says what onnx-tc does anyway.
FIXED_ENTRIES = {
    "ep.context_enable": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.load_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)  # so that an option that it lacks cannot be set unnoticed
class SessionOptions:
    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    use_deterministic_compute: bool = False  # it always is
    # Refused unless they keep these values.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    # These have no effect.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    _sizes: dict[str, int] = field(default_factory=dict, init=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        if size < 0:
            raise Error(f"the dimension '{name}' cannot be fixed to {size}")
        self._sizes[name] = int(size)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key not in SPEED_ENTRIES and key != NO_CPU_FALLBACK and FIXED_ENTRIES.get(key) != value:
            raise Error(f"the session config entry '{key}' = '{value}' is not supported")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise Error(f"the options have no config entry '{key}'")
        return self._entries[key]

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        raise Error("denotations are not supported; use add_free_dimension_override_by_name")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        raise Error("add_initializer is not supported; store the tensor in the model, or feed it as an input")

    def add_external_initializers(self, names: object, values: object) -> NoReturn:
        raise Error("add_external_initializers is not supported; open the model by its path")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise Error("custom operators need ONNX Runtime itself; use onnx-tc as its plugin")


def session_keywords(options: SessionOptions) -> Options:
    if options.enable_profiling:
        raise Error("enable_profiling is not supported; Session.bench and `onnx-tc bench` time each step")
    if options.optimized_model_filepath:
        raise Error("optimized_model_filepath is not supported; Session.export saves a compiled model")
    return {
        "threads": max(options.intra_op_num_threads, 0),
        "no_fuse": int(options.graph_optimization_level) == GraphOptimizationLevel.ORT_DISABLE_ALL,
    }
