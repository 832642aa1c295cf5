"""The table of how many steps a model's plan for sm_90 has. It needs no GPU."""

from dataclasses import dataclass
from pathlib import Path

from runners import onnx_tc
from tables import judged

HEADING = ["Model", "Steps", "Fused kernels", "Library calls"]


@dataclass(frozen=True)
class Plan:
    title: str
    name: str  # and size, as the exporter has them
    size: str
    most_steps: int
    options: tuple[str, ...] = ()


PLANS = (
    Plan("ResNet-50", "resnet50", "full", 104),
    Plan("ResNet-50, `--finite-math`", "resnet50", "full", 57, ("--finite-math",)),
    Plan("BERT-base, float32", "bert", "full", 128),
    Plan("BERT-base, float16", "bert_fp16", "full", 102),
    Plan("BERT-base, float16, with no library", "bert_fp16", "full", 90, ("--mapping", '{"library": false}')),
    Plan("The zoo's three-layer BERT", "bert", "tiny", 36),
)


def row(plan: Plan, folder: Path, programs: Path) -> list[str]:
    arguments = [str(folder / "model.onnx"), "--inputs", str(folder / "test_data_set_0"), "--target", "sm_90"]
    kinds = [step["kind"] for step in onnx_tc(programs, ["inspect", *arguments, *plan.options])["steps"]]
    steps = judged(str(len(kinds)), len(kinds) <= plan.most_steps, f"at most {plan.most_steps}")
    return [plan.title, steps, str(kinds.count("fused")), str(kinds.count("library"))]
