"""Runs onnx-tc as a user does, and writes the small models that the tests give it."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "models" / "tiny_encoder"
PROGRAM = Path(os.environ.get("ONNX_TC", ROOT / "build" / "bin" / "onnx-tc"))
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

DIFFERENCE = "g (float[batch, 3] a, float[batch, 3] b) => (float[batch, 3] y) { y = Sub(a, b) }"
# y = x + n, by a Loop whose length is known when it starts, and by one that reads its condition each time.
COUNTED_LOOP = """g (int64 n, float[3] x) => (float[3] y) {
    y = Loop(n, "", x) <body = step (int64 i, bool c, float[3] a) => (bool d, float[3] b) {
        d = Identity(c)  one = Constant<value = float {1}>()  b = Add(a, one) }> }"""
WHILE_LOOP = """g (int64 n, float[3] x) => (float[3] y) <bool yes = {1}, int64 first = {1}> {
    last = Sub(n, first)
    y = Loop("", yes, x) <body = step (int64 i, bool c, float[3] a) => (bool d, float[3] b) {
        d = Less(i, last)  one = Constant<value = float {1}>()  b = Add(a, one) }> }"""
ENDLESS = 2**62


def simulator():
    if "SIMULATE_GPU" not in os.environ:
        pytest.skip("simulate-gpu is not built: it needs the headers of CUDA and cuDNN")
    return [os.environ["SIMULATE_GPU"]]


def execute(*command, status=0, env=None):
    """Both streams must be UTF-8, and the exit status as given."""
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        timeout=600,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def onnx_tc(*arguments, **options):
    return execute(PROGRAM, *arguments, **options)


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def onnx_tc_json(*arguments, **options):
    return strict_json(onnx_tc(*arguments, "--json", **options).stdout)


def refusal(*arguments, **options):
    """The one error message, which --json repeats."""
    stderr = onnx_tc(*arguments, status=1, **options).stderr
    (error,) = [line for line in stderr.splitlines() if not line.startswith("onnx-tc: notice: ")]
    message = onnx_tc_json(*arguments, status=1, **options)["error"]
    assert error == f"onnx-tc: error: {message}"
    return message


def parse_model(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "acme" : 1]> {graph}')


def write_model(folder, model):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(parse_model(model) if isinstance(model, str) else model, folder / "model.onnx")
    return folder / "model.onnx"


def write_tensor(path, values, name="", dtype=np.float32):
    path.parent.mkdir(parents=True, exist_ok=True)
    array = np.asarray(values, dtype)
    if path.suffix == ".npy":
        np.save(path, array)
    else:
        onnx.save_tensor(numpy_helper.from_array(array, name), path)
    return path


def outputs_of(model, *arguments, device="ref"):
    """The outputs of `run`, read back by NumPy."""
    folder = model.parent / "outputs"
    count = len(onnx_tc_json("run", model, "--device", device, "--output-dir", folder, *arguments)["outputs"])
    return [np.load(folder / f"output_{index}.npy") for index in range(count)]


def write_difference_case(folder, error=0.0, data_set=0):
    """A test directory whose expected output is off by `error`."""
    write_model(folder, DIFFERENCE)
    data = folder / f"test_data_set_{data_set}"
    write_tensor(data / "input_0.pb", [[5, 7, 9]])
    write_tensor(data / "input_1.pb", [[4, 5, 6]])
    write_tensor(data / "output_0.pb", [[1 + error, 2, 3]])
    return folder
