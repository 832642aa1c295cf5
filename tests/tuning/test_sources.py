"""A user's own code in a kernel's place."""

import json

import numpy as np
import pytest
from cli.command import PROGRAM, execute, onnx_tc, onnx_tc_json, simulator, write_model, write_tensor

MODEL = "g (float[300] x) => (float[300] y) { t = Sqrt(x) y = Add(t, x) }"
CODE = {
    "cpu": """void KERNEL(void *const *arguments, long long block) {
  const float *x = arguments[0];
  float *y = arguments[1];
  for (int i = 100 * block; i < 100 * block + COUNT; i++)
    y[i] = x[i] == 49 ? -1 : __builtin_sqrtf(x[i]) + x[i] * SCALE;
}""",
    "cuda": """extern "C" __global__ void KERNEL(const float *x, float *y) {
  int i = 100 * blockIdx.x + threadIdx.x;
  if (threadIdx.x < COUNT) y[i] = x[i] == 49 ? -1 : sqrtf(x[i]) + x[i] * SCALE;
}""",
}
X = np.arange(300, dtype=np.float32)
# The code's one liberty, which no random value finds, shows that it is what runs.
EXPECTED = np.where(X == 49, -1, np.sqrt(X) + X)


def arguments_for(folder, device, count="100", scale="1"):
    (folder / "own.c").write_text(CODE[device].replace("COUNT", count).replace("SCALE", scale))
    options = {"source": "own.c", "blocks": 3} | ({"threads": 128} if device == "cuda" else {})
    (folder / "mapping.json").write_text(json.dumps({"kernels": {"Sqrt_0": options}}))
    return [write_model(folder, MODEL), "--device", device, "--mapping", folder / "mapping.json"]


def run(folder, device, *arguments, **options):
    inputs = ("--input", f"x={write_tensor(folder / 'x.npy', X)}", "--output-dir", folder)
    return execute(*(simulator() if device == "cuda" else []), PROGRAM, "run", *arguments, *inputs, **options)


@pytest.mark.parametrize("device", CODE)
def test_it_runs(tmp_path, device):
    run(tmp_path, device, *arguments_for(tmp_path, device))
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), EXPECTED, rtol=1e-6)


@pytest.mark.parametrize("device", CODE)
@pytest.mark.parametrize("fault", [{"scale": "1.01f"}, {"count": "99"}], ids=["other values", "a gap"])
def test_code_that_differs_from_the_comprehension_is_refused(tmp_path, device, fault):
    done = run(tmp_path, device, *arguments_for(tmp_path, device, **fault), status=1)
    assert "differs from its comprehension" in done.stderr and not (tmp_path / "output_0.npy").exists()


@pytest.mark.parametrize("device", CODE)
def test_code_that_writes_past_the_end_is_refused(tmp_path, device):
    done = run(tmp_path, device, *arguments_for(tmp_path, device, count="101"), status=1)
    assert "it writes outside its argument 1" in done.stderr


def test_code_that_writes_to_an_input_is_refused(tmp_path):
    """The simulated GPU would report this itself."""
    done = run(tmp_path, "cpu", *arguments_for(tmp_path, "cpu", scale="1, ((float *)x)[i] = 7"), status=1)
    assert "argument 0, which is an input" in done.stderr


def test_the_compilers_error_has_the_files_line(tmp_path):
    assert ":5:" in run(tmp_path, "cpu", *arguments_for(tmp_path, "cpu", scale="nothing"), status=1).stderr


def test_a_bundle_holds_it_only_once_it_is_checked(tmp_path):
    bundle = tmp_path / "m.otc"
    assert (
        "differs"
        in onnx_tc("export", *arguments_for(tmp_path, "cpu", scale="2"), "-o", bundle, status=1).stderr
    )
    onnx_tc("export", *arguments_for(tmp_path, "cpu"), "-o", bundle)
    run(tmp_path, "cpu", bundle, "--device", "cpu", env={"CC": "/nonexistent"})
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), EXPECTED, rtol=1e-6)
    assert onnx_tc_json("inspect", bundle, "--device", "cpu")["steps"][0]["options_origin"] == "user"
