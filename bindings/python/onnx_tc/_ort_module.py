"""Makes `import onnxruntime` give onnx-tc, for packages that cannot be edited."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec

from ._core import Error

NAME = "onnxruntime"
API_VERSION = "1.24.0"  # clients compare it with the releases that brought a feature


def replace_onnxruntime() -> None:
    """Call it before importing those packages.

    If ONNX Runtime is installed, its subpackages stay importable, since clients take helpers from them.
    """
    package = importlib.import_module("onnx_tc")
    if NAME in sys.modules:
        if getattr(sys.modules[NAME], "InferenceSession", None) is package.InferenceSession:
            return
        raise Error("onnxruntime is already imported; call replace_onnxruntime before anything imports it")
    installed, spec = find_spec(NAME), ModuleSpec(NAME, None, is_package=True)
    if installed:
        spec.submodule_search_locations = installed.submodule_search_locations or []
    module = module_from_spec(spec)
    vars(module).update({name: getattr(package, name) for name in package.__all__}, __version__=API_VERSION)
    sys.modules[NAME] = module


def disable_telemetry_events() -> None:
    """onnx-tc has no telemetry."""


def set_default_logger_severity(severity: int) -> None:
    """onnx-tc has no log. Its notices are warnings, which Python's filters control."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """onnx-tc has no log."""
