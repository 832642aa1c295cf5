"""Published packages that were written for ONNX Runtime, used as their own documentation shows.

Each function loads its models and returns a request. They import late, once `onnxruntime` has been chosen.
"""

import argparse
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from applications import CONTEXT, SAMPLES_PER_SECOND, TEXT, printed, speech_frames
from cases import optimum_export
from numpy.typing import NDArray

# What must be equal, and numbers that must be close.
Result = tuple[object, NDArray[Any]]
Request = Callable[[], Result]
NEW_TOKENS = 12


def rapidocr(_: Path) -> Request:
    package = importlib.import_module("rapidocr")
    folder = Path(str(package.__file__)).with_name("models")
    # Named, so that it never downloads any.
    files = {
        f"{part}.model_path": str(next(folder.glob(f"*_{part.lower()}_*"))) for part in ("Det", "Cls", "Rec")
    }
    engine = package.RapidOCR(params=files | {"Global.log_level": "error"})
    page = (
        ((printed(np.random.default_rng(0), 736, 1024, 96) + 1) * 127.5).astype(np.uint8).transpose(1, 2, 0)
    )

    def request() -> Result:
        found = engine(page)
        return (found.txts, found.boxes.tolist()), np.array(found.scores)

    return request


def magika(_: Path) -> Request:
    detector = importlib.import_module("magika").Magika()
    root = Path(__file__).resolve().parents[1]
    files = [*sorted(root.glob("base/*.c"))[:10], *sorted(Path(argparse.__file__).parent.glob("c*.py"))[:10]]

    def request() -> Result:
        found = detector.identify_paths(files)
        return [str(one.output.label) for one in found], np.array([one.score for one in found])

    return request


def silero(_: Path) -> Request:
    torch = importlib.import_module("torch")
    package = importlib.import_module("silero_vad")
    model = package.load_silero_vad(onnx=True)
    sound = np.resize(speech_frames(np.random.default_rng(0))[:, CONTEXT:], 10 * SAMPLES_PER_SECOND)

    def request() -> Result:
        return None, model.audio_forward(torch.from_numpy(sound), SAMPLES_PER_SECOND).numpy()

    return request


def piper(_: Path) -> Request:
    import voice

    package = importlib.import_module("piper")
    download = partial(importlib.import_module("huggingface_hub").hf_hub_download, voice.REPOSITORY)
    speaker = package.PiperVoice.load(download(voice.FILE), download(f"{voice.FILE}.json"))
    config = package.SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)  # or two runs could not be compared

    def request() -> Result:
        return None, np.concatenate([chunk.audio_float_array for chunk in speaker.synthesize(TEXT, config)])

    return request


def feature_extraction(_: Path) -> Request:
    transformers, original = importlib.import_module("transformers"), "sentence-transformers/all-MiniLM-L6-v2"
    model = importlib.import_module("optimum.onnxruntime").ORTModelForFeatureExtraction.from_pretrained(
        "Xenova/all-MiniLM-L6-v2",
        subfolder="onnx",
        file_name="model.onnx",
        config=transformers.AutoConfig.from_pretrained(original),
    )
    sentences = [" ".join(TEXT.split()[:count]) for count in range(4, 20, 2)]
    inputs = transformers.AutoTokenizer.from_pretrained(original)(
        sentences, padding=True, return_tensors="pt"
    )
    return lambda: (None, model(**inputs).last_hidden_state.numpy())


def causal_lm(exports: Path, use_io_binding: bool = False) -> Request:
    folder = Path(optimum_export("HuggingFaceTB/SmolLM2-135M-Instruct", ["model"], exports)[0]).parent
    model = importlib.import_module("optimum.onnxruntime").ORTModelForCausalLM.from_pretrained(
        folder, use_io_binding=use_io_binding
    )
    inputs = importlib.import_module("transformers").AutoTokenizer.from_pretrained(folder)(
        TEXT, return_tensors="pt"
    )
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}

    def request() -> Result:
        made = model.generate(
            **inputs, **lengths, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        return made.sequences.tolist(), np.stack([step.numpy() for step in made.logits])

    return request


@dataclass(frozen=True)
class Client:
    title: str
    distribution: str
    work: str
    load: Callable[[Path], Request]  # of the folder of exports


CLIENTS = {
    "rapidocr": Client("RapidOCR", "rapidocr", "Reads a page of 8 lines", rapidocr),
    "magika": Client("Magika", "magika", "Identifies 20 files", magika),
    "silero": Client("Silero VAD", "silero_vad", "Scores 10 s of sound", silero),
    "piper": Client("Piper", "piper-tts", "Speaks a sentence", piper),
    "embeddings": Client(
        "`ORTModelForFeatureExtraction`, optimum-onnx",
        "optimum-onnx",
        "MiniLM embeds 8 sentences",
        feature_extraction,
    ),
    "generation": Client(
        "`ORTModelForCausalLM`, optimum-onnx",
        "optimum-onnx",
        f"SmolLM2-135M writes {NEW_TOKENS} tokens",
        causal_lm,
    ),
    "generation-bound": Client(
        "`ORTModelForCausalLM`, optimum-onnx",
        "optimum-onnx",
        "The same with `use_io_binding`",
        partial(causal_lm, use_io_binding=True),
    ),
}
