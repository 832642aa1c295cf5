"""Session: a model on a device."""

from __future__ import annotations

import json
import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Protocol, TypedDict

from numpy import ndarray

from . import _bench, _core, _model, _tensors
from ._model import Model, NodeArg, Path
from ._run_options import RunOptions, turn_unless_terminated
from ._tensors import VERSION

Dims = Mapping[str, int | tuple[int, int]]


class Notice(UserWarning):
    """What the library wants its user to know, such as that a bundle lacks a plan."""


class Options(TypedDict, total=False):
    precision: str | None
    threads: int
    no_fuse: bool
    strict_nan: bool
    finite_math: bool
    fixed_sizes: bool
    seed: int
    no_cuda_graphs: bool
    mapping: Path | dict[str, Any] | None
    tuning: Path | None


class OutputMemory(Protocol):
    """Makes a run's outputs in place of NumPy, on a GPU or for None on the host."""

    gpu: int | None

    def __call__(self, described: _core.Described) -> tuple[object, object]: ...
    def adopt(self, result: Any) -> Any: ...


class Session:
    """An ONNX model, a bundle or a .tc file, from a path or from bytes. The options are the commands'."""

    def __init__(
        self,
        model: Path | bytes | Model,
        device: str = "auto",
        *,
        definition: str | None = None,
        precision: str | None = None,
        weights: str | None = None,
        threads: int = 0,
        no_fuse: bool = False,
        strict_nan: bool = False,
        finite_math: bool = False,
        fixed_sizes: bool = False,
        seed: int = 0,
        no_cuda_graphs: bool = False,
        mapping: Path | dict[str, Any] | None = None,
        tuning: Path | None = None,
    ) -> None:
        if not isinstance(device, str):
            raise TypeError(f"device must be a str such as 'cpu' or 'cuda:0', not {type(device).__name__}")
        self._model = model if isinstance(model, Model) else _model.load(model, definition)
        self._options = (
            precision,
            threads,
            no_fuse,
            strict_nan,
            finite_math,
            fixed_sizes,
            seed,
            no_cuda_graphs,
        )
        self._mapping = _encoded(json.dumps(mapping) if isinstance(mapping, dict) else mapping)
        self._tuning = _encoded(tuning)
        self._carried: dict[str, str | None] = {}
        source = None if isinstance(model, Model) else _model.absolute(model)
        self._source = (source, device, definition, weights)
        self._lock = threading.Lock()
        self._notices: list[str] = []
        if weights is not None:
            quantised, matrices = _core.quantise(self._model.handle, weights)
            self._model = Model(quantised, self._model.file)
            if not matrices:
                self._notices.append("`weights` changes nothing: the model has no matrix to quantise")
        self._handle = self._open(device, None)
        self._warn()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle says how to open the session again. It has no carried values."""
        source, device, definition, weights = self._source
        if source is None:
            raise TypeError("only a session that was opened from a path or from bytes can be pickled")
        values = (*self._options, self._mapping, self._tuning)
        options: dict[str, Any] = dict(zip(Options.__annotations__, values, strict=True))
        reopen = partial(type(self), definition=definition, weights=weights, **options)
        return reopen, (source, device), self._carried

    def __setstate__(self, carried: Mapping[str, str | None]) -> None:
        self.carry(carried)

    @property
    def device(self) -> str:
        """`cpu`, `cuda:0` or `ref`."""
        return _core.describe(self._handle)[0]

    @property
    def device_detail(self) -> str:
        """What the device is and, under `auto`, why it was chosen."""
        return _core.describe(self._handle)[1]

    @property
    def kernels_compiled(self) -> int:
        """How many kernels its runs compiled rather than found in the cache."""
        return _core.describe(self._handle)[3]

    def get_inputs(self) -> list[NodeArg]:
        return [port.node_arg() for port in self._model.inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [port.node_arg() for port in self._model.inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [port.node_arg() for port in self._model.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        out: Mapping[str, Any] | None = None,
        stream: int | None = None,
    ) -> list[Any]:
        """The named outputs, or all: PyTorch tensors if an input is one, else NumPy arrays.

        `out` gives tensors to write outputs into. `stream` is a CUstream for tensors on a GPU that
        are not PyTorch's, and with it the call need not wait.
        """
        if isinstance(output_names, str):
            raise TypeError("output_names must be a list of names, or None")
        positions = list(map(self._model.output_position, output_names)) if output_names else None
        feeds = _plain_arrays(input_feed) if out is None and stream is None and run_options is None else None
        if feeds is None:
            results = self._run_any(input_feed, out or {}, stream, positions, run_options)
        else:
            with self._lock:
                results = _core.run(self._handle, feeds, None, None, None, positions)
        if self._notices:
            self._warn()
        return [results[position] for position in positions] if positions else results

    def _run_capsules(self, feeds: dict[str, object], memory: OutputMemory) -> list[Any]:
        with self._lock:
            results = _core.run(self._handle, feeds, None, memory, None)
        if self._notices:
            self._warn()
        return list(map(memory.adopt, results))

    def _run_any(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any],
        stream: int | None,
        wanted: list[int] | None,
        run_options: RunOptions | None,
        memory: OutputMemory | None = None,
    ) -> list[Any]:
        tensors = [*inputs.values(), *out.values()]
        gpu = memory.gpu if memory else _tensors.gpu_of(tensors)
        if any(map(_tensors.is_torch, tensors)):
            from . import _torch_memory

            memory = _torch_memory.Memory(gpu)
            if gpu is not None and stream is not None:
                raise _core.Error(
                    "PyTorch's tensors run on its current stream; choose it with torch.cuda.stream"
                )
            if gpu is not None:
                stream = _torch_memory.current_stream(gpu)
        must_wait = gpu is not None and stream is None
        if must_wait:
            stream = _tensors.DEFAULT_STREAM
        types = self._model.input_types
        feeds = {
            name: _tensors.capsule(name, value, types.get(name), stream) for name, value in inputs.items()
        }
        given = {name: _tensors.capsule(name, value, None, stream, True) for name, value in out.items()}
        positions = list(map(self._model.output_position, out))
        with self._lock if run_options is None else turn_unless_terminated(self._lock, run_options):
            terminate = None if run_options is None else run_options._flag
            results = _core.run(self._handle, feeds, given, memory, stream, wanted, tensors, terminate)
            if must_wait:
                _core.wait(self._handle)
        if memory:
            results = list(map(memory.adopt, results))
        for position, tensor in zip(positions, out.values(), strict=True):
            results[position] = tensor
        return results

    def carry(self, output: str | Mapping[str, str | None] | None = None, input: str | None = None) -> None:  # noqa: A002
        """Feeds outputs to inputs of the next run, in place where they only grow, as a decoder's cache does.

        It takes an output and its input, a mapping of those, or nothing to pair presents with pasts by
        name. An input of None ends that. A run that is given a carried input starts from that value.
        A run returns None for a carried output unless it is asked for by name.
        """
        if output is None:
            names = [port.name for port in self._model.outputs]
            output = {
                name: past for name, past in zip(names, _core.pasts(self._model.handle), strict=True) if past
            }
            if not output:
                raise _core.Error("no output is named after an input, so carry needs their names")
        with self._lock:
            for name, past in ({output: input} if isinstance(output, str) else output).items():
                _core.carry(self._handle, name, past)
                self._carried[name] = past

    def wait(self) -> None:
        """Waits for the runs on a stream, and raises their failure, such as an index out of range."""
        with self._lock:
            _core.wait(self._handle)

    def bench(
        self, inputs: Mapping[str, Any] | None = None, *, warmup: int = 5, iterations: int = 50
    ) -> _bench.Bench:
        """Times the model and each step. An input is a tensor, or a tuple: the shape of a random one."""
        # Not the session that runs, whose outputs must always be the caller's memory.
        session = self._open(self.device, None)
        with self._bound(session, inputs or {}):
            return _bench.measure(session, warmup, iterations)

    def tune(
        self, path: Path, inputs: Mapping[str, Any] | None = None, *, budget: float = 60
    ) -> list[_bench.Tuned]:
        """Tunes for `budget` seconds on inputs as for `bench`, and merges that into a file that it uses."""
        with self._bound(self._handle, inputs or {}):
            results = _core.tune(self._handle, os.fsencode(path), budget)
        self._tuning = _encoded(os.path.abspath(path))
        return results

    def compile(self, inputs: Mapping[str, Any] | None = None, *, dims: Dims | None = None) -> None:
        """Compiles now what later runs will need. `dims` gives each named size, or its (lowest, highest)."""
        with self._bound(self._handle, inputs or {}, dims):
            _core.compile(self._handle, _ranges(dims))

    def export(
        self, path: Path, *inputs: Mapping[str, Any], targets: Sequence[str] = (), dims: Dims | None = None
    ) -> None:
        """Writes a bundle for each target or else this device, and each set of inputs as for `compile`."""
        if self._model.would_be_lost_at(path):
            raise _core.Error(f"{os.fspath(path)} is the model itself; name another file")
        bundle = _core.export_begin(self._model.handle, os.fsencode(path))
        named: list[str | None] = [targets] if isinstance(targets, str) else list(targets)
        for target in named or [None]:
            session = self._open(None if target else self.device, target)
            for name, past in self._carried.items():
                _core.carry(session, name, past)
            for one_set in inputs or [{}]:
                with self._bound(session, one_set, dims):
                    _core.export_add(bundle, session, _ranges(dims))
        _core.export_finish(bundle)

    def _open(self, device: str | None, target: str | None) -> _core.Handle:
        return _core.open(
            self._model.handle, self._notices, device, target, *self._options, self._mapping, self._tuning
        )

    @contextmanager
    def _bound(
        self, session: _core.Handle, inputs: Mapping[str, Any], dims: Dims | None = None
    ) -> Iterator[None]:
        """Inputs that are left out are random, in their declared shape."""
        feeds: dict[str, Any] = {}
        for name, value in inputs.items():
            if _tensors.is_torch(value) and value.is_cuda:
                value = value.cpu()  # which also waits for its stream
            is_shape = isinstance(value, tuple)
            feeds[name] = (
                value if is_shape else _tensors.capsule(name, value, self._model.input_types.get(name), None)
            )
        for port in self._model.inputs:
            if port.name not in feeds and not port.has_default:
                feeds[port.name] = self._declared_shape(port, _lowest_sizes(self._model, dims or {}))
        with self._lock if session is self._handle else nullcontext():
            _core.bind(session, feeds)
            yield
        self._warn(stacklevel=5)

    def _declared_shape(self, port: _model.Port, sizes: Mapping[str, int]) -> tuple[int, ...]:
        if port.shape is None:
            raise _core.Error(f"input '{port.name}' declares no shape, so it must be given")
        named = [
            sizes.get(size or f"{port.name}[{axis}]") if not isinstance(size, int) else size
            for axis, size in enumerate(port.shape)
        ]
        shape = tuple(1 if size is None else size for size in named)
        if None in named:
            self._notices.append(f"input '{port.name}' is not given, so its shape is {shape}")
        return shape

    def _warn(self, stacklevel: int = 3) -> None:
        with self._lock:
            texts = [self._notices.pop(0) for _ in range(len(self._notices))]
        for text in texts:
            warnings.warn(text, Notice, stacklevel)


def _ranges(dims: Dims | None) -> list[tuple[str, int, int]]:
    return [(name, *size) for name, size in (dims or {}).items() if isinstance(size, tuple)]


def _lowest_sizes(model: Model, dims: Dims) -> dict[str, int]:
    known = {
        size or f"{port.name}[{axis}]"
        for port in model.inputs
        for axis, size in enumerate(port.shape or [])
        if not isinstance(size, int)
    }
    for name, size in dims.items():
        if not isinstance(size, int) and not (isinstance(size, tuple) and len(size) == 2):
            raise TypeError(f"dims['{name}'] must be a size or a tuple (lowest, highest), not {size!r}")
        if name not in known and isinstance(size, int):
            raise _core.Error(
                f"no input has a size named '{name}'; the sizes are: {', '.join(sorted(known))}"
            )
    return {name: size if isinstance(size, int) else size[0] for name, size in dims.items()}


def _encoded(text: Path | None) -> bytes | None:
    return None if text is None else os.fsencode(text)


def _plain_arrays(inputs: Mapping[str, Any]) -> dict[str, object] | None:
    """The common case, kept short because it is most of a small model's time."""
    feeds: dict[str, object] = {}
    try:
        for name, value in inputs.items():
            if type(value) is not ndarray:
                return None
            feeds[name] = value.__dlpack__(max_version=VERSION)
    except BufferError:
        return None
    return feeds
