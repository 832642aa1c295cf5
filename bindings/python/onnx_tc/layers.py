"""The layer library: each .tc file of it is an attribute, such as `layers.softmax`."""

from . import _files
from ._comprehension import Comprehension

_FOLDER = _files.FOLDER / "tc"


def __dir__() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.tc"))


def __getattr__(name: str) -> Comprehension:
    if name not in __dir__():
        raise AttributeError(f"there is no layer '{name}'; there are {', '.join(__dir__())}")
    layer = globals()[name] = Comprehension((_FOLDER / f"{name}.tc").read_text("utf-8"), name)
    return layer
