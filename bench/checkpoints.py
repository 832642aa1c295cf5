"""Export published checkpoints, run them unedited, and compare with ONNX Runtime.

See docs/internals/checkpoints.md. The exit status is 1 if a model fails.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import quantisers
import sections
from agreement import TOLERANCE, rms_distance
from numpy.typing import NDArray
from quantisers import Tensors
from tables import table

FLOAT = ["resnet50", "vit", "distilbert", "distilgpt2", "whisper_encoder", "whisper_decoder", "detr"]
QUANTISED = ["distilbert_dynamic", "distilbert_qdq", "resnet50_qdq"]
FROM_FLOAT64 = ["onnx-tc from float64", "ONNX Runtime from float64"]
FLOAT_COLUMNS = ["From ONNX Runtime", *FROM_FLOAT64]
QUANTISED_COLUMNS = ["Worst piece", "Share flipped", "onnx-tc's drift", "ONNX Runtime's drift", *FROM_FLOAT64]
DRIFT_ALLOWANCE = 2
Runner = Callable[[Path, Path], list[NDArray[Any]]]  # of a model's file and a data set


class RunError(Exception):
    pass


@dataclass(frozen=True)
class Comparison:
    """Of one output in one data set."""

    passes: bool
    figures: list[float]  # by column


def distance(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference over the largest expected value. NaN passes on."""
    if actual.shape != expected.shape:
        return math.inf
    return float(np.abs(actual.astype(np.float64) - expected).max() / np.abs(expected).max())


def numbered(folder: Path, prefix: str) -> list[NDArray[Any]]:
    count = len(list(folder.glob(f"{prefix}_*.npy")))
    return [np.load(folder / f"{prefix}_{index}.npy") for index in range(count)]


def run_ours(program: Path, device: str, model: Path, data_set: Path) -> list[NDArray[Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [program, "run", model, "--device", device, "--inputs", data_set, "--output-dir", scratch]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise RunError(f"onnx-tc ended with status {done.returncode}: {done.stderr.strip()}")
        return numbered(Path(scratch), "output")


def run_theirs(model: Path | bytes, data_set: Path, more_inputs: Tensors, optimise: bool = True) -> Tensors:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs() if port.name not in more_inputs]
    feeds = dict(zip(names, numbered(data_set, "input"), strict=True)) | more_inputs
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, feeds), strict=True))


def judge(ours: NDArray[Any], theirs: NDArray[Any], exact: NDArray[Any]) -> Comparison:
    between, our_error, their_error = distance(ours, theirs), distance(ours, exact), distance(theirs, exact)
    close = between <= TOLERANCE or our_error <= their_error < math.inf
    return Comparison(close and ours.dtype == theirs.dtype, [between, our_error, their_error])


def compare(run: Runner, file: Path, data_set: Path) -> list[Comparison]:
    results = run(file, data_set), run_theirs(file, data_set, {}).values(), numbered(data_set, "float64")
    return [judge(*outputs) for outputs in zip(*results, strict=True)]


def compare_quantised(run: Runner, file: Path, data_set: Path) -> list[Comparison]:
    model = onnx.load(file)
    nodes, exposed = quantisers.find(model), quantisers.exposed(model)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as scratch:
        onnx.save(exposed, scratch.name)
        names = [value.name for value in exposed.graph.output]
        seen = dict(zip(names, run(Path(scratch.name), data_set), strict=True))
    chosen = {name: seen[name] for node in nodes for name in node.output}
    # Its optimiser would replace the pieces by integer kernels, which round in their own way.
    pieces = run_theirs(quantisers.cut(model, chosen).SerializeToString(), data_set, chosen, optimise=False)
    error = worst(quantisers.error(node, chosen, pieces) for node in nodes)
    flips = sum(quantisers.flips(node, chosen, pieces) for node in nodes)
    flipped = flips / sum(chosen[node.output[0]].size for node in nodes)
    stock, found = run_theirs(file, data_set, {}), []
    results = stock, run(file, data_set), stock.values(), numbered(data_set, "float64")
    for name, ours, theirs, exact in zip(*results, strict=True):
        piece = worst([error, distance(seen[name], pieces[name])])
        # Without the further outputs, kernels may differ in a last bit, and so flip other roundings.
        our_drift, their_drift = rms_distance(ours, pieces[name]), rms_distance(theirs, pieces[name])
        close = (
            distance(ours, pieces[name]) <= TOLERANCE or our_drift <= DRIFT_ALLOWANCE * their_drift < math.inf
        )
        figures = [
            piece,
            flipped,
            our_drift,
            their_drift,
            rms_distance(ours, exact),
            rms_distance(theirs, exact),
        ]
        found.append(Comparison(piece <= TOLERANCE and close, figures))
    return found


def worst(figures: Iterable[float]) -> float:
    return float(np.max(list(figures)))  # Python's max can drop a NaN


def check(name: str, parent: Path, python: str, run: Runner) -> list[str]:
    """The model's row of its table."""
    file = parent / name / "model.onnx"
    exporter = [python, str(Path(__file__).with_name("checkpoint_exports.py")), str(parent), name]
    if not file.exists() and subprocess.run(exporter, stdout=sys.stderr).returncode:
        raise RunError("the export failed")
    method = compare_quantised if name in QUANTISED else compare
    found = [
        c for data_set in sorted(file.parent.glob("test_data_set_*")) for c in method(run, file, data_set)
    ]
    figures = [f"{worst(column):.1e}" for column in zip(*(c.figures for c in found), strict=True)]
    nodes = len(onnx.load(file, load_external_data=False).graph.node)
    return [name, str(nodes), *figures, "passes" if all(c.passes for c in found) else "**fails**"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the exports; those already there are used")
    parser.add_argument("--only", nargs="+", choices=FLOAT + QUANTISED, default=FLOAT + QUANTISED)
    parser.add_argument("--torch-python", default=sys.executable, help="has torch, transformers and timm")
    parser.add_argument("--program", type=Path, default=Path("build/bin/onnx-tc"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--page", type=Path, help="replace the tables in this page")
    args = parser.parse_args()

    run = partial(run_ours, args.program, args.device)
    report, passed = [f"Device `{args.device}`, against ONNX Runtime {onnxruntime.__version__}."], True
    for names, columns in ((FLOAT, FLOAT_COLUMNS), (QUANTISED, QUANTISED_COLUMNS)):
        rows = []
        for name in (name for name in names if name in args.only):
            try:
                rows.append(check(name, args.folder, args.torch_python, run))
            except RunError as failure:
                print(f"{name}: {failure}", file=sys.stderr)
                rows.append([name, "", *[""] * len(columns), "**does not run**"])
            passed &= rows[-1][-1] == "passes"
        if rows:
            report.append(table(["Model", "Nodes", *columns, "Result"], rows))
    text = sections.marked("checkpoints", "\n\n".join(report))
    print(text)
    if args.page:
        sections.update(args.page, text)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
