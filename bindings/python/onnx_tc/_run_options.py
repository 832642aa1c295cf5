"""RunOptions: how another thread stops a run."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from . import _core

POLL_SECONDS = 0.02
# Entries that change only when ONNX Runtime frees memory, waits or captures a CUDA graph.
TIMING_ENTRIES = {
    "disable_synchronize_execution_providers",
    "gpu_graph_id",
    "memory.enable_memory_arena_shrinkage",
}


@dataclass(slots=True, eq=False)
class RunOptions:
    """As in ONNX Runtime. While `terminate` is true, each run that has these options fails with `Error`."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _flag: bytearray = field(default_factory=lambda: bytearray(1), init=False)  # read without the GIL

    @property
    def terminate(self) -> bool:
        return bool(self._flag[0])

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._flag[0] = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        if key not in TIMING_ENTRIES:
            raise _core.Error(f"the run config entry '{key}' is not supported")
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise _core.Error(f"the options have no config entry '{key}'")
        return self._entries[key]


@contextmanager
def turn_unless_terminated(lock: threading.Lock, options: RunOptions) -> Iterator[None]:
    """Holds a session's lock. Waiting for it can be stopped as a run can."""
    if not isinstance(options, RunOptions):
        raise TypeError(f"run_options must be onnx_tc.RunOptions, not {type(options)}")
    while not lock.acquire(timeout=POLL_SECONDS):
        if options.terminate:
            raise _core.Error("cancelled")
    try:
        yield
    finally:
        lock.release()
