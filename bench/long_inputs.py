"""Published models whose inputs are long enough for attention to count."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from cases import Case, optimum_export, save_inputs

PROMPT = 512
EMPTY_CACHE = np.zeros((1, 3, 0, 64), np.float32)


def decoder_case(name: str, file: str, past: int, new: int, scratch: Path) -> Case:
    """One step of SmolLM2, whichever tool exported it."""
    known = {
        "input_ids": np.random.default_rng(past).integers(3, 49000, (1, new)),
        "attention_mask": np.ones((1, past + new), np.int64),
        "position_ids": np.arange(past, past + new)[None],
    }
    ports = [port.name for port in onnx.load(file, load_external_data=False).graph.input]
    inputs = {port: known.get(port, EMPTY_CACHE) for port in ports}
    if past:  # with a random cache, the logits would depend on every rounding
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        pasts = [port for port in ports if port not in known]
        presents = [port.replace("past_key_values", "present") for port in pasts]
        prompt = decoder_case(name, file, 0, past, scratch).feeds()
        inputs |= zip(pasts, session.run(presents, prompt), strict=True)
    return Case(name, f"{new} tokens", "float32", file, save_inputs(inputs, scratch))


def prompt_case(exports: Path, scratch: Path) -> Case:
    (file,) = optimum_export("HuggingFaceTB/SmolLM2-135M-Instruct", ["model"], exports)
    return decoder_case("smollm2-prompt", file, 0, PROMPT, scratch)


def whisper_case(exports: Path, scratch: Path) -> Case:
    (file,) = optimum_export("openai/whisper-base", ["encoder_model"], exports)
    inputs = {"input_features": np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32) / 2}
    return Case("whisper-encoder", "30 s of sound", "float32", file, save_inputs(inputs, scratch))


MAKERS = {"smollm2-prompt": prompt_case, "whisper-encoder": whisper_case}
