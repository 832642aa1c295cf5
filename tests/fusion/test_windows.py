"""Pools, odd convs and samplers take the form that suits their layout, and are right in it."""

import functools
import os
import re

import numpy as np
import onnx
import pytest
from bundle.bundles import NO_COMPILER
from cli.command import PROGRAM, execute
from fusion.graphs import Graph
from onnx import numpy_helper
from ops.harness import run_directories
from tc.running import steps


def image(g, shape, after_conv=False, special=None):
    """A conv's result has its channels last."""
    values = g.random(shape)
    if special is not None:
        values.flat[:: values.size // 3 + 1] = special
    x = g.feed(values)
    return g("Conv", x, g.weight(shape[1], shape[1], *[1] * (len(shape) - 2))) if after_conv else x


def pool(g, op, shape, size, pad=0, stride=1, after_conv=False, special=None, **more):
    rank = len(shape) - 2
    window = {"kernel_shape": [size] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
    return g(op, image(g, shape, after_conv, special), **window, **more)


def conv(g, shape, weights, op="Conv", after_conv=False, special=None, **more):
    filters = weights[0] if op == "Conv" else weights[1] * more.get("group", 1)
    return g(
        op, image(g, shape, after_conv, special), g.weight(*weights, scale=0.3), g.weight(filters), **more
    )


def before_conv(g, shape, weights, **more):
    return g("Conv", conv(g, shape, weights, **more), g.weight(8, weights[0], 1, 1))


def pixel_shuffle(g, mode, filters=None):
    y = g("DepthToSpace", image(g, (2, 64, 9, 11), after_conv=True), blocksize=2, mode=mode)
    return g("Conv", y, g.weight(filters, 16, 3, 3), pads=[1] * 4) if filters else y


def boxes(g, count):
    """On a map of 30 by 34: small ones, one that is larger than the map, and one without extent."""
    corners = g.rng.uniform(-2, 28, (count, 2))
    found = np.hstack([corners, corners + g.rng.uniform(1, 7, (count, 2))])
    found[1], found[2] = (-3, -1, 36, 33), (5, 5, 5, 5)
    return found.astype(np.float32)


def across_segments(g):
    """Three equal sizes leave only the layout to tell a map from its transpose."""
    x = image(g, (2, 9, 9, 9), after_conv=True)
    chosen = g("Compress", g.input(5), g.feed([True, False, True, True, False]))
    turned = g("Transpose", x, perm=[0, 2, 3, 1])
    later = g("Compress", chosen, g("Greater", chosen, -2.0))
    y = g("Conv", g("Add", x, g("ReduceSum", later)), g.weight(9, 9, 3, 3), pads=[1] * 4)
    return g("Add", y, turned)


def roi_align(g, channels, after_conv=False, **more):
    operands = image(g, (2, channels, 30, 34), after_conv), g.feed(boxes(g, 24)), g.feed(np.arange(24) % 2)
    return g("RoiAlign", *operands, output_height=3, output_width=2, **more)


def roi_pool(g, channels):
    regions = np.column_stack([np.arange(24) % 2, boxes(g, 24)]).astype(np.float32)
    return g("MaxRoiPool", g.input(2, channels, 30, 34), g.feed(regions), pooled_shape=[3, 2])


def grid_sample(g, **more):
    return g("GridSample", g.input(2, 19, 9, 11), g.feed(g.random((2, 7, 13, 2), 1.3)), **more)


def affine_grid(g, *size):
    return g("AffineGrid", g.input(size[0], len(size) - 2, len(size) - 1), size)


def deform_conv(g, group, offset_group):
    taps = 6 * offset_group
    operands = g.input(2, 24, 6, 7), g.weight(10, 24 // group, 3, 2), g.input(2, 2 * taps, 6, 8)
    more = {"group": group, "offset_group": offset_group, "pads": [1] * 4}
    return g("DeformConv", *operands, g.weight(10), g.input(2, taps, 6, 8), **more)


def n_grams(g, mode):
    pairs = np.stack(np.divmod(g.rng.permutation(400)[:150], 20), -1) - 3
    pool = {"pool_int64s": [*range(-3, 12), *pairs.ravel().tolist()], "ngram_counts": [0, 15]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1}
    tokens = g.feed(g.rng.integers(-3, 17, (3, 90)))
    return g("TfIdfVectorizer", tokens, mode=mode, ngram_indexes=range(165), **pool, **lengths)


def case(plan, build, *arguments, **more):
    return plan, lambda g: build(g, *arguments, **more)


def upconv(plan, shape, weights, **more):
    return case(plan, conv, shape, weights, "ConvTranspose", **more)


# A case's steps on the CPU, apart from copies, where they are the point, and its graph.
CASES = {
    "pool-in-passes": case("window window", pool, "MaxPool", (1, 3, 20, 21), 9, 4),
    "pool-in-passes-after-conv": case(
        "conv window window", pool, "MaxPool", (1, 19, 20, 21), 9, 4, after_conv=True
    ),
    "pool-3d": case("window window", pool, "MaxPool", (2, 2, 7, 9, 38), 3, 1, 2),
    "pool-of-whole-image": case("row", pool, "AveragePool", (2, 5, 7, 7), 7),
    "average-in-passes": case(None, pool, "AveragePool", (1, 3, 21, 24), 7, 3, 2, ceil_mode=1),
    "average-of-infinity": case(None, pool, "AveragePool", (1, 3, 20, 21), 5, 2, special=np.inf),
    "norm-in-passes": case(None, pool, "LpPool", (1, 3, 20, 21), 5, 1, p=3, dilations=[2, 1]),
    "pool-of-short-rows": case("window", pool, "MaxPool", (2, 19, 7, 7), 3, 1),
    "pool-of-every-other": case("window", pool, "AveragePool", (1, 3, 9, 45), 3, 0, 2),
    "pool-of-11-columns": case("window", pool, "MaxPool", (1, 3, 9, 23), 2, 0, 2),
    "pool-of-6-columns": case("window", pool, "MaxPool", (1, 3, 9, 13), 3, 0, 2),
    "pool-of-3-columns": case(None, pool, "MaxPool", (1, 3, 9, 7), 3, 0, 2),
    "pool-of-two-blocks": case("window", pool, "MaxPool", (1, 2, 1031), 3),
    "pool-after-conv": case("conv window", pool, "MaxPool", (1, 19, 9, 11), 3, 1, 2, after_conv=True),
    "depthwise-1d": case("window", conv, (2, 5, 70), (5, 1, 4), group=5, pads=[3, 0]),
    "depthwise-1d-long": case("window", conv, (1, 5, 70), (5, 1, 31), group=5, pads=[15, 15], special=np.nan),
    "depthwise-1d-after-conv": case(
        "conv window", conv, (1, 19, 70), (19, 1, 7), after_conv=True, group=19, pads=[6, 6], dilations=[2]
    ),
    "narrow-groups": case("window", conv, (2, 6, 9, 35), (9, 2, 3, 3), group=3, pads=[1] * 4),
    "depthwise-alone": case("window", conv, (1, 5, 9, 35), (5, 1, 3, 3), group=5, pads=[1] * 4),
    "depthwise-before-conv": case(
        "conv conv", before_conv, (1, 16, 16, 35), (16, 1, 3, 3), group=16, pads=[1] * 4
    ),
    "depthwise-multiplier": case(
        "matmul window", conv, (1, 5, 9, 35), (15, 1, 3, 3), after_conv=True, group=5, strides=[2, 2]
    ),
    "depthwise-1d-strided": case(
        "window", conv, (2, 5, 71), (10, 1, 12), group=5, strides=[2], pads=[5, 6], special=np.inf
    ),
    "blur": case("column", conv, (1, 3, 9, 99), (3, 1, 7, 7), group=3, pads=[3] * 4),
    "one-filter": case("column", conv, (2, 9, 70), (1, 9, 7), pads=[6, 6], dilations=[2]),
    "planes": case("matmul", conv, (2, 16, 17, 19), (3, 16, 3, 3), pads=[1, 2, 0, 1], dilations=[1, 2]),
    "planes-after-conv": case(
        "conv matmul", conv, (2, 16, 17, 19), (3, 16, 3, 3), after_conv=True, pads=[1] * 4, special=np.nan
    ),
    "planes-interleaved": case("conv matmul", conv, (2, 9, 301), (1, 9, 7), after_conv=True, pads=[6, 1]),
    "planes-3d": case("matmul", conv, (1, 24, 7, 8, 9), (2, 24, 2, 3, 3), pads=[0, 1, 1, 1, 1, 0]),
    "planes-of-one-tap": case("matmul", conv, (2, 20, 17, 19), (12, 20, 1, 1), pads=[0, 1, 2, 0]),
    "too-many-planes": case(
        "conv column", conv, (1, 19, 3, 70), (2, 19, 5, 5), after_conv=True, pads=[2] * 4
    ),
    "cropped-taps": case(
        "product " * 6, conv, (2, 48, 9, 11), (40, 48, 3, 3), dilations=[8, 12], pads=[8, 12, 8, 14]
    ),
    "cropped-taps-after-conv": case(
        "conv product", conv, (1, 48, 7, 8), (40, 48, 3, 3), after_conv=True, dilations=[8, 8], pads=[8] * 4
    ),
    "cropped-to-nothing": case("", conv, (1, 48, 2, 2), (40, 48, 3, 3), dilations=[8, 8], pads=[12, 8, 3, 8]),
    "wide-padding": case("conv", conv, (2, 8, 9, 13), (17, 8, 3, 3), dilations=[2, 5], pads=[2, 5, 1, 4]),
    "wide-padding-depthwise": case(
        "conv conv", before_conv, (1, 19, 9, 13), (19, 1, 3, 11), group=19, strides=[1, 2], pads=[1, 5] * 2
    ),
    "wide-padding-in-groups": case(
        "conv conv", conv, (1, 16, 9, 13), (32, 8, 3, 3), after_conv=True, group=2, pads=[0, 0, 1, 4]
    ),
    "volume": case("product", conv, (2, 64, 3, 4, 5), (9, 64, 3, 1, 2), pads=[1, 0, 1, 1, 0, 0]),
    "pixel-shuffle": case("conv", pixel_shuffle, "CRD"),
    "pixel-shuffle-before-conv": case("conv matmul", pixel_shuffle, "DCR", 3),
    "long-grouped-filters": case(
        "product product", conv, (2, 6, 70), (34, 3, 17), group=2, strides=[4], pads=[8, 7]
    ),
    "waveform": case("window", conv, (2, 1, 403), (20, 1, 10), strides=[5], pads=[2, 1]),
    "few-terms": case(
        "window", conv, (2, 2, 7, 70), (3, 2, 3, 3), strides=[1, 2], dilations=[2, 1], pads=[1] * 4
    ),
    "filter-bank": case("product", conv, (1, 1, 640), (70, 1, 256), strides=[128]),
    "width-1": case(None, conv, (2, 6, 40, 1), (10, 3, 5, 1), group=2, pads=[2, 0, 1, 0]),
    "width-1-padded": case(None, conv, (1, 9, 40, 1), (10, 9, 5, 3), pads=[2, 1, 1, 1]),
    "width-1-3d": case(None, conv, (1, 9, 12, 1, 1), (10, 9, 3, 1, 1), strides=[2, 2, 1]),
    "transposed-phases": upconv(None, (2, 6, 5, 7), (6, 9, 2, 3), group=2, strides=[2, 3], pads=[1, 0, 0, 1]),
    "transposed-overlaps": upconv(
        None, (1, 16, 5, 7), (16, 9, 4, 4), strides=[2, 2], pads=[1] * 4, special=np.inf
    ),
    "transposed-dilated": upconv(
        None, (1, 5, 6, 7), (5, 9, 3, 3), strides=[2, 3], dilations=[2, 2], pads=[1, 2, 0, 1], special=np.inf
    ),
    "transposed-depthwise": upconv(None, (1, 5, 6, 19), (5, 1, 4, 4), group=5, strides=[2, 2], pads=[1] * 4),
    "transposed-depthwise-1d": upconv(
        None, (2, 5, 33), (5, 1, 5), group=5, strides=[3], pads=[4, 1], output_padding=[2], special=np.nan
    ),
    "transposed-depthwise-after-conv": upconv(
        "conv", (1, 19, 6, 7), (19, 1, 3, 3), after_conv=True, group=19, strides=[2, 2], pads=[1] * 4
    ),
    "transposed-few-filters": upconv(
        "conv", (2, 6, 5, 19), (6, 3, 3, 5), group=2, strides=[2, 2], pads=[1, 2, 0, 1], special=np.inf
    ),
    "transposed-empty-phase": upconv(
        "", (1, 3, 5, 19), (3, 1, 3, 3), group=3, strides=[1, 2], dilations=[1, 2]
    ),
    "transposed-one-filter": upconv("conv", (1, 9, 6, 7), (9, 1, 9, 9), strides=[3, 3], pads=[4] * 4),
    "roi-align": case("window", roi_align, 19, sampling_ratio=2),
    "roi-align-in-chunks": case(None, roi_align, 19),
    "roi-align-of-few-channels": case(None, roi_align, 2),
    "roi-align-max": case(None, roi_align, 19, mode="max"),
    "roi-align-in-two-segments": case(None, roi_align, 19, after_conv=True),
    "maps-across-segments": case(None, across_segments),
    "roi-pool": case(None, roi_pool, 19),
    "roi-pool-of-few-channels": case(None, roi_pool, 2),
    "grid-sample": case(None, grid_sample),
    "grid-sample-nearest": case(None, grid_sample, mode="nearest", padding_mode="reflection"),
    "affine-grid": case(None, affine_grid, 2, 1, 5, 19),
    "affine-grid-3d": case(None, affine_grid, 2, 1, 3, 5, 7),
    "deform-conv": case(None, deform_conv, 1, 1),
    "deform-conv-in-groups": case(None, deform_conv, 2, 3),
    "n-gram-counts": case(None, n_grams, "TF"),
    "n-gram-presence": case(None, n_grams, "IDF"),
}


# These also run with symbolic sizes.
OPEN = [
    *(name for name in CASES if name.startswith("pool-of") and "columns" in name),
    *("pool-in-passes", "pool-of-every-other", "pool-of-two-blocks", "pool-after-conv"),
    *(name for name in CASES if name.startswith(("planes", "cropped", "wide-padding", "volume", "pixel"))),
    *("depthwise-1d-strided", "long-grouped-filters", "transposed-few-filters", "maps-across-segments"),
]
# On a GPU a conv takes none of these forms, and each kernel is slow to compile.
ON_GPU = [
    *("pool-in-passes", "pool-of-short-rows", "average-in-passes", "transposed-phases", "transposed-dilated"),
    *(
        "transposed-depthwise",
        "transposed-few-filters",
        "roi-align-in-two-segments",
        "roi-pool",
        "grid-sample",
    ),
    *("affine-grid", "deform-conv-in-groups", "pixel-shuffle"),
]
RUNS = {
    ("fixed", "ref"): CASES,
    ("fixed", "cpu"): CASES,
    ("symbolic", "cpu"): OPEN,
    ("fixed", "cuda"): ON_GPU,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    for name, (_, build) in CASES.items():
        g = Graph(opset=21)  # ONNX Runtime lacks the later RoiAlign and MaxRoiPool
        g.outputs = [build(g)]
        g.write(folder / "fixed" / name)
        if name in OPEN:
            g.write(folder / "symbolic" / name, symbolic=True)
    return folder


@pytest.fixture(scope="module")
def report(root):
    @functools.cache
    def run(sizes, device):
        return run_directories([root / sizes / name for name in RUNS[sizes, device]], device)

    return run


@pytest.mark.parametrize(
    ("sizes", "device", "name"), [(*run, name) for run, names in RUNS.items() for name in names]
)
def test_the_result_is_right(report, sizes, device, name):
    found = report(sizes, device)[name]
    assert found["passed"], found["error"]


def kinds_of_steps(model):
    return [step["detail"].split("_")[0].split()[0] for step in steps(model, "cpu")]


@pytest.mark.skipif(not os.environ.get("OTC_HAVE_ONEDNN"), reason="the build has no oneDNN")
@pytest.mark.parametrize("name", [name for name, (plan, _) in CASES.items() if plan is not None])
def test_the_cpu_sums_in_these_steps(root, name):
    kinds = kinds_of_steps(root / "fixed" / name / "model.onnx")
    assert [kind for kind in kinds if kind not in ("pointwise", "transpose")] == CASES[name][0].split()


@pytest.mark.skipif(not os.environ.get("OTC_HAVE_ONEDNN"), reason="the build has no oneDNN")
def test_wide_padding_is_copied_before_the_conv(root):
    model = root / "fixed/wide-padding/model.onnx"
    plan = execute(PROGRAM, "inspect", model, "--target", "cpu", "--stage", "fusion").stdout
    assert re.search(r"writes %\d+: float32\[2, ?9, ?22, ?8\]\n", plan)


def test_a_map_crosses_segments_with_its_channels_last(root):
    model = root / "fixed/roi-align-in-two-segments/model.onnx"
    plan = execute(PROGRAM, "inspect", model, "--target", "cpu", "--stage", "fusion").stdout
    assert re.search(r"reads %\d+: float32\[2, ?30, ?34, ?19\]\n", plan)
    assert not re.search(r"writes %\d+: float32\[2, ?19, ?30, ?34\]\n", plan)


def test_a_bundle_keeps_the_layout_between_segments(root, tmp_path):
    folder, bundle = root / "fixed/maps-across-segments", tmp_path / "model.otc"
    execute(PROGRAM, "export", folder / "model.onnx", "-o", bundle, "--target", "cpu")
    data = folder / "test_data_set_0"
    done = execute(
        PROGRAM, "run", bundle, "--device", "cpu", "--inputs", data, "--output-dir", tmp_path, env=NO_COMPILER
    )
    assert done.stderr == ""
    expected = numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb"))
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected, rtol=1e-4, atol=1e-4)
