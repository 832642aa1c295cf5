"""ONNX Runtime's execution providers, as names for our devices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._core import Error
from ._model import Model
from ._session import Session

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None

SESSION_KEYWORDS = {"precision", "tuning", "weights"}
# They tune ONNX Runtime's own allocators, layouts and choice of algorithms.
SPEED_OPTIONS = {
    CPU: {"arena_extend_strategy", "use_arena"},
    CUDA: {
        "arena_extend_strategy",
        "cudnn_conv1d_pad_to_nc1d",
        "cudnn_conv_algo_search",
        "cudnn_conv_use_max_workspace",
        "do_copy_in_default_stream",
        "enable_cuda_graph",
        "has_user_compute_stream",
        "prefer_nhwc",
        "tunable_op_enable",
        "tunable_op_tuning_enable",
        "use_ep_level_unified_stream",
    },
}
GPU_OPTIONS = {"device_id", "use_tf32", "user_compute_stream"}


class Provider(NamedTuple):
    name: str
    options: dict[str, str]

    def keywords(self) -> dict[str, Any]:
        """For `Session`."""
        known = SESSION_KEYWORDS | SPEED_OPTIONS[self.name] | (GPU_OPTIONS if self.name == CUDA else set())
        if unknown := sorted(self.options.keys() - known):
            raise Error(f"the option '{unknown[0]}' of {self.name} is not supported")
        keywords = {"device": "cpu" if self.name == CPU else f"cuda:{self.options.get('device_id', 0)}"}
        if "use_tf32" in self.options:
            keywords["precision"] = "tf32" if self._flag("use_tf32") else "fp32"
        return keywords | {key: self.options[key] for key in SESSION_KEYWORDS & self.options.keys()}

    def stream(self) -> int | None:
        text = self.options.get("user_compute_stream")
        if text is not None and not text.isdecimal():
            raise Error(f"user_compute_stream must be the address of a CUstream in decimal, not '{text}'")
        return None if text is None else int(text)

    def _flag(self, key: str) -> bool:
        text = self.options[key]
        if text.lower() not in ("0", "1", "false", "true"):
            raise Error(f"the option '{key}' must be 0 or 1, not '{text}'")
        return text.lower() in ("1", "true")


def listed(providers: Providers, provider_options: ProviderOptions) -> list[Provider]:
    """From either of ONNX Runtime's forms: pairs of a name and its options, or two lists."""
    if isinstance(providers, str):
        raise TypeError("providers must be a list of names, not one name")
    entries = list(providers or [])
    if provider_options:
        names = [entry for entry in entries if isinstance(entry, str)]
        if isinstance(provider_options, Mapping) or not len(names) == len(entries) == len(provider_options):
            raise ValueError("provider_options must be a list with a dict for each name in providers")
        entries = list(zip(names, provider_options, strict=True))
    pairs = [(entry, {}) if isinstance(entry, str) else entry for entry in entries]
    return [Provider(name, {key: str(value) for key, value in given.items()}) for name, given in pairs]


@cache
def has_usable_gpu() -> bool:
    try:
        Session(Model(_core.define("def copy(float(N) X) -> (Y) { Y(n) = X(n) }", None)), "cuda")
    except Error:
        return False
    return True


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """CUDA's is listed only if a GPU and NVIDIA's libraries work here."""
    return [CUDA, CPU] if has_usable_gpu() else [CPU]


def get_device() -> str:
    return "GPU" if has_usable_gpu() else "CPU"
