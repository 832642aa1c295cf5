"""Published models whose inputs are long enough for attention to count."""

from pathlib import Path

import numpy as np
import onnx
from cases import Case, optimum_export, save_inputs

PROMPT = 512


def prompt_case(exports: Path, scratch: Path) -> Case:
    (file,) = optimum_export("HuggingFaceTB/SmolLM2-135M-Instruct", ["model"], exports)
    inputs = {
        "input_ids": np.random.default_rng(0).integers(3, 49000, (1, PROMPT)),
        "attention_mask": np.ones((1, PROMPT), np.int64),
        "position_ids": np.arange(PROMPT)[None],
    }
    for port in onnx.load(file).graph.input:
        if port.name not in inputs:
            _, heads, _, size = (dim.dim_value for dim in port.type.tensor_type.shape.dim)
            inputs[port.name] = np.zeros((1, heads, 0, size), np.float32)
    return Case("smollm2-prompt", f"{PROMPT} tokens", "float32", file, save_inputs(inputs, scratch))


def whisper_case(exports: Path, scratch: Path) -> Case:
    (file,) = optimum_export("openai/whisper-base", ["encoder_model"], exports)
    inputs = {"input_features": np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32) / 2}
    return Case("whisper-encoder", "30 s of sound", "float32", file, save_inputs(inputs, scratch))


MAKERS = {"smollm2-prompt": prompt_case, "whisper-encoder": whisper_case}
