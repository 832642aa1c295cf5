"""The plans of the operators in rows_attention.py."""

import pytest
from cli.command import onnx_tc_json
from fusion.test_attention import CUDNN
from ops.harness import Row, f16, f32, fed, flags, name_rows, run_directories
from ops.rows_attention import K, Q, V, experts, flex, with_nan

HALF_HEADS = f16(2, 4, 16, 32), f16(2, 2, 16, 32, low=-1), f16(2, 2, 16, 32, high=1)
SOME_ROWS_MASKED = flags(2, 1, 16, 16) & flags(2, 1, 16, 1, share=0.8)
MASKED = name_rows(
    Row("Attention", 25, *operands, expect="reference", **attributes)
    for *operands, attributes in [
        (*HALF_HEADS, SOME_ROWS_MASKED, {}),
        (with_nan(HALF_HEADS[0], 1, 2), *HALF_HEADS[1:], SOME_ROWS_MASKED, {}),
        (*HALF_HEADS, None, None, None, fed([16, 9]), {"is_causal": 1}),
        (*HALF_HEADS, {"left_window_size": 3, "is_causal": 1}),
    ]
)


def plan(row, folder, target, *options):
    row.write(folder, [])
    return onnx_tc_json("inspect", folder / "model.onnx", "--target", target, *options)["steps"]


@pytest.mark.parametrize("name", MASKED)
def test_attention_with_fully_masked_rows_is_one_library_call(tmp_path, name):
    details = [step["detail"] for step in plan(MASKED[name], tmp_path, "sm_90", *CUDNN)]
    assert [detail for detail in details if "matmul" in detail or "attention" in detail] == [
        "attention + mask"
    ]


@pytest.mark.parametrize("options", [(), CUDNN], ids=["generated", "cudnn"])
def test_a_gpu_gives_fully_masked_rows_zeros(tmp_path, options):
    for name, row in MASKED.items():
        row.write(tmp_path / name, row.expected())
    report = run_directories([tmp_path], "cuda", *options)
    assert {name: case.get("error") for name, case in report.items()} == dict.fromkeys(MASKED)


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_few_tokens_read_their_experts_in_place(tmp_path, target, transposed):
    assert len(plan(experts(2, 64, 96, groups=8, transposed=transposed), tmp_path, target)) == 1


def test_a_score_modifier_sees_the_outer_graph(tmp_path):
    bias = f32(3, 6)
    row = flex(Q, K, V, score_mod="g (float s) => (float t) { t = Add(s, bias) }")
    row.stored["bias"] = bias
    row.write(tmp_path / "case", Row("Attention", 23, Q, K, V, bias).expected())
    case = run_directories([tmp_path], "cpu")["case"]
    assert case["passed"], case["error"]
