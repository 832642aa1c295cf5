"""Seeded streams of requests for published models, in which each request has a new size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import voice
from applications import APPLICATIONS, SAMPLES_PER_SECOND, first_output
from cases import optimum_export
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Array = NDArray[Any]
# Is given a session for each of the stream's files, and gives the output that is compared.
Request = Callable[[list[Any]], Array]
T5_TOKENS, SMOLLM_TOKENS = 8, 16


@dataclass(frozen=True)
class Stream:
    title: str
    sizes: str
    count: int
    files: Callable[[Path], list[str]]  # of the folder of exports
    requests: Callable[[np.random.Generator], Iterator[Request]]
    target: float | None
    # Kokoro takes the phase of spectral bins near 0, so even ONNX Runtime differs by half from itself with
    # other optimisations. Only the length, which the model predicts, is compared.
    is_chaotic: bool = False

    def all_requests(self) -> list[Request]:
        return list(islice(self.requests(np.random.default_rng(0)), self.count))


def published(repository: str, _exports: Path) -> list[str]:
    return [hf_hub_download(repository, "onnx/model.onnx")]


def minilm_requests(random: np.random.Generator) -> Iterator[Request]:
    while True:
        ids = random.integers(1000, 30000, (random.integers(1, 9), random.integers(3, 129)))
        lengths = random.integers(1, ids.shape[1] + 1, (len(ids), 1))
        mask = (np.arange(ids.shape[1]) < lengths).astype(np.int64)
        yield partial(
            first_output, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        )


def piper_requests(_random: np.random.Generator) -> Iterator[Request]:
    return (partial(first_output, feeds) for feeds in voice.sentences(STREAMS["piper"].count))


def kokoro_requests(random: np.random.Generator) -> Iterator[Request]:
    style = random.normal(0, 0.1, (1, 256)).astype(np.float32)
    for length in random.permutation(np.arange(10, 50)):
        ids = np.pad(random.integers(43, 160, length), 1)[None]
        yield partial(first_output, {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)})


def wav2vec2_requests(random: np.random.Generator) -> Iterator[Request]:
    while True:
        samples = random.integers(SAMPLES_PER_SECOND, 5 * SAMPLES_PER_SECOND)
        yield partial(first_output, {"input_values": random.standard_normal((1, samples), np.float32)})


def empty_cache(session: Any) -> dict[str, Array]:
    ports = (port for port in session.get_inputs() if port.name.startswith("past_key_values"))
    return {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports}


def decode(session: Any, feeds: dict[str, Array], cache: dict[str, Array]) -> Array:
    """Updates the cache. T5's gives empty tensors for the parts that stay as they are."""
    outputs: list[Array] = session.run(None, feeds | cache)
    logits, *presents = outputs
    for port, present in zip(session.get_outputs()[1:], presents, strict=True):
        if present.size:
            cache[port.name.replace("present", "past_key_values")] = present
    return logits


def translate(text: Array, tokens: Array, sessions: list[Any]) -> Array:
    encoder, decoder = sessions
    mask, cache = np.ones_like(text), empty_cache(decoder)
    (states,) = encoder.run(None, {"input_ids": text, "attention_mask": mask})
    feeds = {"encoder_attention_mask": mask, "encoder_hidden_states": states}
    logits: Array
    for step, token in enumerate(tokens):
        logits = decode(
            decoder, feeds | {"input_ids": token, "use_cache_branch": np.array([step > 0])}, cache
        )
    return logits


def t5_requests(random: np.random.Generator) -> Iterator[Request]:
    for length in random.permutation(np.arange(5, 129)):
        text = random.integers(3, 32000, (1, length))
        yield partial(translate, text, random.integers(3, 32000, (T5_TOKENS, 1, 1)))


def complete(pieces: list[Array], sessions: list[Any]) -> Array:
    logits: Array
    cache, end = empty_cache(sessions[0]), 0
    for ids in pieces:
        start, end = end, end + ids.shape[1]
        feeds = {
            "input_ids": ids,
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        logits = decode(sessions[0], feeds, cache)
    return logits


def smollm_requests(random: np.random.Generator) -> Iterator[Request]:
    for length in random.permutation(np.arange(5, 65)):
        yield partial(complete, [random.integers(3, 49000, (1, n)) for n in (length, *[1] * SMOLLM_TOKENS)])


STREAMS = {
    "minilm": Stream(
        "MiniLM",
        "1 to 8 texts of 3 to 128 tokens",
        300,
        partial(published, "Xenova/all-MiniLM-L6-v2"),
        minilm_requests,
        1.15,
    ),
    "piper": Stream("Piper", "4 to 24 words", 40, lambda _: [voice.model()], piper_requests, 1),
    "kokoro": Stream(
        "Kokoro",
        "10 to 49 phonemes",
        12,
        partial(published, "onnx-community/Kokoro-82M-v1.0-ONNX"),
        kokoro_requests,
        1,
        is_chaotic=True,
    ),
    "wav2vec2": Stream(
        "wav2vec2-base",
        "1 to 5 s of sound",
        20,
        partial(optimum_export, "facebook/wav2vec2-base-960h", ["model"]),
        wav2vec2_requests,
        1,
    ),
    "t5": Stream(
        "T5-small",
        f"5 to 128 tokens, then {T5_TOKENS} one by one",
        60,
        partial(optimum_export, "google-t5/t5-small", ["encoder_model", "decoder_model_merged"]),
        t5_requests,
        1,
    ),
    "smollm2": Stream(
        "SmolLM2-135M",
        f"5 to 64 tokens, then {SMOLLM_TOKENS} one by one",
        12,
        partial(optimum_export, "HuggingFaceTB/SmolLM2-135M-Instruct", ["model"]),
        smollm_requests,
        None,
    ),
} | {name: Stream(a.title, a.sizes, a.count, a.files, a.requests, 1) for name, a in APPLICATIONS.items()}
