"""Sessions on eight threads give right results. Under OTC_SANITIZE_THREADS, a race fails these too."""

import pytest
from workloads import (
    PROGRAM,
    TEST_PROGRAMS,
    execute,
    export,
    network,
    one_kernel,
    segments,
    simulator_for,
    write_workload,
)


@pytest.mark.parametrize("device", ["ref", "cpu"])
def test_sessions_on_eight_threads(tmp_path, device):
    """The cache is cold for one model, whose kernel all threads then compile at once."""
    changing = write_workload(tmp_path / "changing", network, [2, 3])
    dynamic = write_workload(tmp_path / "dynamic", segments, [10, 20])
    execute(TEST_PROGRAMS / "faults_threads", device, changing, dynamic, export(changing, "cpu"))
    small = write_workload(tmp_path / "small", one_kernel, [5])
    execute(TEST_PROGRAMS / "faults_threads", device, small, env={"ONNX_TC_CACHE": tmp_path / "cache"})


def test_sessions_on_eight_threads_of_the_simulated_gpu(tmp_path):
    model = write_workload(tmp_path, network, [2])
    # This fills the cache, so that the threads need not each compile.
    execute(*simulator_for("cuda"), PROGRAM, "run", model, "--device", "cuda", "--inputs", tmp_path / "0")
    execute(*simulator_for("cuda"), TEST_PROGRAMS / "faults_threads", "cuda", model)
