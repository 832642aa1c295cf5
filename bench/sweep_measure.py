"""Measures one model beside ONNX Runtime, both through their Python modules in this process."""

import ctypes
import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_tc
import onnxruntime
from sweep_case import Array

Call = Callable[[], Any]
TURN_SECONDS, LEAST_TURNS, MOST_SECONDS = 0.005, 3, 1.0


@dataclass(frozen=True)
class Usage:
    seconds: float  # the least of the warm runs
    first_seconds: float  # opening and the first run
    megabytes: float  # the peak that those add to the process


@dataclass(frozen=True)
class Measurement:
    ours: Usage
    theirs: Usage
    difference: float

    @property
    def ratio(self) -> float:
        return self.ours.seconds / self.theirs.seconds


def open_ours(model: bytes) -> Any:
    return onnx_tc.Session(model, "cpu", threads=1)


def open_theirs(model: bytes) -> Any:
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def status_megabytes(key: str) -> float:
    (kibibytes,) = re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def first_run(
    open_session: Callable[[bytes], Any], model: bytes, feeds: dict[str, Array]
) -> tuple[Call, list[Array], tuple[float, float]]:
    """Gives the call, its outputs, and its seconds and megabytes."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = status_megabytes("VmRSS"), time.perf_counter()
    call = partial(open_session(model).run, None, feeds)
    return call, call(), (time.perf_counter() - start, status_megabytes("VmHWM") - before)


def difference(ours: Array, theirs: Array) -> float:
    """The largest one over ONNX Runtime's largest finite magnitude; for integers, not divided."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return math.inf
    unequal = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    if not unequal.any():
        return 0
    wide = np.float32 if ours.dtype.kind == "f" and ours.itemsize <= 4 else np.float64
    largest = float(np.abs(np.subtract(ours, theirs, dtype=wide)).max(initial=0, where=unequal))
    if ours.dtype.kind == "f":
        largest /= float(np.abs(theirs).max(initial=0, where=np.isfinite(theirs))) or 1
    # An infinite difference stands for another shape or type.
    return largest if math.isfinite(largest) else float(np.finfo(np.float32).max)


def least_seconds(calls: Sequence[Call], seconds: float) -> list[float]:
    """The calls take turns, each long enough for a short call to find its data in the cache."""
    least, start, turns = [math.inf] * len(calls), time.perf_counter(), 0
    while time.perf_counter() - start < (seconds if turns >= LEAST_TURNS else max(seconds, MOST_SECONDS)):
        for index, call in enumerate(calls):
            end = time.perf_counter() + TURN_SECONDS
            while (before := time.perf_counter()) < end:
                call()
                least[index] = min(least[index], time.perf_counter() - before)
        turns += 1
    return least


def measure(model: bytes, feeds: dict[str, Array], seconds: float) -> Measurement:
    our_call, our_outputs, our_start = first_run(open_ours, model, feeds)
    their_call, their_outputs, their_start = first_run(open_theirs, model, feeds)
    with np.errstate(invalid="ignore"):
        worst = max(difference(*pair) for pair in zip(our_outputs, their_outputs, strict=True))
    del our_outputs, their_outputs
    calls = our_call, their_call
    ours, theirs = least_seconds(calls, seconds)
    if theirs < ours < seconds:  # a loss may be a burst of other work on the machine, so look for longer
        ours, theirs = map(min, (ours, theirs), least_seconds(calls, 3 * seconds))
    return Measurement(Usage(ours, *our_start), Usage(theirs, *their_start), worst)
