"""Answers a question with a language model whose cache stays in the session.

pip install transformers optimum-onnx
optimum-cli export onnx -m HuggingFaceTB/SmolLM2-135M-Instruct smollm2
python generate.py smollm2 "Why is the sky blue?"
"""

import sys
from typing import Any

import numpy as np
import onnx_tc
from transformers import AutoTokenizer

MOST_TOKENS = 200

folder, question = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(folder)
session = onnx_tc.Session(f"{folder}/model.onnx")
session.carry()  # each present.* output becomes the next run's past_key_values.* input

chat = [{"role": "user", "content": question}]
tokens = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False))
pasts: list[Any] = [port for port in session.get_inputs() if port.name.startswith("past_key_values")]
feeds: dict[str, Any] = {
    port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in pasts
}
prompt, seen = len(tokens), 0
while tokens[-1] != tokenizer.eos_token_id and len(tokens) < prompt + MOST_TOKENS:
    feeds["input_ids"] = np.array([tokens[seen:]])
    feeds["position_ids"] = np.arange(seen, len(tokens))[None]
    feeds["attention_mask"] = np.ones((1, len(tokens)), np.int64)
    (logits,) = session.run(["logits"], feeds)
    feeds, seen = {}, len(tokens)
    tokens.append(int(logits[0, -1].argmax()))
print(tokenizer.decode(tokens[prompt:], skip_special_tokens=True))
