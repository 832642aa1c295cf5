"""A fixed batch of random graphs agrees with ONNX Runtime, and so does each shrunk one that once did not."""

import json
from pathlib import Path

import pytest
from cli.command import simulator
from random_graphs.batches import BATCH, check, check_symbolic
from random_graphs.carried import CarriedCase
from random_graphs.running import run

# How many batches, and how many graphs of each: few, so that many settings have their turn.
SAMPLES = {"ref": (20, BATCH), "cpu": (30, 6), "cuda": (15, 4)}
FOUND = sorted(path.parent for path in (Path(__file__).parents[1] / "cases" / "found").glob("*/data.json"))


@pytest.mark.parametrize(
    ("device", "batch"), [(name, i) for name in SAMPLES for i in range(SAMPLES[name][0])]
)
def test_batch(device, batch):
    if device == "cuda":
        simulator()
    assert not check(range(batch * BATCH, batch * BATCH + SAMPLES[device][1]), [device])


@pytest.mark.parametrize(
    ("device", "seeds"), [("cpu", range(40)), ("cuda", range(40, 50))], ids=["cpu", "cuda"]
)
def test_symbolic_axes(device, seeds):
    if device == "cuda":
        simulator()
    assert not check_symbolic(seeds, [device])


@pytest.mark.parametrize(
    ("device", "seeds"), [("cpu", range(24)), ("cuda", range(24, 30))], ids=["cpu", "cuda"]
)
def test_carried_state(device, seeds):
    if device == "cuda":
        simulator()
    assert not check_symbolic(seeds, [device], CarriedCase)


@pytest.mark.parametrize("folder", FOUND, ids=lambda folder: folder.name)
def test_found(folder):
    about = json.loads((folder / "data.json").read_text())
    if "cuda" in about["arguments"]:
        simulator()
    assert not run([folder], about["arguments"])
