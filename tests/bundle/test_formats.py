"""A bundle of each released format opens and runs, for good. Never export these files again.

Each holds bundles.network() for a batch of 2, for x86-64, sm_80 and sm_90. Each control_flow file holds
bundles.CONTROL_FLOW for n=1:30 and x86-64, and so fixes how tensors, nodes, bodies and steps are numbered.
"""

import os
import platform
from pathlib import Path

import pytest
from bundles import (
    CONTROL_FLOW,
    NO_COMPILER,
    Run,
    control_flow_inputs,
    expected_of,
    network,
    network_inputs,
    with_weights,
)
from command import onnx_tc_json

HERE = Path(__file__).parent
needs_its_cpu = pytest.mark.skipif(
    platform.machine() != "x86_64" or "OTC_HAVE_ONEDNN" not in os.environ,
    reason="its plan for the CPU has x86 code and oneDNN calls",
)


@pytest.fixture(params=["format_1", "format_2", "format_3"])
def bundle(request):
    return HERE / f"{request.param}.otc"


@needs_its_cpu
@pytest.mark.parametrize(("rows", "shift"), [(1, 9), (7, 0.5), (30, -0.5)])
def test_stored_segments_run_with_no_compiler(tmp_path, rows, shift):
    inputs = control_flow_inputs(rows, shift)
    run = Run(tmp_path, HERE / "control_flow_3.otc", inputs, env=NO_COMPILER)
    assert run.notices == ""
    run.assert_close_to(expected_of(with_weights(CONTROL_FLOW, w=(8, 8)), inputs))


@pytest.mark.parametrize("environment", [{}, NO_COMPILER])
@pytest.mark.parametrize(("rows", "shift"), [(1, 9), (7, 0.5), (30, -0.5)])
def test_the_host_steps_of_format_2_are_planned_anew(tmp_path, rows, shift, environment):
    inputs = control_flow_inputs(rows, shift)
    run = Run(tmp_path, HERE / "control_flow_2.otc", inputs, env=environment)
    assert "format 2 and a host step" in run.notices or "CC" not in environment
    run.assert_close_to(expected_of(with_weights(CONTROL_FLOW, w=(8, 8)), inputs))


@needs_its_cpu
def test_its_plan_runs_with_no_compiler(tmp_path, bundle):
    run = Run(tmp_path, bundle, network_inputs(2), env=NO_COMPILER)
    assert (run.report["kernels_compiled"], run.notices) == (0, "")
    run.assert_close_to(expected_of(network(), network_inputs(2)))


@pytest.mark.parametrize("device", ["cpu", "ref"])
def test_its_graph_runs_other_shapes(tmp_path, bundle, device):
    Run(tmp_path, bundle, network_inputs(3), device=device).assert_close_to(
        expected_of(network(), network_inputs(3))
    )


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_its_gpu_plans_open(bundle, target):
    calls = 1 if bundle.stem == "format_3" else 3  # its matmuls of two rows are kernels
    steps = onnx_tc_json("inspect", bundle, "--target", target)["steps"]
    assert [step["kind"] for step in steps].count("library") == calls
