"""Many runs, and many cycles of loading and freeing, hold no more than the first few."""

import pytest
from workloads import (
    IN_FULL,
    TEST_PROGRAMS,
    execute,
    export,
    network,
    segments,
    simulator_for,
    write_workload,
)

# A session keeps 16 plans, and 64 spare segments.
WORKLOADS = {
    "static": (network, [2]),
    "bundle": (network, [2]),
    "changing": (network, range(2, 22)),
    "segments": (segments, range(2, 66)),
}
SHORT = [("cpu", name) for name in WORKLOADS] + [("ref", "segments"), ("cuda", "static")]
EVERY = [(device, name) for device in ("cpu", "ref", "cuda") for name in WORKLOADS]


@pytest.mark.parametrize("device, name", EVERY if IN_FULL else SHORT)
def test_memory_stays_flat(tmp_path, device, name):
    model = write_workload(tmp_path, *WORKLOADS[name])
    if name == "bundle":
        model = export(model, device)
    runs, cycles = (10_000, 1_000) if IN_FULL else (100 if device == "cuda" else 500, 3)
    execute(*simulator_for(device), TEST_PROGRAMS / "faults_repeat", device, model, runs, cycles)
