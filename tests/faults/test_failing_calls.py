"""Each allocation of a tensor, and each call into NVIDIA's libraries, fails in turn."""

import pytest
from workloads import (
    IN_FULL,
    TEST_PROGRAMS,
    execute,
    export,
    large_tables,
    network,
    one_kernel,
    segments,
    simulator_for,
    write_workload,
)

EVERY_STEP = "run run run enqueue run_into_own_memory run_other_inputs verify profile"
# The model, its sizes, and the steps after loading.
USES = {
    "one_kernel": (one_kernel, [50], "run run run enqueue"),
    "network": (network, [2, 3], EVERY_STEP + " export"),
    "bundle": (network, [2], "run run run"),
    "segments": (segments, [10, 20], "run run run_other_inputs"),
    "large_tables": (large_tables, [], "run run_into_own_memory verify export"),
}
SHORT = [("cpu", "memory", name) for name in ("network", "bundle", "large_tables")]
SHORT += [("ref", "memory", "segments"), ("cuda", "gpu", "one_kernel")]
LONG = [("cuda", family, name) for family in ("gpu", "memory") for name in ("network", "bundle", "segments")]
LONG += [("cpu", "memory", "segments"), ("cuda", "memory", "large_tables")]


def failed_functions(folder, device, family, name, **how):
    make, sizes, steps = USES[name]
    model = write_workload(folder, make, sizes)
    if name == "bundle":
        model = export(model, device)
    command = [TEST_PROGRAMS / "faults_sweep", device, model, family, *steps.split()]
    done = execute(*simulator_for(device), *command, cwd=folder, **how)
    return {line.split()[1] for line in done.stdout.splitlines()}


@pytest.mark.parametrize("device, family, name", SHORT + LONG * IN_FULL)
def test_each_call_fails_in_turn(tmp_path, device, family, name):
    failed = failed_functions(tmp_path, device, family, name)
    assert failed >= ({"posix_memalign"} if family == "memory" else {"cuMemAlloc_v2", "cuLaunchKernelEx"})
    if (family, name) == ("gpu", "network"):
        assert failed >= {"cudnnBackendExecute", "cublasLtMatmul", "cuGraphLaunch"}


def test_each_call_into_nvrtc_fails_in_turn(tmp_path):
    """Under a file there can be no cache, so every life compiles."""
    no_cache = {"ONNX_TC_CACHE": tmp_path / "model.onnx" / "cache"}
    assert "nvrtcCompileProgram" in failed_functions(
        tmp_path, "cuda", "gpu nvrtc", "one_kernel", env=no_cache
    )
