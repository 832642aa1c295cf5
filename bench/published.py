"""Run published files at their real size, directly and through the plugin, and compare with ONNX Runtime.

The files come from Hugging Face. docs/internals/checkpoints.md says what passes.
The exit status is 1 if one fails.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import minilm
import numpy as np
import onnxruntime
import voice
from agreement import TOLERANCE, rms_distance
from checkpoints import (
    Comparison,
    Runner,
    compare_quantised,
    distance,
    numbered,
    run_ours,
    run_theirs,
)
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

PROVIDER = "OnnxTcExecutionProvider"
Method = Callable[[Runner, Path, Path], list[Comparison]]


def run_plugin(device: str, model: Path, data_set: Path) -> list[NDArray[Any]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == PROVIDER]
    options.add_provider_for_devices(devices, {"device": device})
    session = onnxruntime.InferenceSession(model, options)
    session.disable_fallback()
    if not any(group.ep_name == PROVIDER for group in session.get_provider_graph_assignment_info()):
        raise RuntimeError("the plugin was given no node")
    names = [port.name for port in session.get_inputs()]
    return list(session.run(None, dict(zip(names, numbered(data_set, "input"), strict=True))))


def compare(measure: Callable[..., float], run: Runner, file: Path, data_set: Path) -> list[Comparison]:
    pairs = zip(run(file, data_set), run_theirs(file, data_set, {}).values(), strict=True)
    return [Comparison(each <= TOLERANCE, [each]) for each in (measure(*pair) for pair in pairs)]


def write_data_set(folder: Path, feeds: dict[str, NDArray[Any]]) -> Path:
    folder.mkdir()
    for index, values in enumerate(feeds.values()):
        np.save(folder / f"input_{index}.npy", values)
    return folder


def cases(scratch: Path) -> Iterator[tuple[str, Method, Path, Path]]:
    plain, quantised = (
        Path(hf_hub_download(minilm.REPOSITORY, f"onnx/{name}.onnx")) for name in ("model", "model_quantized")
    )
    text = write_data_set(scratch / "text", minilm.tokenise(minilm.SENTENCES))
    yield "MiniLM", partial(compare, distance), plain, text
    # The unquantised model stands in for the exact result.
    (exact,) = run_theirs(plain, text, {}).values()
    np.save(text / "float64_0.npy", exact)
    yield "MiniLM, quantised", compare_quantised, quantised, text
    speech = write_data_set(scratch / "speech", next(voice.sentences(1)))
    yield "Piper", partial(compare, rms_distance), Path(voice.model()), speech


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    onnxruntime.register_execution_provider_library(
        "onnx-tc", str(args.build.resolve() / "lib/libonnxtc_ep.so")
    )
    runners: dict[str, Runner] = {
        "directly": partial(run_ours, args.build / "bin/onnx-tc", args.device),
        "through the plugin": partial(run_plugin, args.device),
    }
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, method, file, data_set in cases(Path(scratch)):
            for way, run in runners.items():
                (found,) = method(run, file, data_set)
                results.append(found.passes)
                verdict = "passes" if found.passes else "FAILS"
                print(f"{name}, {way}: {verdict}, {found.figures[0]:.1e} from ONNX Runtime", flush=True)
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
