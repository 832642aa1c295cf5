"""bench --decode, and test --carry."""

import numpy as np
import onnxruntime
import pytest
from cli.command import (
    DIFFERENCE,
    onnx_tc,
    onnx_tc_json,
    refusal,
    write_model,
    write_tensor,
)
from fusion.decoders import WORDS, empty_cache, write_decoder
from ops.harness import run_directories


def test_the_report(tmp_path):
    report = onnx_tc_json(
        "bench", write_decoder(tmp_path), "--device=cpu", "--decode=5", "--dim=tokens=12", "--dim=batch=2"
    )
    decode = report["decode"]
    assert [decode[key] for key in ("batch", "past", "prompt", "tokens")] == [2, 0, 12, 5]
    assert decode["bandwidth_fraction"] == pytest.approx(
        decode["bytes_per_token"] * decode["tokens_per_second"] / 2 / decode["read_bytes_per_second"],
        rel=1e-3,
    )


def test_refusals(tmp_path):
    model = write_model(tmp_path, DIFFERENCE)
    assert "no input for tokens" in refusal("bench", model, "--device=cpu", "--decode=5")
    assert "has no cache" in refusal("inspect", model, "--carry")
    assert "takes no" in onnx_tc("bench", model, "--decode=5", "--csv", tmp_path / "x.csv", status=2).stderr


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_data_sets_go_on_from_the_carried_cache(tmp_path, device):
    peer, rng = onnxruntime.InferenceSession(write_decoder(tmp_path, layers=1)), np.random.default_rng(0)
    cache = start = empty_cache(batch=2, layers=1)
    for step, length in enumerate([20, 1, 1, 1, 1, 3]):
        ids, data = rng.integers(0, WORDS, (2, length)), tmp_path / f"test_data_set_{step}"
        outputs = peer.run(None, {"input_ids": ids} | cache)
        for i, (name, array) in enumerate(({"input_ids": ids} | start).items()):
            write_tensor(data / f"input_{i}.pb", array, name, array.dtype)
        for i, array in enumerate(outputs):
            write_tensor(data / f"output_{i}.pb", array)
        cache, start = dict(zip(cache, outputs, strict=False)), {}
    (tmp_path / "data.json").write_text('{"atol": 1e-4}')
    (case,) = run_directories([tmp_path], device, "--carry").values()
    assert case["passed"], case["error"]
