"""Outputs and streams for a run that is given PyTorch's tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

if TYPE_CHECKING:
    from ._core import Described


def current_stream(gpu: int) -> int:
    return int(torch.cuda.current_stream(gpu).cuda_stream)


class Memory:
    """Makes tensors on a GPU, or for None on the host."""

    def __init__(self, gpu: int | None) -> None:
        self.gpu = gpu
        self.device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")

    def __call__(self, described: Described) -> tuple[object, object]:
        dtype, shape = described
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)
        return tensor, to_dlpack(tensor)

    def adopt(self, result: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        if result.dtype.name == "bfloat16":
            return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16).to(self.device)
        if result.dtype.name.startswith("float8"):
            codes = torch.from_numpy(result.view(np.uint8))
            return codes.view(getattr(torch, result.dtype.name)).to(self.device)
        return torch.from_numpy(result).to(self.device)
