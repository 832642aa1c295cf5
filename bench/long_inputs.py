"""Published models whose inputs are long enough for attention to count."""

from pathlib import Path

import numpy as np
import onnx
from cases import Case, optimum_export, save_inputs

PROMPT = 512
CACHE_HEADS, HEAD_SIZE = 3, 64


def decoder_case(name: str, file: str, past: int, new: int, scratch: Path) -> Case:
    """One step of SmolLM2, whichever tool exported it."""
    random = np.random.default_rng(0)
    known = {
        "input_ids": random.integers(3, 49000, (1, new)),
        "attention_mask": np.ones((1, past + new), np.int64),
        "position_ids": np.arange(past, past + new)[None],
    }
    cache = random.standard_normal((1, CACHE_HEADS, past, HEAD_SIZE), np.float32) / 4
    ports = onnx.load(file, load_external_data=False).graph.input
    inputs = {port.name: known.get(port.name, cache) for port in ports}
    return Case(name, f"{new} tokens", "float32", file, save_inputs(inputs, scratch))


def prompt_case(exports: Path, scratch: Path) -> Case:
    (file,) = optimum_export("HuggingFaceTB/SmolLM2-135M-Instruct", ["model"], exports)
    return decoder_case("smollm2-prompt", file, 0, PROMPT, scratch)


def whisper_case(exports: Path, scratch: Path) -> Case:
    (file,) = optimum_export("openai/whisper-base", ["encoder_model"], exports)
    inputs = {"input_features": np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32) / 2}
    return Case("whisper-encoder", "30 s of sound", "float32", file, save_inputs(inputs, scratch))


MAKERS = {"smollm2-prompt": prompt_case, "whisper-encoder": whisper_case}
