"""The package on the simulated GPU, and its way to NVIDIA's wheels."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from cli.command import execute, simulator, write_model
from fusion.decoders import write_decoder
from ops.programs import PROGRAMS

ONLY_IN_WHEELS = "libnvrtc.so.999"


def test_on_the_simulated_gpu(tmp_path):
    # Written here, since onnx's C++ throws, which it cannot under a preloaded sanitizer.
    model = write_model(tmp_path, "g (float[n] x) => (int64[1, k] at) { y = Neg(x)  at = NonZero(y) }")
    loop = PROGRAMS["counted_loop"].write(tmp_path / "loop") / "model.onnx"
    models = {"NONZERO_MODEL": str(model), "LOOP_MODEL": str(loop)}
    models |= {"DECODER": str(write_decoder(tmp_path / "decoder", layers=1))}
    tests = [Path(__file__).with_name(name) for name in ("simulated_gpu.py", "simulated_ort_api.py")]
    execute(*simulator(), sys.executable, "-m", "pytest", "-s", *tests, env=models)


CAPTURED_MODELS = {
    "layer": """g (float[n,8] x, float[8,8] w) => (float[n,8] y) {
        e = Exp(x)  m = MatMul(e, w)  y = Neg(m)
    }""",
    "loop": """g (float[4] x) => (float[4] y, float[80,4] all) {
        count = Constant<value = int64 {80}>()
        y, all = Loop(count, , x) <body = b (int64 i, bool go, float[4] s)
            => (bool on, float[4] t, float[4] u) {
            on = Identity(go)  f = Cast<to = 1>(i)  t = Add(s, f)  u = Neg(t)
        }>
    }""",
    "batches": "g (float[2,1,16,16] a, float[1,3,16,16] b) => (float[2,3,16,16] y) { y = MatMul(a, b) }",
    "nonzero": "g (float[3] x) => (int64[1,k] y) { y = NonZero(x) }",
    "random": "g (float[3] x) => (float[3] y) { r = RandomUniformLike(x)  y = Add(x, r) }",
}


def test_capture_on_the_simulated_gpu(tmp_path):
    for name, text in CAPTURED_MODELS.items():
        write_model(tmp_path / name, text)
    tests = Path(__file__).with_name("simulated_capture.py")
    execute(*simulator(), sys.executable, "-m", "pytest", "-s", tests, env={"MODELS": str(tmp_path)})


@pytest.mark.parametrize(
    ("package", "wheel", "expected"),
    [("onnx_tc", "cu13", "loaded"), ("onnx_tc", "cuda_nvrtc", "loaded"), ("other", "cu13", "cannot load")],
)
def test_the_loader_looks_beside_the_package(tmp_path, package, wheel, expected):
    library, loader = (
        tmp_path / "nvidia" / wheel / "lib" / ONLY_IN_WHEELS,
        tmp_path / package / "lib" / "loader",
    )
    library.parent.mkdir(parents=True)
    loader.parent.mkdir(parents=True)
    execute("cc", "-shared", "-x", "c", "/dev/null", "-o", library)
    shutil.copy(os.environ["PRINT_VERSIONS"], loader)
    assert execute(loader, ONLY_IN_WHEELS).stdout.splitlines()[1].startswith(expected)
