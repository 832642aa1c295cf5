"""What is timed: a workload or a model, with its inputs in files that every runtime reads."""

import fcntl
import importlib
import importlib.util
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from shutil import which

import numpy as np
from agreement import TOLERANCE
from workloads import Array, instance

EXPORTER = Path(__file__).resolve().parents[1] / "models" / "export_zoo.py"
EXPORTER_NEEDS = ("torch", "torchvision", "timm", "transformers", "onnx", "onnxruntime", "onnxscript")
MODELS = {
    "resnet50": "ResNet-50",
    "mobilenetv2": "MobileNetV2",
    "bert": "BERT-base",
    "vit": "ViT-B",
    "gpt2": "GPT-2",
}
# Of long_inputs.py. They are timed on the CPU only.
LONG_INPUTS = {"smollm2-prompt": "SmolLM2-135M", "whisper-encoder": "Whisper-base's encoder"}
# Of quantised.py, likewise.
QUANTISED = {
    "smollm2-int4": "SmolLM2-135M, int4: a token",
    "smollm2-int4-prompt": "SmolLM2-135M, int4: 512 tokens",
    "smollm2-int8": "SmolLM2-135M, dynamic int8: a token",
    "minilm-int8": "MiniLM, dynamic int8",
    "resnet50-qdq": "ResNet-50, QDQ",
    "mobilenetv2-qdq": "MobileNetV2, QDQ",
    "minilm-optimised": "MiniLM, optimised",
}
# A rounding that flips is amplified by every later layer. checkpoints.py judges such models piece by piece.
QUANTISED_TOLERANCE = 0.15
# Two float16 runs of a deep model round differently in every layer.
FLOAT16_MODEL_TOLERANCE = 5e-2
FLOAT16_WORKLOAD_TOLERANCE = 5e-3


class UnavailableError(Exception):
    """This host lacks something, so a measurement is skipped."""


@dataclass(frozen=True)
class Case:
    name: str  # in WORKLOADS, MODELS, LONG_INPUTS or QUANTISED
    size: str  # one of SIZES, or "batch N"
    dtype: str
    model: str
    inputs: dict[str, str]  # files by input name, in the model's order
    bytes_moved: int = 0  # of a workload

    @property
    def is_model(self) -> bool:
        return self.name in MODELS | LONG_INPUTS | QUANTISED

    def feeds(self) -> dict[str, Array]:
        return {name: np.load(file) for name, file in self.inputs.items()}

    @property
    def tolerance(self) -> float:
        if self.dtype == "float32":
            return TOLERANCE
        if self.dtype == "int8":
            return QUANTISED_TOLERANCE
        return FLOAT16_MODEL_TOLERANCE if self.is_model else FLOAT16_WORKLOAD_TOLERANCE


def require(*modules: str) -> None:
    if missing := [module for module in modules if not importlib.util.find_spec(module)]:
        raise UnavailableError(f"this Python lacks {', '.join(missing)}")


def save_inputs(inputs: dict[str, Array], folder: Path) -> dict[str, str]:
    files = {name: str(folder / f"input_{index}.npy") for index, name in enumerate(inputs)}
    for name, values in inputs.items():
        np.save(files[name], values)
    return files


def workload_case(name: str, size: str, dtype: str, stored: Path | None, scratch: Path) -> Case:
    chosen = instance(name, size, dtype)
    model = (stored or scratch) / f"{name}-{size}" / "model.onnx"
    if not model.exists():
        require("onnx")
        model = scratch / "model.onnx"
        model.write_bytes(chosen.model())
    return Case(name, size, dtype, str(model), save_inputs(chosen.inputs(), scratch), chosen.bytes_moved())


def exported(name: str, zoo: Path, size: str = "full") -> Path:
    """The model's test directory in `zoo`, which is exported first if it is not there."""
    lock = zoo / f".{name}.lock"  # cases of several batch sizes may ask at once
    if (zoo / name / "model.onnx").exists() and not lock.exists():
        return zoo / name
    require(*EXPORTER_NEEDS)
    zoo.mkdir(parents=True, exist_ok=True)
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        command = [sys.executable, str(EXPORTER), str(zoo), name, "--size", size]
        is_there = (zoo / name / "model.onnx").exists()
        failed = not is_there and subprocess.run(command, stdout=sys.stderr, check=False).returncode
        lock.unlink(missing_ok=True)
        if failed:
            raise UnavailableError(f"{name} could not be exported")
    return zoo / name


def optimum_export(repository: str, names: list[str], exports: Path) -> list[str]:
    folder = exports / repository.split("/")[1]
    files = [folder / f"{name}.onnx" for name in names]
    if not all(map(Path.exists, files)):
        if not which("optimum-cli"):
            raise UnavailableError(f"{folder} has no export, and there is no optimum-cli to make one")
        if subprocess.run(
            ["optimum-cli", "export", "onnx", "-m", repository, folder], check=False
        ).returncode:
            raise UnavailableError(f"{repository} could not be exported")
    return list(map(str, files))


def batch_of(name: str, sample: Array, batch: int) -> Array:
    """Shifted copies, so that mixing up samples shows. A mask keeps its padding on the right."""
    return np.concatenate([np.roll(sample, 0 if "mask" in name else shift, -1) for shift in range(batch)])


def model_case(name: str, batch: int, dtype: str, zoo: Path, scratch: Path) -> Case:
    require("onnx")
    onnx = importlib.import_module("onnx")
    folder = exported(name, zoo)
    tensors = [onnx.load_tensor(file) for file in sorted(folder.glob("test_data_set_0/input_*.pb"))]
    inputs = {t.name: batch_of(t.name, onnx.numpy_helper.to_array(t), batch) for t in tensors}
    return Case(name, f"batch {batch}", dtype, str(folder / "model.onnx"), save_inputs(inputs, scratch))
