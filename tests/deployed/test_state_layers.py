"""What onnxruntime_genai's builder writes for LFM2 and Qwen3.5 agrees with ONNX Runtime."""

import numpy as np
import pytest
from deployed.microsoft_rows import errors_of, report_fixture, row, runs_of
from ops.harness import Stored, f16, f32, name_rows, uniform

SAMPLES, TAPS = f32(2, 6, 5), Stored(f32(6, 1, 3))
GATES = f32(2, 5, 4), Stored(f32(4)), Stored(f32(4, low=-3, high=0))


def linear_attention(queries, keys, values, **attributes):
    """With so many heads."""
    tokens = [f32(2, 5, width, low=-0.5, high=0.5) for width in (queries * 8, keys * 8, values * 4)]
    gates = f32(2, 5, values, low=-1, high=0), f32(2, 5, values, low=0, high=1)
    heads = {"q_num_heads": queries, "kv_num_heads": values}
    return row("LinearAttention", *tokens, f32(2, values, 8, 4), *gates, outputs=2, **heads, **attributes)


def rotary(x, sections, streams=3, **attributes):
    positions = uniform(np.int64, streams, 2, 5, low=0, high=20)
    tables = Stored(f32(20, 8)), Stored(f32(20, 8, high=1))
    return row("MRotaryEmbedding", x, positions, *tables, mrope_section=sections, **attributes)


ROWS = name_rows(
    [
        row(
            "CausalConvWithState",
            SAMPLES,
            TAPS,
            Stored(f32(6)),
            f32(2, 6, 2),
            outputs=2,
            activation="silu",
            ndim=1,
            state_window=0,
        ),
        row("CausalConvWithState", SAMPLES, TAPS, outputs=2, dilation=3),
        linear_attention(2, 2, 4, scale=1.0, state_window=0),
        linear_attention(4, 2, 2),
        linear_attention(4, 1, 4),
        linear_attention(2, 4, 4),
        row("LinearAttentionGate", *GATES, f32(2, 5, 4, high=3), outputs=2),
        row("LinearAttentionGate", f16(2, 5, 4), *GATES[1:]),
        row("GatedRMSNorm", f32(2, 5, 24), Stored(f32(8)), f32(2, 5, 24, high=3)),
        row("GatedRMSNorm", f32(3, 8), Stored(f32(8)), f32(3, 8, high=3), activation="sigmoid", epsilon=0.1),
        rotary(f32(2, 5, 64), [4, 3, 1], mrope_layout=1, num_heads=2, rotary_embedding_dim=16),
        rotary(f32(2, 3, 5, 16), [2, 3, 3], interleaved=1),
        rotary(f32(2, 5, 32), [0, 8, 0], num_heads=2),
    ]
)
RUNS = runs_of(ROWS, ["MRotaryEmbedding"])
report = report_fixture(ROWS, RUNS)


@pytest.mark.parametrize("name, device", RUNS)
def test_row(report, name, device):
    assert report(device)[name]["passed"], report(device)[name]


REFUSALS = {
    row("CausalConvWithState", SAMPLES, TAPS, outputs=2, channels_last=1): "'channels_last': only 0",
    row("CausalConvWithState", SAMPLES, TAPS, outputs=2, ndim=2): "'ndim': only 1",
    linear_attention(2, 2, 2, state_window=2): "'state_window': only 0",
    linear_attention(2, 2, 3): "expected a multiple of 2",
    row("LinearAttentionGate", GATES[0], Stored(f32(3)), GATES[2]): "'dt_bias'",
    row("GatedRMSNorm", f32(2, 20), Stored(f32(8)), f32(2, 20)): "expected a multiple of 8",
    rotary(f32(2, 5, 16), [2, 2, 2]): "the sum of 'mrope_section'",
    rotary(f32(2, 5, 16), [4, 2, 2], streams=4): "'position_ids'",
}


def test_refusals(tmp_path):
    for case, error in errors_of(REFUSALS, tmp_path).items():
        assert REFUSALS[case] in error
