"""What the stages print, and what compilers make of the source."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from cli.command import execute, onnx_tc, write_model
from fusion.patterns import PATTERNS, build, masked_softmax, residual_layer_norm
from random_graphs.batches import recipe_of

NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def stage(graph, folder, name, target, *options):
    model = write_model(folder, graph if isinstance(graph, str) else graph.model()[0])
    return onnx_tc("inspect", model, "--target", target, "--stage", name, *options).stdout


def kernels_of(source):
    return source[re.search(r"^// \w+, in step", source, re.MULTILINE).start() :]


def test_a_comprehension_reads_as_its_formula(tmp_path):
    graph = "g (float[4, 10] x) => (float[4, 10] y) { y = Softmax(x) }"
    assert re.sub(r"row_\w+", "NAME", stage(graph, tmp_path, "tc", "sm_90")).splitlines() == [
        "# NAME, in step 0",
        "def NAME(float(I, J) X0) -> (Y0)",
        "    with I = 4, J = 10 {",
        "  T0(i, j) = X0(i, j)",
        "  T1(i) max=! T0(i, j)",
        "  T2(i, j) = exp(T0(i, j) - T1(i))",
        "  T3(i) +=! T2(i, j)",
        "  T4(i) = 1.0 / T3(i)",
        "  Y0(i, j) = T2(i, j) * T4(i)",
        "}",
    ]


@pytest.mark.parametrize(
    "graph",
    [build(pattern, 7, 96, spelled, np.float16) for pattern in PATTERNS for spelled in (False, True)]
    + [recipe_of(seed).graph() for seed in range(100)],
)
def test_comprehensions_parse_back(tmp_path, graph):
    text = stage(graph, tmp_path, "tc", "sm_90")
    if "def " not in text:
        pytest.skip("this graph needs no kernel")
    again = subprocess.run(os.environ["REPRINT"], input=text, capture_output=True, text=True).stdout
    # The language has no output that is passed in, so it reads a scatter's first update as a start.
    text = re.sub(r"(# Y0 already holds[^}]*?\n  Y0\(.*\) (?:[+*]|min|max)=)", r"\1!", text)
    assert again.strip().splitlines() == [line for line in text.splitlines() if line and line[0] != "#"]


def test_the_schedule_is_isls_tree_and_its_scheduler_ordered_the_passes(tmp_path):
    text = stage(build(residual_layer_norm, 64, 768, True), tmp_path, "schedule", "sm_90")
    assert "dependences" in text
    assert all(f"{node}:" in text for node in ["domain", "context", "filter", "sequence", "schedule"])


def ptx_of(source, folder):
    if not NVCC:
        pytest.skip("nvcc is not installed")
    (folder / "kernel.cu").write_text(source)
    execute(
        NVCC, "-std=c++17", "-arch=sm_90", "-w", "-ptx", folder / "kernel.cu", "-o", folder / "kernel.ptx"
    )
    return (folder / "kernel.ptx").read_text()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_cuda_moves_floats_sixteen_bytes_at_a_time(tmp_path, pattern, dtype):
    ptx = ptx_of(stage(build(pattern, 64, 768, True, dtype), tmp_path, "source", "sm_90"), tmp_path)
    accesses = set(re.findall(r"\b(?:ld|st)\.global(?:\.nc)?\.([\w.]+)", ptx))
    indices_and_faults = {"u64", "b64", "u32", "b32"} if "embedding_layer" in pattern.__name__ else set()
    assert accesses - indices_and_faults <= {"v4.u32", "v4.b32", "v4.f32"}
    assert ".local" not in ptx


@pytest.mark.parametrize("pattern", [residual_layer_norm, masked_softmax])
def test_cuda_reads_a_row_once_and_reduces_by_shuffles(tmp_path, pattern):
    source = stage(build(pattern, 64, 128, True), tmp_path, "source", "sm_90")
    reads = re.findall(r"\bX\d+\[", kernels_of(source))
    assert len(reads) == len(set(reads))
    ptx = ptx_of(source, tmp_path)
    assert "shfl.sync" in ptx and ".shared" not in ptx


@pytest.mark.parametrize(("rows", "bits"), [(2**20, 32), (2**21 + 1, 64)])
def test_cuda_indices_are_as_narrow_as_fits(tmp_path, rows, bits):
    graph = "g (float[n, 1024] x, float[1024] b) => (float[n, 1024] y) { y = Add(x, b) }"
    assert f"typedef int{bits} offset;" in stage(graph, tmp_path, "source", "sm_90", "--dim", f"n={rows}")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_c_loops_vectorise_and_call_no_math(tmp_path, pattern, dtype):
    source = stage(build(pattern, 64, 768, True, dtype), tmp_path, "source", "cpu")
    (tmp_path / "kernel.c").write_text(source)
    flags = "-O3 -march=native -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=off -c"
    done = execute(
        "gcc", *flags.split(), "-fopt-info-vec-all", tmp_path / "kernel.c", "-o", tmp_path / "kernel.o"
    )
    lines = source.splitlines()

    def loops(report):
        """A report names a line of the loop's body, which is some way below its pragma."""
        reported = {int(line) for line in re.findall(rf"kernel\.c:(\d+):\d+: {report}", done.stderr)}
        return {max(k for k in range(line) if "for (" in lines[k] or k == 0) for line in reported}

    simd = {k + 1 for k, line in enumerate(lines) if line == "#pragma omp simd" and "offset" in lines[k + 1]}
    kernels = source[source.index("(void *const *arguments") :]
    assert (simd or "+= OTC_SIDE" in kernels) and simd <= loops("optimized: loop vectorized")
    assert done.stderr.count("optimized: loop vectorized") >= len(simd) + kernels.count("OTC_BY_LANE(")
    assert set(execute("nm", "-u", "-j", tmp_path / "kernel.o").stdout.split()) <= {
        "__stack_chk_fail",
        "memset",
    }


def test_a_models_names_stay_out_of_the_source(tmp_path):
    graph = "g (float[8] secret_input) => (float[8] secret_output) { secret_output = Neg(secret_input) }"
    for name in ["tc", "schedule", "source"]:
        assert "secret" not in stage(graph, tmp_path, name, "cpu")
