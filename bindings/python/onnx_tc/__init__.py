"""Compile and run ONNX models and Tensor Comprehensions."""

from . import _core, layers
from ._bench import Bench, Tuned
from ._comprehension import Comprehension, define
from ._core import Error
from ._files import onnxruntime_plugin_path
from ._model import NodeArg
from ._ort_binding import IOBinding
from ._ort_module import (
    disable_telemetry_events,
    replace_onnxruntime,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._ort_options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, SessionOptions
from ._ort_providers import get_all_providers, get_available_providers, get_device
from ._ort_session import InferenceSession, ModelMetadata, set_seed
from ._ort_value import OrtValue
from ._run_options import RunOptions
from ._session import Notice, Session

__all__ = [
    "Bench",
    "Comprehension",
    "Error",
    "NodeArg",
    "Notice",
    "Session",
    "Tuned",
    "define",
    "layers",
    "onnxruntime_plugin_path",
]
# ONNX Runtime's names.
__all__ += [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
__version__ = _core.version()
