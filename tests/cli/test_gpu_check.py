"""bench/gpu-check, on a pack put together from this build."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from cli.command import NO_GPU, PROGRAM, ROOT, execute, simulator, write_difference_case

GPU_CHECK = ROOT / "bench" / "gpu-check"
CAPTURE_CHECK = "onnx-tc-capture-check"


@pytest.fixture
def pack(tmp_path):
    pack = tmp_path / "a pack"
    write_difference_case(pack / "cases" / "example" / "right")
    write_difference_case(pack / "cases" / "broken" / "wrong", error=1)
    (pack / "BUILD.txt").write_text("build: under test\n")
    (pack / "bin").mkdir()
    (pack / "bin" / "onnx-tc").symlink_to(PROGRAM)
    (pack / "bin" / CAPTURE_CHECK).symlink_to(Path(PROGRAM).with_name(CAPTURE_CHECK))
    return pack


def write_script(path, body):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def report_of(pack, *options, launcher=(), **settings):
    execute(
        *launcher,
        sys.executable,
        GPU_CHECK,
        "--pack",
        pack,
        "--report",
        pack / "report.txt",
        *options,
        **settings,
    )
    return (pack / "report.txt").read_text()


def test_a_simulated_report_says_so_and_goes_on_after_a_failure(pack):
    report = report_of(pack, launcher=simulator(), status=1)
    assert report.startswith("SIMULATED: ")
    assert (
        report.index("PASS suite example (1 passed)")
        < report.index("FAIL suite broken (0 passed, 1 failed)")
        < report.index("-- wrong, alone")
    )
    assert "ok      right\n1 replayed, 0 refused, 0 failed\nPASS capture into the caller's" in report
    assert "SKIP compute-sanitizer" in report
    assert "SKIP speed (it needs a real GPU)" in report
    assert report.endswith("SIMULATED: 3 passed, 1 failed, 3 skipped\n")


def test_without_a_gpu_it_fails_and_lists_the_libraries_in_wheels(pack):
    wheel = pack / "site-packages" / "nvidia" / "cudnn" / "lib"
    wheel.mkdir(parents=True)
    (wheel / "libcudnn.so.0").touch()
    report = report_of(pack, status=1, env=NO_GPU | {"PYTHONPATH": str(pack / "site-packages")})
    assert f"found in {wheel}: libcudnn.so.0" in report
    assert "SIMULATED" not in report
    assert report.endswith("0 passed, 1 failed, 1 skipped\n")


def test_an_archive_is_a_suite_whose_known_failures_are_not_failures(pack):
    shutil.move(pack / "cases" / "broken", pack / "many")
    for number in range(5):
        write_difference_case(pack / "many" / f"right{number}")
    shutil.make_archive(pack / "cases" / "nodes-1.0", "xztar", pack, "many")
    (pack / "known-failures.txt").write_text("wrong cpu,cuda mismatch It is planted.\n")
    assert "PASS suite nodes-1.0 (5 passed, 1 failed as known)" in report_of(pack, launcher=simulator())
    (pack / "known-failures.txt").write_text("wrong cuda refused It fails in another way.\n")
    assert "FAIL suite nodes-1.0 (5 passed, 1 failed)" in report_of(
        pack, "nodes-1.0", launcher=simulator(), status=1
    )


# Scripts stand in for the programs from here on, since these steps run only beside a real GPU.
PASS_ALL = """echo 'device: stand-in'; shift 3; for case; do echo "ok   ${case##*/}"; done"""


def report_with(pack, scripts, *options, status=0):
    defaults = {"onnx-tc": PASS_ALL, "cudnn-device-properties": "true", "nvidia-smi": "echo 81559 MiB"}
    for name, body in (defaults | {CAPTURE_CHECK: "true"} | scripts).items():
        write_script(pack / "bin" / name, body)
    path = f"{pack / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return report_of(pack, *options, status=status, env={"PATH": path, "PACK": str(pack)})


def test_a_sanitizer_finding_and_a_hang_each_fail_one_check(pack):
    scripts = {
        "cudnn-device-properties": "exec sleep 60",
        "compute-sanitizer": 'tool=$2; shift 8; "$@"; [ $tool != racecheck ] || { echo a hazard; exit 9; }',
    }
    report = report_with(pack, scripts, "--long", "--limit", 3, "--no-benchmark", "example", status=1)
    assert "FAIL cuDNN's device properties (no result in 3 s)" in report
    assert "a hazard\nFAIL compute-sanitizer racecheck, suite example (1 passed, exit status 9)" in report
    assert report.endswith("6 passed, 2 failed, 1 skipped\n")
    short = report_with(pack, scripts | {"cudnn-device-properties": "true"}, "--no-benchmark")
    assert "PASS compute-sanitizer memcheck, suite example" in short and "racecheck" not in short


def test_a_crash_fails_the_cases_that_have_no_result(pack):
    crash = {"onnx-tc": f"case $4 in *wrong) kill -SEGV $$ ;; esac; {PASS_ALL}"}
    report = report_with(pack, crash, "--no-benchmark", "--no-sanitizer", status=1)
    assert "FAIL suite broken (0 passed, 1 failed, exit status -11)" in report


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_suites_run_side_by_side(pack):
    """Each waits for the other."""
    write_difference_case(pack / "cases" / "other" / "second")
    meet = 'touch "$PACK/${4##*/}"; until [ -e "$PACK/wrong" ] && [ -e "$PACK/second" ]; do sleep 0.1; done'
    script = {"onnx-tc": f"case $4 in *wrong | *second) {meet} ;; esac; {PASS_ALL}"}
    report = report_with(pack, script, "--no-benchmark", "--no-sanitizer", "--limit", 30, "broken", "other")
    assert report.endswith("4 passed, 0 failed, 2 skipped\n")


def with_python(body):
    return {"python3": body, "python": body}


def test_what_the_deadline_cuts_off_is_not_reached(pack):
    scripts = {"onnx-tc": f"case $4 in *wrong) exec sleep 600 ;; esac; {PASS_ALL}"} | with_python("true")
    report = report_with(pack, scripts, "--no-sanitizer", "--deadline", 6, status=3)
    assert "PASS suite example" in report
    assert "NOT REACHED suite broken (0 passed, 1 not reached)" in report
    assert "NOT REACHED speed of the workloads" in report
    assert report.endswith("2 passed, 0 failed, 1 skipped, 5 not reached\n")


def test_speed_is_skipped_without_pytorch(pack):
    report = report_with(pack, with_python("exit 1"), "--no-sanitizer", "example")
    assert "SKIP speed (neither python3 nor python has" in report


def test_the_benchmark_s_tables_and_skips_reach_the_report(pack):
    body = (
        'case $2 in workloads) echo "a table for $4" ;; models) echo "skipped vit: no timm"; exit 77 ;; esac'
    )
    report = report_with(pack, with_python(body), "--no-sanitizer", "example")
    assert "a table for cuda\nPASS speed of the workloads" in report
    assert "SKIP speed of the models (skipped vit: no timm)" in report
    assert report.endswith("5 passed, 0 failed, 2 skipped\n")


def test_the_benchmark_starts_during_the_suites_but_gets_the_gpu_only_after_them(pack):
    suite = 'until [ -e "$PACK/started" ]; do sleep 0.1; done; sleep 1; touch "$PACK/ended"'
    benchmark = """[ "$2" = models ] || exit 0; touch "$PACK/started"
        until [ "$1" = --gpu-lock ]; do shift; done; flock "$2" test -e "$PACK/ended" """
    scripts = {"onnx-tc": f"case $4 in *wrong) {suite} ;; esac; {PASS_ALL}"} | with_python(benchmark)
    assert "PASS speed of the models" in report_with(pack, scripts, "--no-sanitizer", "--limit", 30)


@pytest.mark.parametrize("options", [["absent"], ["--limit", "soon"], ["--fast"]])
def test_wrong_usage(pack, options):
    assert options[-1] in execute(GPU_CHECK, "--pack", pack, *options, status=2).stderr
