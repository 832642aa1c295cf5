"""Files and seeded inputs for Magika, PP-OCR, Silero VAD and torchvision's detectors.

traffic.py makes streams of them. As a command, this writes a request of each as an ONNX test folder.
"""

import argparse
import importlib
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import UnavailableError, require
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]
Random = np.random.Generator
BENCH = Path(__file__).resolve().parent
MAGIKA, RAPIDOCR, SILERO = "magika==1.0.3", "rapidocr==3.10.0", "silero_vad==6.3"
MAGIKA_END = 1024  # the bytes that it reads at each end of a file
SAMPLES_PER_SECOND, CHUNK, CONTEXT = 16000, 512, 64
LINE_HEIGHT, LINES = 48, 6  # RapidOCR's batches
TEXT = "a quiet river runs past the old mill and 12 children wait on the bridge for the evening train"


def from_wheel(requirement: str, member: str, exports: Path) -> Path:
    """The package is downloaded, but not installed."""
    folder = exports / requirement.replace("==", "-")
    if not any(folder.glob("*.whl")):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        if subprocess.run([*pip, "--dest", folder, requirement], stdout=sys.stderr, check=False).returncode:
            raise UnavailableError(f"{requirement} could not be downloaded")
    if not (folder / member).exists():
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extract(member, folder)
    return folder / member


def ocr_model(name: str, exports: Path) -> Path:
    require("PIL")  # which draws its inputs
    return from_wheel(RAPIDOCR, f"rapidocr/models/{name}.onnx", exports)


def detector(name: str, exports: Path) -> Path:
    file = exports / "torchvision" / f"{name}.onnx"
    if not file.exists():
        require("torch", "torchvision")
        file.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, str(BENCH / "detectors.py"), name, str(file.with_suffix(".part"))]
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            raise UnavailableError(f"{name} could not be exported")
        file.with_suffix(".part").rename(file)
    return file


def file_ends(random: Random) -> Feeds:
    """Of one of Python's own source files."""
    files = [
        file for file in sorted(Path(argparse.__file__).parent.glob("*.py")) if file.stat().st_size > 4096
    ]
    content = np.frombuffer(files[random.integers(len(files))].read_bytes(), np.uint8)
    return {"bytes": np.concatenate([content[:MAGIKA_END], content[-MAGIKA_END:]], dtype=np.int32)[None]}


def printed(random: Random, height: int, width: int, pitch: int) -> Array:
    """Lines of black words on white, in three channels from -1 to 1."""
    image = importlib.import_module("PIL.Image").new("L", (width, height), 255)
    pen = importlib.import_module("PIL.ImageDraw").Draw(image)
    for top in range(0, height, pitch):
        pen.text((8, top + 4), " ".join(random.choice(TEXT.split(), random.integers(3, 12))), font_size=32)
    return np.stack([np.asarray(image, np.float32) / 127.5 - 1] * 3)


def page(random: Random) -> Feeds:
    return {"x": printed(random, 736, 32 * int(random.integers(23, 41)), 2 * LINE_HEIGHT)[None]}


def lines(least_width: int, most_width: int, random: Random) -> Feeds:
    count, width = random.integers(1, LINES + 1), int(random.integers(least_width, most_width + 1))
    return {"x": np.stack([printed(random, LINE_HEIGHT, width, LINE_HEIGHT) for _ in range(count)])}


def speech_frames(random: Random) -> Array:
    """Syllables of a gliding vowel over noise. Each row is a chunk, after the end of the one before."""
    time = np.arange(random.integers(2 * SAMPLES_PER_SECOND, 10 * SAMPLES_PER_SECOND)) / SAMPLES_PER_SECOND
    phase = 2 * np.pi * (random.uniform(100, 200) * time + 3 * np.sin(7 * time))
    vowel = sum(np.sin(k * phase) / (1 + abs(k - 4)) for k in range(1, 20))
    sound = 0.1 * vowel * np.sin(20 * time).clip(0) + random.normal(0, 0.003, time.size)
    frames: Array = np.lib.stride_tricks.sliding_window_view(sound, CONTEXT + CHUNK)[::CHUNK]
    return np.array(frames, np.float32)


def speech_clip(random: Random) -> Feeds:
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": speech_frames(random), "h": state, "c": state}


def listen(feeds: Feeds, sessions: list[Any]) -> Array:
    """Chunk by chunk, as from a microphone."""
    state, rate, found = np.zeros((2, 1, 128), np.float32), np.array(SAMPLES_PER_SECOND), []
    for frame in feeds["input"]:
        probability, state = sessions[0].run(None, {"input": frame[None], "state": state, "sr": rate})
        found.append(probability)
    return np.concatenate(found)


def photo(random: Random) -> Array:
    """Coloured rectangles under noise, in the sizes of COCO's images."""
    image = np.full((3, random.integers(420, 481), 640), 0.5)
    for _ in range(60):
        top, left, height, width = random.integers((0, 0, 10, 10), (400, 600, 200, 200))
        image[:, top : top + height, left : left + width] = random.random((3, 1, 1))
    return np.array((image + random.normal(0, 0.05, image.shape)).clip(0, 1), np.float32)


def scene(random: Random) -> Feeds:
    return {"image": photo(random)}


def detect(feeds: Feeds, sessions: list[Any]) -> Array:
    """A row of numbers near 1 for each detection. Nearly equal scores may swap, so they give no order."""
    names = [port.name for port in sessions[0].get_outputs()]
    found = dict(zip(names, sessions[0].run(None, feeds), strict=True))
    columns = [found["boxes"] / 640, found["scores"], found["labels"] / 91]
    if "masks" in found:
        columns.append(found["masks"].sum((1, 2, 3)) / (found["masks"] > 0).sum((1, 2, 3)).clip(1))
    return np.column_stack(columns)[np.lexsort((found["boxes"].sum(1), found["labels"]))]


def first_output(feeds: Feeds, sessions: list[Any]) -> Array:
    output: Array = sessions[0].run(None, feeds)[0]
    return output


@dataclass(frozen=True)
class Application:
    title: str
    sizes: str
    count: int  # of the requests in its stream
    file: Callable[[Path], Path]  # of the folder of exports
    feeds: Callable[[Random], Feeds]
    serve: Callable[[Feeds, list[Any]], Array] = first_output

    def files(self, exports: Path) -> list[str]:
        return [str(self.file(exports))]

    def requests(self, random: Random) -> Iterator[Callable[[list[Any]], Array]]:
        while True:
            yield partial(self.serve, self.feeds(random))


PHOTOS = "a photo of 420 to 480 by 640"
APPLICATIONS = {
    "magika": Application(
        "Magika",
        "a file's first and last 1,024 bytes",
        500,
        partial(from_wheel, MAGIKA, "magika/models/standard_v3_3/model.onnx"),
        file_ends,
    ),
    "ocr-detection": Application(
        "PP-OCRv6 detection",
        "a page of 736 by 736 to 1,280",
        12,
        partial(ocr_model, "PP-OCRv6_det_small"),
        page,
    ),
    "ocr-classification": Application(
        "PP-OCR classification",
        f"1 to {LINES} lines of width 192",
        300,
        partial(ocr_model, "ch_ppocr_mobile_v2.0_cls_mobile"),
        partial(lines, 192, 192),
    ),
    "ocr-recognition": Application(
        "PP-OCRv6 recognition",
        f"1 to {LINES} lines of width 320 to 800",
        40,
        partial(ocr_model, "PP-OCRv6_rec_small"),
        partial(lines, 320, 800),
    ),
    "silero": Application(
        "Silero VAD",
        "2 to 10 s of sound, chunk by chunk",
        60,
        partial(from_wheel, SILERO, "silero_vad/data/silero_vad.onnx"),
        speech_clip,
        listen,
    ),
    "silero-sequence": Application(
        "Silero VAD for clips",
        "2 to 10 s of sound",
        200,
        partial(from_wheel, SILERO, "silero_vad/data/silero_vad_16k_sequence.onnx"),
        speech_clip,
    ),
    "faster-rcnn": Application("Faster R-CNN", PHOTOS, 4, partial(detector, "faster-rcnn"), scene, detect),
    "mask-rcnn": Application("Mask R-CNN", PHOTOS, 4, partial(detector, "mask-rcnn"), scene, detect),
    "ssdlite": Application("SSDlite", PHOTOS, 30, partial(detector, "ssdlite"), scene, detect),
}


class Recorder:
    """A session that keeps its last run."""

    def __init__(self, session: Any) -> None:
        self.session, self.get_outputs = session, session.get_outputs
        self.feeds: Feeds = {}
        self.outputs: list[Array] = []

    def run(self, names: None, feeds: Feeds) -> list[Array]:
        self.feeds = {port.name: feeds[port.name] for port in self.session.get_inputs()}
        self.outputs = list(self.session.run(names, feeds))
        return self.outputs


def main() -> None:
    import onnxruntime
    from peer_onnxruntime import best_options
    from sweep_case import write_test_folder

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", metavar="OUT_DIR", type=Path)
    parser.add_argument("--model", nargs="+", choices=APPLICATIONS, default=APPLICATIONS, metavar="NAME")
    parser.add_argument("--exports", type=Path, metavar="DIR", default=BENCH.parent / "build/exports")
    args = parser.parse_args()
    for name in args.model:
        application = APPLICATIONS[name]
        file = application.file(args.exports)
        recorder = Recorder(onnxruntime.InferenceSession(file, best_options([0]), ["CPUExecutionProvider"]))
        next(application.requests(np.random.default_rng(0)))([recorder])
        write_test_folder(args.out_dir / name, file.read_bytes(), recorder.feeds, recorder.outputs)
        print(f"{args.out_dir / name}: outputs of {[output.shape for output in recorder.outputs]}")


if __name__ == "__main__":
    main()
