"""Trains a network with a layer of its own, exports it, and runs it with onnx-tc-run.

python train.py FOLDER
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_tc
import torch

# Each unit responds to the points near its centre. The gradient is derived.
SOURCE = """
def radial(float(M, K) X, float(N, K) Centres) -> (Y) {
  Distance(m, n) +=! d * d where d = X(m, k) - Centres(n, k)
  Y(m, n) = exp(-Distance(m, n))
}
"""
radial = onnx_tc.define(SOURCE)


class Network(torch.nn.Module):
    def __init__(self, units: int = 8) -> None:
        super().__init__()
        self.centres = torch.nn.Parameter(torch.randn(units, 2))
        self.scores = torch.nn.Linear(units, 2)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.scores(radial(points, self.centres))
        return scores


def is_outside_the_circle(points: torch.Tensor) -> torch.Tensor:
    return (points.square().sum(dim=1) > 1).long()


def train(network: Network) -> None:
    optimiser = torch.optim.Adam(network.parameters(), lr=0.05)
    for step in range(301):
        points = torch.randn(256, 2)
        loss = torch.nn.functional.cross_entropy(network(points), is_outside_the_circle(points))
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


def main(folder: Path) -> None:
    torch.manual_seed(0)
    network = Network()
    train(network)

    folder.mkdir(parents=True, exist_ok=True)
    model, points = folder / "network.onnx", torch.randn(256, 2)
    torch.onnx.export(network.eval(), (points,), model, input_names=["points"], verbose=False)
    np.save(folder / "points.npy", points.numpy())
    options = ["--input", f"points={folder / 'points.npy'}", "--output-dir", str(folder)]
    subprocess.run(["onnx-tc-run", *options, "--", model], check=True)

    scores = torch.from_numpy(np.load(folder / "output_0.npy"))
    torch.testing.assert_close(scores, network(points), rtol=1e-4, atol=1e-4)
    print(f"accuracy: {(scores.argmax(dim=1) == is_outside_the_circle(points)).float().mean():.1%}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
