"""The attention operators of com.microsoft agree with ONNX Runtime, and fuse like the spelled-out forms."""

import functools
import json
import os
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
import pytest
from cli.command import onnx_tc_json
from onnx import helper, numpy_helper
from ops.harness import f32, run_directories, u8, uniform

HEADS, KV_HEADS, SIZE = 4, 2, 16
HIDDEN, KV_HIDDEN = HEADS * SIZE, KV_HEADS * SIZE
GQA, MHA, ROTARY = "GroupQueryAttention", "MultiHeadAttention", "RotaryEmbedding"
INPUTS = {
    GQA: "query key value past_key past_value seqlens_k total cos sin position_ids attention_bias head_sink "
    "k_scale v_scale q_norm_weight k_norm_weight query_seqlens",
    MHA: "query key value bias mask attention_bias past_key past_value past_length cache_indirection",
    ROTARY: "input position_ids cos sin",
    "Attention": "input weights bias mask past attention_bias past_length",
    "QAttention": "input weights bias input_scale weight_scale mask input_zero weight_zero past",
}
STORED = {"cos", "sin", "weights", "bias", "head_sink", "k_scale", "v_scale", "weight_scale", "weight_zero"}


def ints(*values):
    return np.array(values, np.int32)


def peer(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def declared(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def model_of(nodes, inputs, outputs, stored):
    weights = [numpy_helper.from_array(array, name) for name, array in stored.items()]
    graph = helper.make_graph(nodes, "attention", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def write_case(folder, model, data_sets, half=False):
    """A data set is its feeds by name, and a list of results."""
    for step, (feeds, results) in enumerate(data_sets):
        data = folder / f"test_data_set_{step}"
        data.mkdir(parents=True)
        named = zip((output.name for output in model.graph.output), results, strict=True)
        for kind, tensors in (("input", feeds.items()), ("output", named)):
            for i, (name, array) in enumerate(tensors):
                onnx.save_tensor(numpy_helper.from_array(array, name), data / f"{kind}_{i}.pb")
    onnx.save(model, folder / "model.onnx")
    tolerance = {"rtol": 2e-3, "atol": 2e-3} if half else {"rtol": 1e-4, "atol": 1e-5}
    (folder / "data.json").write_text(json.dumps(tolerance))
    return folder


@dataclass
class Case:
    """One node, and the operands of each of its data sets. Every axis of a fed operand is dynamic."""

    op: str
    sets: list
    outputs: int = 1
    attributes: dict = field(default_factory=dict)

    def feeds(self):
        return [{name: x for name, x in operands.items() if name not in STORED} for operands in self.sets]

    def model(self):
        first = self.sets[0]
        names = [name if name in first else "" for name in INPUTS[self.op].split()]
        while not names[-1]:
            names.pop()
        real = first["bias" if self.op == "QAttention" else names[0]].dtype
        cache = first["past_key"].dtype if "past_key" in first else real
        outputs = [
            declared(f"y{i}", dtype) for i, dtype in enumerate([real, cache, cache, real][: self.outputs])
        ]
        node = helper.make_node(
            self.op, names, [y.name for y in outputs], domain="com.microsoft", **self.attributes
        )
        inputs = [
            declared(name, x.dtype, [f"{name}_{k}" for k in range(x.ndim)])
            for name, x in self.feeds()[0].items()
        ]
        return model_of([node], inputs, outputs, {name: x for name, x in first.items() if name in STORED})

    def reference(self):
        return self.model()

    def write(self, folder, is_valid=True):
        model = self.model()
        run = peer(self.reference()).run if is_valid else lambda *_: [f32(1)] * self.outputs
        half = any(x.dtype == np.float16 for x in self.sets[0].values())
        return write_case(folder, model, [(feeds, run(None, feeds)) for feeds in self.feeds()], half)


def noise(seed, *shape, scale=1.0):
    return np.random.default_rng(seed).uniform(-scale, scale, shape).astype(np.float32)


def tables(pairs=SIZE // 2):
    angles = f32(64, pairs, low=0, high=6)
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


def halved(operands):
    return {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in operands.items()}


# ---- GroupQueryAttention ----


def step(tokens, kept, lengths, total=None, packed=False, new=None, **more):
    """`kept` is the past's length, or None; `lengths` has each sample's tokens after the step."""
    batch = len(lengths)
    operands = {"query": noise(0, batch, tokens, HIDDEN + 2 * KV_HIDDEN * packed)}
    for seed, name in enumerate(["key", "value"], 1):
        if not packed:
            operands[name] = noise(seed, batch, tokens if new is None else new, KV_HIDDEN)
        if kept is not None:
            operands[f"past_{name}"] = noise(seed + 2, batch, KV_HEADS, kept, SIZE)
    total = np.array(total or max(lengths), np.int32)
    return operands | {"seqlens_k": ints(*lengths) - 1, "total": total} | more


def steps(**more):
    """A padded prompt, a token after samples of different lengths, and a chunk into a longer buffer."""
    return [step(7, 0, [7, 3], **more), step(1, 19, [20, 12, 1], **more), step(3, 24, [11], **more)]


def with_score_bias(sets, shared=False):
    def bias(operands):
        batch, tokens, _ = operands["query"].shape
        return noise(5, *((1, 1) if shared else (batch, HEADS)), tokens, int(operands["total"]))

    return [operands | {"attention_bias": bias(operands)} for operands in sets]


def with_positions(sets):
    return [s | {"position_ids": uniform(np.int64, *s["query"].shape[:2], low=0, high=40)} for s in sets]


def quantised(bits, kind):
    def scales(seed):
        shape = (1,) if kind == "PER_TENSOR" else (1, KV_HEADS, 1, SIZE)
        return (noise(seed, *shape, scale=0.2) + 0.8) / 2 ** (bits - 1)

    def codes(past):
        dtype, low = (np.int8, -128) if bits == 8 else (np.uint8, 0)
        return ((past[..., : SIZE * bits // 8] + 1) * 127 + low).astype(dtype)

    sets = [
        s | {name: codes(s[name]) for name in ("past_key", "past_value")}
        for s in steps(k_scale=scales(6), v_scale=scales(7))
    ]
    return grouped(sets, k_quant_type=kind, v_quant_type=kind, kv_cache_bit_width=bits)


def grouped(sets, outputs=3, **attributes):
    return Case(GQA, sets, outputs, {"num_heads": HEADS, "kv_num_heads": KV_HEADS} | attributes)


class NormalisedCase(Case):
    """ONNX Runtime's CPU kernel lacks the norms of queries and keys, so it gets them as nodes."""

    def reference(self):
        model = self.model()
        (attention,), nodes = model.graph.node, []
        for i, (x, letter) in enumerate([("query", "q"), ("key", "k")]):
            epsilon = self.attributes.get(
                f"{letter}_norm_epsilon", self.attributes.get("qk_norm_epsilon", 1e-6)
            )
            operands = [f"{x}_heads", f"{letter}_norm_weight"]
            nodes += [
                helper.make_node("Reshape", [x, "split"], operands[:1]),
                helper.make_node("SimplifiedLayerNormalization", operands, [f"{x}_norm"], epsilon=epsilon),
                helper.make_node("Reshape", [f"{x}_norm", "merged"], [f"{x}_merged"]),
            ]
            attention.input[i] = f"{x}_merged"
        del attention.input[-2:]
        stored = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
        stored |= {"split": np.array([0, 0, -1, SIZE]), "merged": np.array([0, 0, -1])}
        return model_of([*nodes, attention], model.graph.input, model.graph.output, stored)


def normalised(**attributes):
    sets = steps(q_norm_weight=noise(6, SIZE) + 1, k_norm_weight=noise(7, SIZE) + 1, **tables())
    return NormalisedCase(**vars(grouped(sets, do_rotary=1, **attributes)))


# Rows of a sliding cache that hold no token are unspecified, so each of these steps fills it.
SLIDES = [step(9, 6, [9]), step(1, 6, [12, 6, 9]), step(5, 6, [15]), step(12, 6, [12, 12])]
GROUPED = {
    "plain": grouped([*steps(), step(1, 8, [5, 8]), step(4, 9, [4, 2])]),
    "no-past": grouped([step(5, None, [5, 2]), step(1, None, [1])], scale=0.4),
    "packed-rotary": grouped(steps(packed=True, **tables()), do_rotary=1),
    "half": grouped([halved(s) for s in steps(packed=True, **tables())[:2]], do_rotary=1),
    "interleaved": grouped(with_positions(steps(**tables())), do_rotary=1, rotary_interleaved=1),
    "window": grouped(with_score_bias(steps(), shared=True), local_window_size=4, softcap=0.7),
    "norms": normalised(),
    "norm-epsilons": normalised(qk_norm_epsilon=0.1, k_norm_epsilon=0.3),
    "smooth": grouped(steps(), smooth_softmax=1),
    "sinks": grouped(with_score_bias(steps(head_sink=f32(HEADS))), local_window_size=5),
    "bidirectional": grouped(steps(), causal=0),
    "scores": grouped(with_score_bias(steps()), 4, qk_output=1, softcap=2.0),
    "weights": grouped(steps(), 4, qk_output=2, smooth_softmax=1),
    "shared-cache": grouped(
        [step(3, 9, [9], new=0, **tables()), step(1, 9, [4, 7], new=0, **tables())], 1, do_rotary=1
    ),
    "chunks": grouped([step(3, 12, [9, 3], total=12, query_seqlens=ints(3, 3), **tables())], do_rotary=1),
    "sliding": grouped(
        with_score_bias([s | tables() for s in SLIDES]),
        sliding_window_cache=1,
        local_window_size=4,
        do_rotary=1,
    ),
    "int8": quantised(8, "PER_TENSOR"),
    "int4": quantised(4, "PER_CHANNEL"),
}

# ---- RotaryEmbedding ----


def rotary(*shapes, pairs=SIZE // 2, offset=False, **attributes):
    def positions(shape):
        return np.array([5]) if offset else uniform(np.int64, shape[0], shape[-2], low=0, high=64)

    sets = [{"input": f32(*shape), "position_ids": positions(shape)} | tables(pairs) for shape in shapes]
    return Case(ROTARY, sets, 1, attributes)


ROTATED = {
    "rotary": rotary((2, 5, HIDDEN), (1, 1, HIDDEN)),
    "rotary-offset": rotary((2, 3, 5, SIZE), offset=True, interleaved=1),
    "rotary-partial": rotary((2, 5, HIDDEN), pairs=3, num_heads=HEADS, rotary_embedding_dim=6),
}

# ---- MultiHeadAttention, Attention and QAttention ----


def raw_mask(*shape):
    mask = (f32(*shape) > -1).astype(np.int32)
    mask[..., 0] = 1
    return mask


def tokens(batch, queries, keys, value_hidden=HIDDEN, kept=None, **more):
    operands = {
        "query": noise(0, batch, queries, HIDDEN),
        "key": noise(1, batch, keys, HIDDEN),
        "value": noise(2, batch, keys, value_hidden),
    }
    if kept is not None:
        operands |= {
            "past_key": noise(3, batch, HEADS, kept, SIZE),
            "past_value": noise(4, batch, HEADS, kept, SIZE),
        }
    return operands | more


def multi_head(sets, outputs=1, **attributes):
    return Case(MHA, sets, outputs, {"num_heads": HEADS} | attributes)


def sequence(batch, length, columns=3 * HIDDEN, kept=None, **more):
    operands = {"input": noise(0, batch, length, 24), "weights": noise(1, 24, columns, scale=0.3)}
    if kept is not None:
        operands["past"] = noise(2, 2, batch, HEADS, kept, SIZE)
    return operands | {"bias": noise(3, columns)} | more


def projected(sets, outputs=1, op="Attention", **attributes):
    return Case(op, sets, outputs, {"num_heads": HEADS} | attributes)


def codes(batch, length, dtype, scales, **more):
    """The weights need only 7 bits, or ONNX Runtime's sums would saturate on some processors."""
    shape = () if scales == 1 else (scales,)
    low = -64 if dtype == np.int8 else 0
    return sequence(batch, length, **more) | {
        "input": u8(batch, length, 24),
        "weights": uniform(dtype, 24, 3 * HIDDEN, low=low, high=low + 127),
        "input_scale": np.array(0.008, np.float32),
        "weight_scale": f32(*shape, low=0.002, high=0.005),
        "input_zero": np.array(120, np.uint8),
        "weight_zero": uniform(dtype, *shape, low=low + 60, high=low + 68),
    }


BIASES = noise(9, 3 * HIDDEN)
CROSS = {"key": noise(1, 2, HEADS, 9, SIZE), "value": noise(2, 2, HEADS, 9, SIZE), "bias": BIASES}
BEAMS = {"past_length": ints(5), "cache_indirection": uniform(np.int32, 2, 3, 8, low=0, high=3)}
FUSED = {
    "cross": multi_head(
        [tokens(*sizes, 32, bias=noise(9, 2 * HIDDEN + 32)) for sizes in [(2, 5, 9), (1, 1, 20)]], scale=0.4
    ),
    "key-lengths": multi_head(
        [tokens(2, 3, 7, mask=ints(7, 2)), tokens(2, 3, 7, mask=ints(4, 9, 0, 3, 6, 0, 4, 11))]
    ),
    "key-mask": multi_head(
        [tokens(2, 4, 6, mask=raw_mask(2, 6), attention_bias=f32(1, HEADS, 4, 6))],
        4,
        mask_filter_value=-3.0,
        unidirectional=1,
    ),
    "pair-mask": multi_head([tokens(2, 4, 6, mask=raw_mask(2, 4, 6), attention_bias=f32(2, 1, 4, 6))]),
    "past": multi_head(
        [tokens(2, n, n, kept=kept, bias=BIASES) for n, kept in [(5, 0), (1, 18), (3, 4)]],
        3,
        unidirectional=1,
    ),
    "projected-keys": multi_head([tokens(2, 3, 9) | CROSS], 3),
    "buffer": multi_head(
        [tokens(2, n, n, kept=8, past_length=ints(used)) for n, used in [(3, 2), (1, 7)]], 3, unidirectional=1
    ),
    "beams": multi_head([tokens(6, 1, 1, kept=8, **BEAMS)], 3),
    "bert": projected(
        [
            sequence(2, 9, mask=ints(9, 4)),
            sequence(1, 20, mask=ints(17)),
            sequence(2, 6, mask=ints(6, 5, 2, 0)),
        ]
    ),
    "uneven": projected(
        [sequence(2, 5, 2 * HIDDEN + 32, mask=raw_mask(2, 5, 5), attention_bias=f32(2, HEADS, 5, 5))],
        qkv_hidden_sizes=[HIDDEN, HIDDEN, 32],
        scale=0.1,
    ),
    "one-column": projected([sequence(2, 5, mask=np.ones((1, 1), np.int32))], 2),
    "gpt": projected(
        [sequence(2, n, kept=kept, mask=raw_mask(2, n + kept)) for n, kept in [(5, 0), (1, 18), (3, 4)]],
        2,
        unidirectional=1,
    ),
    "quantised": projected([codes(2, n, np.int8, 1, mask=ints(n, 1)) for n in (9, 2)], op="QAttention"),
    "quantised-columns": projected(
        [codes(2, 3, np.uint8, 3 * HIDDEN, kept=4, mask=raw_mask(2, 7))], 2, "QAttention", unidirectional=1
    ),
}

CASES = GROUPED | ROTATED | FUSED
# Compiling is slow, so kernels are made for one case of each kind, unless OTC_EVERY_ROW is set.
ON_DEVICE = {
    "ref": CASES,
    "cpu": ["packed-rotary", "norms", "sinks", "beams", "bert", "quantised-columns", "rotary-offset"],
    "cuda": ["half", "key-mask"],
}
if os.environ.get("OTC_EVERY_ROW"):
    ON_DEVICE = dict.fromkeys(ON_DEVICE, CASES)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("attention")
    return {name: case.write(root / name) for name, case in CASES.items()}


@pytest.fixture(scope="module")
def report(folders):
    return functools.cache(
        lambda device: run_directories([folders[name] for name in ON_DEVICE[device]], device)
    )


@pytest.mark.parametrize(
    ("name", "device"), [(name, device) for device, names in ON_DEVICE.items() for name in names]
)
def test_it_is_right(report, name, device):
    assert report(device)[name]["passed"], report(device)[name]["error"]


def but(operands, **changes):
    return {name: x for name, x in (operands | changes).items() if x is not None}


TOKEN = step(1, 6, [7, 4])
# Only a run can tell that these are wrong.
OUT_OF_RANGE = {
    "beyond-the-cache": grouped([but(TOKEN, seqlens_k=ints(7, 3))]),
    "far-beyond-a-buffer": grouped([but(step(2, 6, [5]), seqlens_k=ints(2**31 - 1))]),
    "negative-length": grouped([but(step(3, 0, [3]), seqlens_k=ints(-2))]),
    "shorter-than-the-chunk": grouped([step(3, 6, [2], total=5)]),
    "beyond-the-tables": grouped([step(1, 64, [65], **tables())], do_rotary=1),
    "negative-position": Case(
        ROTARY, [{"input": f32(1, 2, SIZE), "position_ids": np.array([[1, -1]])} | tables()]
    ),
    "no-such-beam": multi_head(
        [tokens(2, 1, 1, kept=4, past_length=ints(2), cache_indirection=np.full((1, 2, 4), 2, np.int32))]
    ),
}


@pytest.mark.parametrize("device", ["ref", "cpu"])
def test_a_length_or_position_out_of_range_fails_the_run(tmp_path, device):
    report = run_directories(
        [case.write(tmp_path / name, is_valid=False) for name, case in OUT_OF_RANGE.items()], device
    )
    for name, case in OUT_OF_RANGE.items():
        assert case.op in report[name]["error"] and "out of range" in report[name]["error"], name
        assert case.op != GQA or "'seqlens_k'" in report[name]["error"], name


REFUSALS = [
    (grouped([TOKEN], kv_num_heads=3), "'num_heads'"),
    (grouped([but(TOKEN, past_value=None)]), "both 'past_key' and 'past_value'"),
    (grouped([but(TOKEN, past_value=f32(2, KV_HEADS, 5, SIZE))]), "'past_value'"),
    (grouped([but(TOKEN, seqlens_k=ints(6))]), "seqlens_k"),
    (grouped([step(3, 6, [3], total=2)]), "total_sequence_length"),
    (grouped([but(TOKEN, attention_bias=f32(1, 1, 1, 6))]), "'attention_bias'"),
    (grouped([but(TOKEN, q_norm_weight=f32(SIZE))]), "both 'q_norm_weight' and 'k_norm_weight'"),
    (grouped([but(TOKEN, q_norm_weight=f32(SIZE), k_norm_weight=f32(KV_HIDDEN))]), "'k_norm_weight'"),
    (grouped([TOKEN], do_rotary=1), "needs the inputs 'cos_cache'"),
    (grouped([TOKEN | tables(SIZE)], do_rotary=1), "the width of 'cos_cache'"),
    (grouped([TOKEN], local_window_size=0), "local_window_size"),
    (grouped([TOKEN], local_window_size=2, causal=0), "needs 'causal'"),
    (grouped([TOKEN], local_window_size=8, sliding_window_cache=1), "the length of 'past_key'"),
    (grouped([TOKEN], k_quant_type="PER_TENSOR"), "both 'k_quant_type' and 'k_scale'"),
    (grouped([TOKEN], 4), "needs the attribute 'qk_output'"),
    (rotary((1, 2, HIDDEN), scale=2.0), "'scale'"),
    (rotary((1, 2, HIDDEN), is_packed_batching=1), "'is_packed_batching'"),
    (rotary((1, 2, HIDDEN), num_heads=HEADS, rotary_embedding_dim=8), "the width of 'cos_cache'"),
    (multi_head([{"query": f32(1, 2, HEADS, 3, SIZE)}]), "packed ones are not supported"),
    (multi_head([tokens(2, 3, 3, mask=ints(1, 2, 3))]), "'key_padding_mask'"),
    (multi_head([tokens(1, 2, 2, kept=4, past_length=ints(3))]), "'past_sequence_length'"),
    (projected([sequence(1, 2)], do_rotary=1), "'do_rotary'"),
    (projected([sequence(1, 2)], past_present_share_buffer=1), "'past_present_share_buffer'"),
    (projected([sequence(1, 2, mask=raw_mask(1, 1, 2, 2))]), "'mask_index'"),
    (projected([sequence(1, 2)], qkv_hidden_sizes=[HIDDEN, HIDDEN, 8]), "the columns of 'weights'"),
    (projected([codes(1, 2, np.int8, 5)], op="QAttention"), "'weight_"),
]


def test_refusals_name_what_is_wrong(tmp_path):
    report = run_directories(
        [case.write(tmp_path / str(i), is_valid=False) for i, (case, _) in enumerate(REFUSALS)], "ref"
    )
    for i, (case, words) in enumerate(REFUSALS):
        assert case.op in report[str(i)]["error"] and words in report[str(i)]["error"]


# ---- Plans ----


def families(model, target, *options):
    """Of each step's kernel, such as "attention"."""
    plan = onnx_tc_json("inspect", model, "--target", target, "--symbolic", *options)
    assert {step["kind"] for step in plan["steps"]} <= {"fused", "library"}
    return [step["detail"].split("_")[0] for step in plan["steps"]]


@pytest.mark.parametrize(
    "name",
    ["packed-rotary", "window", "sinks", "sliding", "int8", "cross", "past", "bert", "gpt", "quantised"],
)
def test_attention_is_one_kernel(folders, name):
    feeds = [
        f"--input={x}={folders[name]}/test_data_set_0/input_{i}.pb"
        for i, x in enumerate(CASES[name].feeds()[0])
    ]
    assert families(folders[name] / "model.onnx", "cpu", *feeds).count("attention") == 1


def decoder(layers):
    """Two products around each attention, with the lengths as onnxruntime_genai's builder has them."""
    node = helper.make_node
    stored = tables() | {"one": np.array(1), "axes": np.array([1])}
    nodes = [
        node("ReduceSum", ["attention_mask", "axes"], ["lengths"], keepdims=0),
        node("Sub", ["lengths", "one"], ["last"]),
        node("Cast", ["last"], ["seqlens_k"], to=onnx.TensorProto.INT32),
        node("Shape", ["attention_mask"], ["shape"]),
        node("Gather", ["shape", "one"], ["width"]),
        node("Cast", ["width"], ["total"], to=onnx.TensorProto.INT32),
    ]
    inputs = [
        declared("x0", np.float32, ["batch", "tokens", HIDDEN]),
        declared("attention_mask", np.int64, ["batch", "total"]),
    ]
    outputs = [declared(f"x{layers}", np.float32)]
    for i in range(layers):
        pasts, presents = (
            [f"{stem}.{i}.{part}" for part in ("key", "value")] for stem in ("past_key_values", "present")
        )
        inputs += [declared(name, np.float32, ["batch", KV_HEADS, "past", SIZE]) for name in pasts]
        outputs += [declared(name, np.float32) for name in presents]
        stored[f"in{i}"] = noise(i, HIDDEN, HIDDEN + 2 * KV_HIDDEN, scale=0.2)
        stored[f"out{i}"] = noise(i, HIDDEN, HIDDEN, scale=0.2)
        operands = [f"qkv{i}", "", "", *pasts, "seqlens_k", "total", "cos", "sin"]
        attributes = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1}
        nodes += [
            node("MatMul", [f"x{i}", f"in{i}"], [f"qkv{i}"]),
            node(GQA, operands, [f"y{i}", *presents], domain="com.microsoft", **attributes),
            node("MatMul", [f"y{i}", f"out{i}"], [f"x{i + 1}"]),
        ]
    return model_of(nodes, inputs, outputs, stored)


def decode_sizes(batch, past, total):
    return [f"--dim=batch={batch}", "--dim=tokens=1", f"--dim=past={past}", f"--dim=total={total}"]


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (decode_sizes(3, 40, 41), "product pointwise attention product"),
        ([*decode_sizes(3, 60, 41), "--carry"], "product attention product"),
        ([*decode_sizes(3, 40, 41), "--carry"], "product attention product"),
    ],
    ids=["fed-back", "carried-buffer", "carried-growing"],
)
def test_a_decode_step_has_no_kernel_to_spare(tmp_path, target, options, expected):
    onnx.save(decoder(2), tmp_path / "model.onnx")
    layers = expected.split() * 2
    assert families(tmp_path / "model.onnx", target, *options)[-len(layers) :] == layers


def generation(folder, buffer):
    """The second sample's prompt is padded, so its tokens go into the middle of the cache."""
    model = decoder(1)
    session, names = peer(model), [past.name for past in model.graph.input[2:]]
    cache = given = {name: np.zeros((2, KV_HEADS, buffer, SIZE), np.float32) for name in names}
    mask, data_sets = np.array([[1] * 17, [1] * 16 + [0]]), []
    for seed, count in enumerate([17, 1, 1, 1]):
        feeds = {"x0": noise(seed, 2, count, HIDDEN), "attention_mask": mask}
        results = session.run(None, feeds | cache)
        data_sets.append((feeds | given, results))
        cache, given = dict(zip(names, results[1:], strict=True)), {}
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
    return write_case(folder, model, data_sets)


@pytest.mark.parametrize(("device", "buffer"), [("cpu", 0), ("cpu", 24), ("cuda", 0)])
def test_a_carried_cache_goes_on_where_each_sample_ends(tmp_path, device, buffer):
    (case,) = run_directories([generation(tmp_path, buffer)], device, "--carry").values()
    assert case["passed"], case["error"]
