"""bench/compare.py's checks and tables. No test depends on how long anything takes."""

import fcntl
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from cli.command import PROGRAM, ROOT, execute, simulator

sys.path.append(str(ROOT / "bench"))
import sections  # noqa: E402
import sweep  # noqa: E402
import tables  # noqa: E402
from cases import Case, workload_case  # noqa: E402
from race import Result, race  # noqa: E402
from runners import OURS, Resident, RunnerError  # noqa: E402

COMPARE = [sys.executable, ROOT / "bench" / "compare.py", "--programs", PROGRAM.parent]
SMALL = ["--workload", "sum", "--size", "odd", "--threads", 1, "--peer", "onnxruntime", "--rounds", 1]


def case(name="sum", size="memory"):
    return Case(name, size, "float32", "", {})


class Scripted:
    """A runtime with given outputs, which notes its turns."""

    def __init__(self, name, outputs, log):
        self.name, self.outputs, self.log = name, outputs, log

    def load(self, case, folder):
        for index, output in enumerate(self.outputs):
            np.save(folder / f"output_{index}.npy", np.float32(output))

    def turn(self, warmup, runs):
        self.log.append(self.name)
        return 1.0


def test_a_filtered_run_prints_a_table_without_markers():
    stdout = execute(*COMPARE, *SMALL).stdout
    assert "| Sum of everything | odd, 1001×771 |" in stdout
    assert "<!--" not in stdout


def test_a_runtime_that_fails_makes_the_status_1(tmp_path):
    (tmp_path / "sum-odd").mkdir()
    (tmp_path / "sum-odd" / "model.onnx").write_text("no model")
    stdout = execute(*COMPARE, *SMALL, "--stored-workloads", tmp_path, status=1).stdout
    assert "FAILED sum-odd, 1 thread: onnx-tc ended with status 1" in stdout


def test_waves_time_every_case():
    options = [*SMALL, "--workload", "sum", "rmsnorm", "--size", "odd", "cache", "--jobs", 3]
    stdout = execute(*COMPARE, *options, "--deadline", 500).stdout
    assert [stdout.count(f"| {title} | ") for title in ("Sum of everything", "RMSNorm")] == [2, 2]


def test_nothing_is_timed_while_another_holds_the_gpu(tmp_path):
    with (tmp_path / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = execute(*COMPARE, *SMALL, "--jobs", 1, "--gpu-lock", lock.name, "--deadline", 6, status=75)
    assert done.stdout.strip() == "not reached: sum-odd"


def test_one_process_serves_all_cases_on_a_gpu(tmp_path):
    launcher = tmp_path / "onnx-tc-latency"
    launcher.write_text(f'#!/bin/sh\nexec {simulator()[0]} {PROGRAM.with_name(launcher.name)} "$@"\n')
    launcher.chmod(0o755)
    ours, processes = Resident(tmp_path, 0, {}, "cuda", ["--finite-math"]), set()
    with closing(ours):
        for name, expected in (("sum", np.sum), ("column_moments", lambda x: x.mean(0, keepdims=True))):
            made = workload_case(name, "cache", "float32", None, tmp_path)
            ours.load(made, tmp_path)
            x = np.load(made.inputs["x"]).astype(np.float64)
            np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected(x), 1e-4, 1e-6)
            assert ours.turn(2, 1) > 0 and "simulated GPU" in ours.device_detail
            processes.add(ours.process.child.pid)
    assert len(processes) == 1


@pytest.mark.parametrize("ours", [[[1, 2.001]], [[1, np.nan]], [[[1, 2]]], [[1, 2], [3]], []])
def test_wrong_outputs_are_not_timed(ours):
    log = []
    with pytest.raises(RunnerError, match="WRONG OUTPUTS"):
        race(case(), 1, {OURS: Scripted("a", ours, log), "eager": Scripted("b", [[1, 2]], log)}, 1)
    assert not log


def test_turns_alternate_in_rotating_order():
    log = []
    result = race(case(), 1, {OURS: Scripted("a", [1], log), "eager": Scripted("b", [1], log)}, 3)
    assert "".join(log) == "ab" + "abbaab"
    assert len(result.speedups("eager")) == 3


def test_the_summary_holds_means_and_minima_against_the_targets():
    results = [
        Result(case("sum"), 1, {OURS: [1, 1, 1], "onnxruntime": [0.9, 0.9, 50]}),
        Result(case("rotary"), 1, {OURS: [1, 2, 1], "onnxruntime": [10, 20, 10]}),
    ]
    row = "| 3.00 (target 3.5: **missed**) | 0.90 (target 0.95: **missed**) | Sum of everything, memory |"
    assert row in tables.summary("cpu", "workloads", results, ["onnxruntime"])


def test_no_workload_may_be_slower_than_torch_compile():
    results = [Result(case(), 2, {OURS: [1], "torch.compile": [0.99]})]
    assert "| 0.99 (target 1: **missed**) |" in tables.summary("cpu", "workloads", results, ["torch.compile"])


def test_a_page_gets_results_without_targets(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(sections.marked("a", "old"))
    cells = [tables.at_least(2, 1), tables.at_least(0.5, 1), tables.judged("9 (0 warm)", False, "at most 8")]
    sections.update(page, sections.marked("a", " | ".join(cells)))
    assert page.read_text() == sections.marked("a", "2.00 | 0.50 | 9 (0 warm)")


def test_the_sweep_writes_its_summary_and_ten_worst_rows(tmp_path):
    def row(number, each):
        ours, theirs = (SimpleNamespace(seconds=s, first_seconds=1, megabytes=1) for s in (2**number, 1))
        return sweep.Row(each, each.shapes[0], SimpleNamespace(ours=ours, theirs=theirs, ratio=2**number))

    pytest.importorskip("onnxruntime")
    page = tmp_path / "page.md"
    page.write_text((ROOT / "docs" / "performance.md").read_text())
    sweep.write_page(page, [row(number - 6, each) for number, each in enumerate(sweep.CASES[:13])])
    lines = page.read_text().split("<!-- begin sweep -->")[1].split("<!-- end")[0].strip().splitlines()
    assert "| 13 | 1.00 | 6 | 0 |" in lines
    assert [line.split(" | ")[1] for line in lines if "@" in line] == [f"{2**-n:.2f}" for n in range(-6, 4)]


def test_a_runtime_that_threads_slowed_down_is_named():
    results = [Result(case(), 1, {OURS: [2], "eager": [2]}), Result(case(), 2, {OURS: [1], "eager": [9]})]
    assert tables.suspects(results).endswith(": eager on sum, memory.")
    assert not tables.suspects(results[:1])


def test_a_gpu_s_share_of_a_copy_is_judged_by_family():
    results = [Result(case(name), 1, {OURS: [1], "copy": [0.8]}) for name in ("rmsnorm", "max_pool")]
    text = tables.summary("cuda", "workloads", results, ["copy"])
    assert "0.80 (target 0.9: **missed**) | RMSNorm" in text
    assert "0.80 (target 0.75) | Padded max pool" in text


@pytest.mark.parametrize(
    "name", ["cpu workloads", "cpu models", "cpu startup", "steps", "cuda workloads", "cuda models"]
)
def test_a_report_replaces_only_its_own_table_in_the_manual(name, tmp_path):
    page, before = tmp_path / "page.md", (ROOT / "docs" / "performance.md").read_text()
    page.write_text(before)
    sections.update(page, f"chatter\n{sections.marked(name, 'new')}\nPASS")
    head, tail = page.read_text().split(sections.marked(name, "new"))
    assert before.startswith(f"{head}<!-- begin {name}") and before.endswith(f"end {name} -->{tail}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["everything"], "unknown part"),
        (["--size", "odd", "--write", "page.md"], "no filters"),
        (["--peer", "copy"], "checks no outputs"),
        (["--device", "cuda", "--peer", "onnxruntime"], "need --device cpu"),
        (["--threads", 0], "--threads"),
    ],
)
def test_wrong_usage(options, message):
    assert message in execute(*COMPARE, *options, status=2).stderr
