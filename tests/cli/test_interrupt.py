"""Ctrl-C ends a command in the middle of a run that would not end."""

import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from cli.command import COUNTED_LOOP, ENDLESS, PROGRAM, strict_json, write_model, write_tensor


def processor_ticks(process):
    return int(Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11])


def interrupted(folder, command, *options):
    model = write_model(folder, COUNTED_LOOP)
    n, x = write_tensor(folder / "n.npy", ENDLESS, dtype=np.int64), write_tensor(folder / "x.npy", [1, 2, 3])
    words = [PROGRAM, command, model, "--input", f"n={n}", "--input", f"x={x}", *options]
    with subprocess.Popen(
        list(map(str, words)),
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            while process.poll() is None and processor_ticks(process) < 50:  # until it is in the loop
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            return process.communicate(timeout=120)[0], process.returncode
        finally:
            process.kill()


@pytest.mark.parametrize(("command", "device"), [("run", "cpu"), ("run", "ref"), ("bench", "cpu")])
def test_the_shell_sees_the_signal(tmp_path, command, device):
    assert interrupted(tmp_path, command, "--device", device)[1] == -signal.SIGINT


def test_tune_keeps_its_file(tmp_path):
    text, status = interrupted(tmp_path, "tune", "--device", "cpu", "--tuning", tmp_path / "t.json", "--json")
    assert status == 0 and strict_json(text)["interrupted"]
    assert strict_json((tmp_path / "t.json").read_text())["onnx-tc-tuning"] == 1
