"""Quantised and optimised files, made by the tools that their publishers use."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from cases import UnavailableError, optimum_export, require
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model
from workloads import Array

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GGUF_LAYER_TENSORS = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: dict[str, Array]) -> None:
        self.left: Iterator[dict[str, Array]] = iter([feeds])

    def get_next(self) -> dict[str, Array] | None:
        return next(self.left, None)


def place(exports: Path, name: str) -> Path:
    (exports / name).mkdir(parents=True, exist_ok=True)
    return exports / name / "model.onnx"


def in_qdq(plain: str, feeds: dict[str, Array], exports: Path) -> str:
    file = place(exports, f"{Path(plain).parent.name}-qdq")
    if not file.exists():
        prepared = file.with_name("prepared.onnx")
        quantization.quant_pre_process(plain, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(prepared, file, Calibration(feeds), per_channel=True)
        prepared.unlink()
    return str(file)


def optimised(plain: str, exports: Path) -> str:
    """As optimum's level O2 leaves a BERT."""
    file = place(exports, "minilm-optimised")
    if not file.exists():
        optimize_model(plain, "bert", opt_level=2).save_model_to_file(str(file))
    return str(file)


def smollm2_int8(exports: Path) -> str:
    file = place(exports, "smollm2-int8")
    if not file.exists():
        quantization.quantize_dynamic(*optimum_export(SMOLLM2, ["model"], exports), file)
    return str(file)


def smollm2_int4(exports: Path) -> str:
    file = place(exports, "smollm2-int4")
    if not file.exists():
        require("onnxruntime_genai", "transformers")
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOLLM2, "-p", "int4"]
        places = ["-o", str(file.parent), "-c", str(exports / "builder-cache")]
        if subprocess.run([*builder, "-e", "cpu", *places, "--extra_options", "hf_token=false"]).returncode:
            raise UnavailableError("the builder failed")
    return str(file)


def write_gguf(file: Path) -> None:
    """For timing alone: it has no tokeniser, and its rotary pairs are not in llama.cpp's order."""
    import gguf
    import transformers

    model = transformers.AutoModel.from_pretrained(SMOLLM2).float()
    config, writer = model.config, gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = {"embed_tokens": "token_embd", "norm": "output_norm"}
    for layer in range(config.num_hidden_layers):
        names |= {f"layers.{layer}.{old}": f"blk.{layer}.{new}" for old, new in GGUF_LAYER_TENSORS.items()}
    for old, new in names.items():
        writer.add_tensor(f"{new}.weight", np.asarray(model.get_parameter(f"{old}.weight").detach()))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def smollm2_q4_0(exports: Path) -> Path:
    file = exports / "smollm2-q4_0.gguf"
    if not file.exists():
        require("gguf", "transformers")
        plain = file.with_name("smollm2-float32.gguf")
        write_gguf(plain)
        subprocess.run(["llama-quantize", plain, file, "Q4_0"], check=True, capture_output=True)
        plain.unlink()
    return file
