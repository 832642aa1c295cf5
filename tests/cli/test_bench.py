"""What onnx-tc bench reports. Work and memory follow from the shapes; times must only agree."""

import math
import os
import re
import statistics

import numpy as np
import pytest
from cli.command import (
    EXAMPLE,
    PROGRAM,
    ROOT,
    execute,
    onnx_tc,
    onnx_tc_json,
    parse_model,
    refusal,
    simulator,
    strict_json,
    write_model,
)
from onnx import numpy_helper

BRIEFLY = ["--warmup", "0", "--iterations", "3"]
CHAIN = (
    "g (float[50, 20] x, float[50, 20] b) => (float[50, 20] y) { s = Add(x, b)  e = Exp(s)  y = Mul(e, s) }"
)
needs_library = pytest.mark.skipif("OTC_HAVE_ONEDNN" not in os.environ, reason="the build has no oneDNN")


def bench(model, *arguments, device="cpu"):
    return onnx_tc_json("bench", model, "--device", device, "--threads", "1", *BRIEFLY, *arguments)


def dense_layer(folder):
    model = parse_model(
        "g (float[24, 64] x) => (float[24, 32] y) { p = MatMul(x, w)  t = Tanh(p)  y = Neg(t) }"
    )
    model.graph.initializer.append(
        numpy_helper.from_array(np.random.default_rng(0).random((64, 32), np.float32), "w")
    )
    return write_model(folder, model)


@pytest.fixture(scope="module")
def encoder():
    return bench(EXAMPLE / "model.onnx", "--dim", "sequence=16", "--iterations", "40", "--compare-unfused")


def test_the_latency_summarises_the_samples(encoder):
    samples = sorted(encoder["latency_samples_ms"])
    assert len(samples) == encoder["iterations"] == 40
    assert encoder["latency_ms"] == pytest.approx(
        {"median": statistics.median(samples), "min": samples[0], "p95": samples[37]}
    )
    assert samples[0] > 0
    assert list(encoder["setup_ms"]) == ["load", "open", "plan", "compile", "weights"]
    assert min(encoder["setup_ms"].values()) > 0


def test_the_steps_are_those_of_the_plan(encoder):
    for steps, options in [(encoder["steps"], []), (encoder["unfused"]["steps"], ["--no-fuse"])]:
        planned = onnx_tc_json(
            "inspect",
            EXAMPLE / "model.onnx",
            "--device",
            "cpu",
            "--threads",
            "1",
            "--dim",
            "sequence=16",
            *options,
        )
        shared = {"kind", "detail", "nodes", "bytes", "options", "options_origin"}
        assert [{key: step[key] for key in shared & step.keys()} for step in steps] == planned["steps"]


def test_rates_and_shares_follow_from_the_times(encoder):
    total = sum(step["time_ms"] for step in encoder["steps"])
    assert encoder["steps_sum_ms"] == pytest.approx(total)
    copy, matmul = (
        encoder["peaks"]["copy_bytes_per_second"],
        encoder["peaks"]["matmul_flops_per_second"]["float32"],
    )
    assert (matmul is not None) == ("OTC_HAVE_ONEDNN" in os.environ)
    for step in encoder["steps"]:
        seconds = step["time_ms"] / 1000
        assert 0 < step["min_ms"] <= step["time_ms"] <= step["p95_ms"]
        assert step["share"] == pytest.approx(step["time_ms"] / total)
        assert step["bytes_per_second"] == pytest.approx(step["bytes_touched"] / seconds)
        assert step["flops_per_second"] == pytest.approx(step["flops"] / seconds)
        assert step["copy_fraction"] == pytest.approx(step["bytes_touched"] / seconds / copy)
        assert step["matmul_fraction"] == (matmul and pytest.approx(step["flops"] / seconds / matmul))


def test_all_unfused_time_is_charged_once(encoder):
    unfused = encoder["unfused"]
    charged = sum(step["unfused_ms"] for step in encoder["steps"]) + unfused["removed_ms"]
    assert charged == pytest.approx(sum(step["time_ms"] for step in unfused["steps"]))
    assert unfused["speedup"] == pytest.approx(
        unfused["latency_ms"]["median"] / encoder["latency_ms"]["median"]
    )


def test_the_manual_names_every_key(encoder):
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "bench.md").read_text()))
    objects = [
        encoder,
        encoder["steps"][0],
        *(value for value in encoder.values() if isinstance(value, dict)),
    ]
    assert {key for keys in objects for key in keys} - documented == set()


@needs_library
def test_a_step_is_charged_with_its_own_nodes(tmp_path):
    graph = (
        "g (float[24, 64] x, float[64, 32] w) => (float[] y) { p = MatMul(x, w)  t = Tanh(p)  y = Neg(t) }"
    )
    results = bench(write_model(tmp_path, graph), "--compare-unfused")
    alone = {step["nodes"][0]: step["time_ms"] for step in results["unfused"]["steps"]}
    call, kernel = results["steps"]
    assert (call["unfused_steps"], kernel["unfused_steps"]) == (1, 2)
    assert call["unfused_ms"] == pytest.approx(alone["MatMul_0"])
    assert kernel["gain_ms"] == pytest.approx(alone["Tanh_1"] + alone["Neg_2"] - kernel["time_ms"])


@pytest.mark.parametrize(
    ("graph", "flops", "elements"),
    [
        pytest.param(CHAIN, 3 * 1000, 3 * 1000, id="shared_subexpression"),
        pytest.param(
            "g (float[50, 20] x) => (float[1, 1] y) { s = Mul(x, x)  y = ReduceSum(s) }",
            2 * 1000,
            1000 + 1,
            id="reduction",
        ),
        pytest.param("g (int32[100] x) => (int32[100] y) { y = Add(x, x) }", 0, 200, id="integers"),
        pytest.param(
            "g (float[900, 16] x, int32[5] i) => (float[5, 16] y) { y = Gather(x, i) }",
            0,
            80 + 5 + 80,
            id="gather",
        ),
        pytest.param(
            "g (float[3, 5, 7] a, float[3, 7, 11] b) => (float[3, 5, 11] y) { y = MatMul(a, b) }",
            2 * 3 * 5 * 7 * 11,
            105 + 231 + 165,
            id="matmul",
        ),
        pytest.param(
            "g (float[1, 8, 1, 1] x, float[6, 4, 1, 1] w) => (float[1, 6, 1, 1] y)"
            "{ y = Conv<group = 2>(x, w) }",
            2 * 6 * 4,
            8 + 24 + 6,
            id="grouped_conv",
            marks=needs_library,
        ),
        pytest.param(
            "g (float[2, 1, 9, 9] x, float[1, 1, 3, 3] w) => (float[2, 1, 7, 7] y) { y = Conv(x, w) }",
            2 * 98 * 9,
            162 + 9 + 98,
            id="conv",
        ),
    ],
)
def test_work_is_counted(tmp_path, graph, flops, elements):
    (step,) = bench(write_model(tmp_path, graph))["steps"]
    assert (step["flops"], step["bytes_touched"]) == (flops, 4 * elements)


def test_shapes_types_and_memory(tmp_path):
    model = parse_model(
        "g (float16[300, 1000] x) => (float[300, 1000] y) { c = Cast<to = 1>(x)  y = Mul(c, w) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(np.arange(1000, dtype=np.float32), "w"))
    results = bench(write_model(tmp_path, model), "--precision", "tf32")
    (step,) = results["steps"]
    assert sorted((each["type"], math.prod(each["shape"])) for each in step["inputs"]) == [
        ("float16", 300_000),
        ("float32", 1000),
    ]
    assert step["outputs"] == [{"type": "float32", "shape": [300, 1000]}]
    assert (results["precision"], sorted(results["types"])) == ("tf32", ["float16", "float32"])
    memory = results["memory_bytes"]
    assert (memory["device_weights"], memory["device_working"]) == (4000, 1_200_000)
    assert 1_800_000 < memory["host_peak"] < 2 * 256 * 2**20  # the copy's buffers do not count


def test_kernels_compiled_counts_both_plans_and_not_the_cached(tmp_path):
    model = write_model(tmp_path, CHAIN)
    arguments = ["bench", model, "--device", "cpu", "--compare-unfused", *BRIEFLY]
    cache = {"ONNX_TC_CACHE": str(tmp_path / "cache")}
    assert [onnx_tc_json(*arguments, env=cache)["kernels_compiled"] for _ in range(2)] == [1 + 3, 0]


def test_the_table(tmp_path):
    done = onnx_tc("bench", write_model(tmp_path, CHAIN), "--device", "cpu", "--compare-unfused", *BRIEFLY)
    device, header, row, shapes, nodes, _, *summary = done.stdout.splitlines()
    assert device.startswith("device: cpu")
    assert re.split(r"\s+", header.strip())[:9] == [
        "step",
        "time",
        "share",
        "GB/s",
        "GFLOP/s",
        "of",
        "peak",
        "unfused",
        "gain",
    ]
    assert row.index("100.0%") + 1 == header.index("share")
    assert row.index("fused") == header.index("kind")
    assert shapes.strip() == "float32[50,20], float32[50,20] -> float32[50,20]"
    assert nodes.strip() == "Add_0, Exp_1, Mul_2"
    lines = dict(line.split(": ", 1) for line in summary)
    assert re.fullmatch(r"median \S+ .?s, min \S+ .?s, p95 \S+ .?s", lines["run"])
    assert "steps: 3;" in lines["unfused"]
    assert done.stderr.count("input 'x' is not given") == 1


def test_ref_is_one_step_with_no_peaks(tmp_path):
    results = bench(write_model(tmp_path, CHAIN), "--html", tmp_path / "page.html", device="ref")
    (step,) = results["steps"]
    assert (step["kind"], step["time_ms"], step["copy_fraction"]) == (
        "host",
        results["latency_ms"]["median"],
        None,
    )
    assert results["peaks"]["copy_bytes_per_second"] is None


@pytest.mark.parametrize(
    "graph",
    ["g (float[4] x) => (float[4] y) { y = Identity(x) }", "g (float[0] x) => (float[0] y) { y = Exp(x) }"],
)
def test_a_model_with_nothing_to_compute(tmp_path, graph):
    page = tmp_path / "page.html"
    results = bench(write_model(tmp_path, graph), "--compare-unfused", "--html", page)
    assert sum(step["flops"] for step in results["steps"]) == 0
    assert not re.search(r"\b(nan|inf)\b", page.read_text())


def test_a_failed_run_is_not_timed(tmp_path):
    model = write_model(tmp_path, "g (float[4, 2] x, int64 i) => (float[2] y) { y = Gather(x, i) }")
    assert "out of range" in refusal("bench", model, "--device", "cpu", "--set", "i=4")


def test_lower_precision_shows_in_the_types_on_the_simulated_gpu(tmp_path):
    command = [
        PROGRAM,
        "bench",
        dense_layer(tmp_path),
        "--device",
        "cuda",
        "--precision",
        "fp16",
        "--json",
        *BRIEFLY,
    ]
    results = strict_json(execute(*simulator(), *command).stdout)
    assert (results["precision"], sorted(results["types"])) == ("fp16", ["float16", "float32"])
    (call,) = [step for step in results["steps"] if step["kind"] == "library"]
    rate = results["peaks"]["matmul_flops_per_second"]["float16"]
    assert call["matmul_fraction"] == pytest.approx(call["flops_per_second"] / rate)


def test_on_the_simulated_gpu(tmp_path):
    files = {option: tmp_path / option for option in ("csv", "trace", "html")}
    options = [f"--{option}={path}" for option, path in files.items()]
    command = [PROGRAM, "bench", dense_layer(tmp_path), "--device", "cuda", "--json", *BRIEFLY, *options]
    results = strict_json(execute(*simulator(), *command).stdout)
    assert [(step["kind"], step["flops"]) for step in results["steps"]] == [
        ("library", 2 * 24 * 64 * 32),
        ("fused", 2 * 24 * 32),
    ]
    assert results["memory_bytes"]["device_weights"] == 4 * 64 * 32
    assert results["memory_bytes"]["device_working"] >= 4 * (24 * 64 + 2 * 24 * 32)
    assert results["peaks"]["copy_bytes_per_second"] > 0
    assert results["peaks"]["matmul_flops_per_second"]["float32"] > 0
    assert all("simulated GPU" in path.read_text() for path in files.values())
    assert "__global__" in files["html"].read_text()
