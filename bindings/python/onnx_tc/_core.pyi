from collections.abc import Callable
from typing import Any, NewType, TypeAlias

Model = NewType("Model", object)
Handle = NewType("Handle", object)
Export = NewType("Export", object)
# A DLPack capsule, or for an input the shape of random values.
Feeds: TypeAlias = dict[str, Any]
# The name of a type, and a shape.
Described: TypeAlias = tuple[str, tuple[int, ...]]
# Name, type, shape, and whether it has a default.
Port: TypeAlias = tuple[str, str | None, list[int | str | None] | None, bool]
# The name of a size, and its lowest and highest values.
Range: TypeAlias = tuple[str, int, int]
# Kind, detail, nodes, bytes, FLOPs and times.
Step: TypeAlias = tuple[str, str, list[str], int, int, list[float]]

class Error(RuntimeError): ...

def version() -> str: ...
def load(path: bytes, definition: str | None, /) -> Model: ...
def load_bytes(data: bytes, /) -> Model: ...
def define(source: str, name: str | None, /) -> Model: ...
def quantise(model: Model, weights: str, /) -> tuple[Model, int]: ...
def ports(model: Model, /) -> tuple[list[Port], list[Port]]: ...
def metadata(model: Model, /) -> tuple[tuple[str, str, str, str, str, int], list[tuple[str, str]]]: ...
def is_bundle(model: Model, /) -> bool: ...
def retype(capsule: object, code: int, bits: int, /) -> object: ...
def mark_on_gpu(capsule: object, ordinal: int, /) -> object: ...
def locate(capsule: object, /) -> tuple[Described, int, int | None]:
    """Of a contiguous tensor: what it is, its address, and its GPU."""

def open(
    model: Model,
    notices: list[str],
    device: str | None,
    target: str | None,
    precision: str | None,
    threads: int,
    no_fuse: bool,
    strict_nan: bool,
    finite_math: bool,
    fixed_sizes: bool,
    seed: int,
    no_cuda_graphs: bool,
    mapping: bytes | None,
    tuning: bytes | None,
    /,
) -> Handle: ...
def describe(session: Handle, /) -> tuple[str, str, str, int]:
    """The device, its detail, the precision, and how many kernels were compiled."""

def bind(session: Handle, feeds: Feeds, /) -> None:
    """The capsules must outlive what is then done with the session."""

def plan(session: Handle, /) -> list[Described]: ...
def run(
    session: Handle,
    feeds: Feeds,
    given: Feeds | None,
    allocate: Callable[[Described], tuple[object, object]] | None,
    stream: int | None,
    wanted: list[int] | None = None,
    owners: object = None,
    terminate: bytearray | None = None,
    /,
) -> list[Any]:
    """By output: None if it is given, or carried and not `wanted`; else a tensor from `allocate`.

    `allocate` also returns the tensor's capsule.
    Without `allocate`, or if the model must run to find its shapes, they are NumPy arrays.
    Tensors on a GPU need a stream. With one, it waits only if an output is on the host, and keeps
    `feeds`, `given` and `owners` until the run has ended.
    Memory from `allocate` is not kept, so it must be reused only in that stream's order.
    The run stops once the byte in `terminate` is set.
    """

def carry(session: Handle, output: str, past: str | None, /) -> None: ...
def pasts(model: Model, /) -> list[str | None]: ...
def wait(session: Handle, /) -> None: ...
def compile(session: Handle, ranges: list[Range], /) -> None: ...
def profile(session: Handle, warmup: int, iterations: int, /) -> tuple[list[float], list[Step]]: ...
def tune(session: Handle, path: bytes, seconds: float, /) -> list[Any]: ...
def export_begin(model: Model, path: bytes, /) -> Export: ...
def export_add(bundle: Export, session: Handle, ranges: list[Range], /) -> None: ...
def export_finish(bundle: Export, /) -> None: ...
