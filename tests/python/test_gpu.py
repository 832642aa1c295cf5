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
    tests = Path(__file__).with_name("simulated_gpu.py")
    execute(*simulator(), sys.executable, "-m", "pytest", "-s", tests, env=models)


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
