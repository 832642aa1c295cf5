"""Sweep cases for convolutions, pools and resampling. The first size is mostly the image's height."""

from typing import Any

import numpy as np
from sweep_case import RANDOM, Fed, Graph, between, case, f32, ids, nodes, op, u8, w, x


def conv(shape: list[int], filters: int, *kernel: int, group: int = 1, s: int = 1, d: int = 1) -> Graph:
    """With the stride `s`, the dilation `d`, and the padding that keeps the size."""
    weights, pads = w(filters, shape[1] // group, *kernel), [d * (k - 1) // 2 for k in kernel] * 2
    strides, dilations = [s] * len(kernel), [d] * len(kernel)
    return op(x(*shape), weights, w(filters), group=group, strides=strides, dilations=dilations, pads=pads)


def in_cnn(shape: list[int], text: str, *operands: Any, channels_after: int = 0) -> Graph:
    """`text` computes b from a. A 1×1 conv before it, and one after it if it has `channels_after`, give it
    the layouts that it meets in a network."""
    image, first = x(shape[0], 32, *shape[2:]), w(shape[1], 32, 1, 1)
    if not channels_after:
        return nodes(f"a = Conv(x0, x1) {text} y0 = Identity(b)", image, first, *operands)
    last = f"y0 = Conv(b, x{2 + len(operands)})"
    return nodes(f"a = Conv(x0, x1) {text} {last}", image, first, *operands, w(32, channels_after, 1, 1))


def inner_conv(shape: list[int], filters: int, k: int, group: int = 1, d: int = 1) -> Graph:
    text = f"b = Conv<group={group}, dilations={[d, d]}, pads={[d * (k // 2)] * 4}>(a, x2)"
    weights = w(filters, shape[1] // group, k, k)
    return in_cnn(shape, text, weights, channels_after=filters if filters >= 16 else 0)


def upconv(shape: list[int], filters: int, *kernel: int, group: int = 1, s: int = 2, d: int = 1) -> Graph:
    weights, pads = w(shape[1], filters // group, *kernel), [(d * (k - 1) + 1 - s) // 2 for k in kernel] * 2
    strides, dilations = [s] * len(kernel), [d] * len(kernel)
    return op(x(*shape), weights, w(filters), group=group, strides=strides, dilations=dilations, pads=pads)


def pool(shape: list[int], k: int, stride: int, pad: int = 0, **more: Any) -> Graph:
    rank = len(shape) - 2
    return op(x(*shape), kernel_shape=[k] * rank, strides=[stride] * rank, pads=[pad] * 2 * rank, **more)


def resize(image: Fed, scale: float, mode: str, **more: Any) -> Graph:
    return op(image, None, f32(1, 1, *[scale] * (image.values.ndim - 2)), mode=mode, **more)


def boxes(count: int, largest: int = 0) -> Fed:
    """On a map of 100 by 100. The first has the side `largest`, if that is given."""
    corners = RANDOM.uniform(0, 80, (count, 2))
    found = np.hstack([corners, corners + RANDOM.uniform(4, 19, (count, 2))])
    if largest:
        found[0] = 0, 0, largest, largest
    return Fed(found.astype(np.float32))


def roi_align(count: int, side: int, largest: int = 0, **more: Any) -> Graph:
    operands = x(1, 256, 100, 100), boxes(count, largest), ids(1, count)
    return op(*operands, output_height=side, output_width=side, **more)


def roi_pool(count: int, largest: int) -> Graph:
    regions = np.pad(boxes(count, largest).values, [(0, 0), (1, 0)])
    return op(x(1, 256, 100, 100), Fed(regions), pooled_shape=[7, 7])


def unpool(height: int, channels: int, width: int) -> Graph:
    c, i, j = np.ogrid[:channels, :height, :width]
    down, right = ids(2, 2, 1, channels, height, width).values
    indices = ((c * height + i) * 2 + down) * 2 * width + 2 * j + right
    return op(x(1, channels, height, width), Fed(indices), kernel_shape=[2, 2], strides=[2, 2])


def sample(height: int, channels: int, width: int, **more: Any) -> Graph:
    """Warps by a flow of a few pixels."""
    grid = np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), -1)[None]
    flow = x(*grid.shape).values * 2 / (width, height)
    return op(x(1, channels, height, width), Fed((grid + flow).astype(np.float32)), **more)


def deform(h: int, c: int, v: int) -> Graph:
    return op(x(1, c, h, v), w(c, c, 3, 3), x(1, 18, h, v), w(c), between(0, 1, 1, 9, h, v), pads=[1] * 4)


ALIGNED = {"coordinate_transformation_mode": "align_corners"}
TORCH_NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
PIXEL_SHUFFLE = 'b = DepthToSpace<blocksize=2, mode="CRD">(a)'
TALL = 1e-3  # the tolerance where ONNX Runtime rounds positions in the thousands to float32
MAPS = (56, 64, 56), (14, 512, 14)

# fmt: off
ROWS = [
    case("Conv/3x3", lambda h, c, v: conv([1, c, h, v], c, 3, 3), (56, 64, 56), (14, 256, 14)),
    case("Conv/1x1", lambda h, c, v: conv([1, c, h, v], 4 * c, 1, 1), (56, 64, 56), (14, 256, 14)),
    case("Conv/strided", lambda h, c, v: conv([1, c, h, v], 2 * c, 3, 3, s=2), (56, 64, 56)),
    case("Conv/stem", lambda h, k, m: conv([1, 3, h, 224], m, k, k, s=2), (224, 7, 64), (224, 3, 16)),
    case("Conv/patches", lambda h: op(x(1, 3, h, 224), w(384, 3, 16, 16), strides=[16, 16]), 224),
    case("Conv/few-filters", lambda h, c, m: conv([1, c, h, 128], m, 3, 3), (64, 64, 3), (128, 16, 1)),
    case("Conv/grouped", lambda h, c, v: conv([1, c, h, v], c, 3, 3, group=32), (56, 128, 56), (14, 512, 14)),
    case("Conv/dilated", lambda h, d: conv([1, 128, h, 33], 128, 3, 3, d=d), (33, 2), (33, 12)),
    case("Conv/depthwise", lambda h, c, k: conv([1, c, h, 56], c, k, k, group=c), (56, 144, 3), (56, 96, 7)),
    case("Conv/depthwise-small", lambda n, c, k: conv([n, c, 7, 7], c, k, k, group=c), (1, 960, 5)),
    case("Conv/depthwise-strided", lambda h: conv([1, 96, h, 112], 96, 3, 3, group=96, s=2), 112),
    case("Conv/depthwise-dilated", lambda h: conv([1, 256, h, 33], 256, 3, 3, group=256, d=6), 33),
    case("Conv/depthwise-multiplier", lambda h: conv([1, 32, h, 56], 64, 3, 3, group=32), 56),
    case("Conv/depthwise-1d", lambda t, c, k: conv([1, c, t], c, k, group=c), (500, 256, 31), (128, 1536, 4)),
    case("Conv/depthwise-1d-dilated", lambda t, d: conv([1, 192, t], 192, 3, group=192, d=d), (400, 9)),
    case("Conv/1d", lambda t, c, k: conv([1, c, t], c, k), (2000, 64, 7), (100, 512, 3)),
    case("Conv/1d-dilated", lambda t, c, d: conv([1, c, t], c, 7, d=d), (4000, 32, 5)),
    case("Conv/1d-waveform", lambda t, k, s: conv([1, 1, t], 258, k, s=s), (8000, 10, 5), (640, 256, 128)),
    case("Conv/kx1-on-width-1", lambda t, c: conv([1, c, t, 1], 2 * c, 5, 1), (256, 128), (512, 256)),
    case("Conv/1x7", lambda h: conv([1, 128, h, 17], 128, 1, 7), 17),
    case("Conv/3d", lambda t, c: conv([1, c, t, 28, 28], c, 3, 3, 3), (4, 32)),
    case("Conv/3d-in-depth", lambda t: conv([1, 64, t, 28, 28], 64, 3, 1, 1), 8),
    case("Conv/head-of-cnn", lambda h, c, m, k: inner_conv([1, c, h, 128], m, k), (64, 64, 3, 3),
         (128, 32, 1, 3), (64, 32, 3, 9)),
    case("Conv/depthwise-in-cnn", lambda h, k, d: inner_conv([1, 256, h, 28], 256, k, 256, d), (33, 3, 6),
         (14, 13, 1)),
    case("Conv/dilated-in-cnn", lambda h, c, g, d: inner_conv([1, c, h, 33], c, 3, g, d), (65, 32, 1, 4),
         (65, 128, 8, 6)),
    case("ms.FusedConv", lambda h, c, v: op(x(1, c, h, v), w(c, c, 3, 3), w(c), pads=[1] * 4,
         activation="Relu"), (56, 64, 56), (14, 256, 14)),
    case("ConvTranspose/2x2", lambda h, c, m: upconv([1, c, h, 64], m, 2, 2), (32, 128, 64), (160, 24, 1)),
    case("ConvTranspose/4x4", lambda h, c, m: upconv([1, c, h, 32], m, 4, 4), (16, 128, 64), (64, 64, 3)),
    case("ConvTranspose/3x3", lambda h, c: upconv([1, c, h, 32], c // 2, 3, 3), (32, 128)),
    case("ConvTranspose/depthwise", lambda h, k: upconv([1, 64, h, 64], 64, k, k, group=64, s=k // 2),
         (32, 4), (16, 16)),
    case("ConvTranspose/dilated", lambda h, s: upconv([1, 64, h, 32], 64, 3, 3, s=s, d=2), (32, 1), (32, 2)),
    case("ConvTranspose/1d", lambda t, c, s: upconv([1, c, t], c // 2, 2 * s, s=s), (100, 256, 8),
         (4000, 64, 2)),
    case("ConvTranspose/depthwise-1d", lambda t, k: upconv([1, 512, t], 512, k, group=512),
         (200, 3), (500, 12)),
    case("ConvTranspose/overlap-add", lambda t: upconv([1, 1026, t], 1, 1024, s=256), 50),
    case("ConvTranspose/3d", lambda t: upconv([1, 64, t, 16, 16], 32, 2, 2, 2), 8),
    case("DeformConv", deform, (28, 64, 28), (14, 256, 14)),
    case("CausalConvWithState", lambda t, c: op(x(1, c, t), w(c, 1, 4), w(c), x(1, c, 3), outputs=2,
         activation="silu"), (128, 1536), (1, 6144)),
    case("ms.CausalConvWithState", lambda t, c: op(x(1, c, t), w(c, 1, 3), w(c), x(1, c, 2), outputs=2),
         (128, 1024), (1, 2048)),
    case("Col2Im", lambda h, c, k: op(x(1, c * k * k, h * 56), [h, 56], [k, k], pads=[k // 2] * 4),
         (56, 16, 3), (28, 8, 7)),
    case("MaxPool AveragePool LpPool/3x3", lambda h, c, v: pool([1, c, h, v], 3, 2, 1), (112, 64, 112),
         (28, 256, 28)),
    case("MaxPool AveragePool/2x2", lambda h, c, v: pool([1, c, h, v], 2, 2), (112, 64, 112), (14, 512, 14)),
    case("MaxPool AveragePool/3x3-same", lambda h: pool([1, 192, h, 35], 3, 1, 1), 35),
    case("MaxPool/spp", lambda h, k: pool([1, 256, h, 20], k, 1, k // 2), (20, 5), (20, 9), (20, 13)),
    case("MaxPool/ceil", lambda h: pool([1, 64, h, 111], 3, 2, ceil_mode=1), 112),
    case("MaxPool/dilated", lambda h: pool([1, 64, h, 56], 3, 1, 2, dilations=[2, 2]), 56),
    case("MaxPool/indices", lambda h: pool([1, 64, h, 112], 2, 2, outputs=2), 56),
    case("MaxPool AveragePool/1d", lambda t, k, s: pool([1, 128, t], k, s), (2000, 3, 3), (1000, 25, 1)),
    case("MaxPool AveragePool/3d", lambda t: pool([1, 32, t, 56, 56], 3, 2, 1), 8),
    case("AveragePool/large", lambda h, k, s: pool([1, 128, h, 60], k, s), (60, 10, 10), (60, 11, 1)),
    case("GlobalAveragePool GlobalMaxPool GlobalLpPool", lambda n, c, v: op(x(n, c, v, v)), (1, 96, 56),
         (1, 2048, 7)),
    case("MaxUnpool", unpool, (28, 64, 56), (14, 512, 14)),
    case("LRN", lambda h, c, v: op(x(1, c, h, v), size=5), (27, 96, 55), (13, 256, 13)),
    case("RoiAlign", lambda n, side: roi_align(n, side, sampling_ratio=2), (30, 7), (30, 14)),
    case("RoiAlign/adaptive", lambda n: roi_align(n, 7), 30),
    case("RoiAlign/one-large-box", lambda n: roi_align(n, 7, 99), 10),
    case("RoiAlign/max", lambda n: roi_align(n, 7, sampling_ratio=2, mode="max"), 30),
    case("MaxRoiPool", roi_pool, (30, 0), (30, 99)),
    case("Resize/nearest", lambda h, c, v: resize(x(1, c, h, v), 2, "nearest", **TORCH_NEAREST),
         (40, 128, 40), (20, 256, 20)),
    case("Resize/nearest-by-8", lambda h: resize(x(1, 24, h, 20), 8, "nearest", **TORCH_NEAREST), 20),
    case("Resize/nearest-fraction", lambda h: resize(x(1, 256, h, 34), 1.97, "nearest", **TORCH_NEAREST), 13),
    case("Resize/linear", lambda h, c, s: resize(x(1, c, h, 32), s, "linear"), (32, 128, 2), (32, 21, 8)),
    case("Resize/linear-aligned", lambda h: resize(x(1, 128, h, 33), 2, "linear", **ALIGNED), 33),
    case("Resize/linear-down", lambda h: resize(x(1, 3, h, 640), 0.35, "linear"), 480, tolerance=TALL),
    case("Resize/linear-1d", lambda t: resize(x(1, 9, t), 300, "linear"), 100),
    case("Resize/linear-3d", lambda t: resize(x(1, 16, t, 24, 24), 2, "linear"), 8),
    case("Resize/linear-uint8", lambda h: op(u8(1, h, 640, 3), None, f32(1, 0.75, 0.75, 1), mode="linear"),
         480, tolerance=1),
    case("Resize/cubic", lambda h, c, v: resize(x(1, c, h, v), 2, "cubic"), (128, 3, 128), (16, 384, 16)),
    case("Resize/antialias", lambda h: resize(x(1, 3, h, 640), 0.35, "linear", antialias=1), 480,
         tolerance=TALL),
    case("Resize/cubic-antialias", lambda h: resize(x(1, 3, h, 640), 0.35, "cubic", antialias=1), 480,
         tolerance=TALL),
    case("Upsample", lambda h, c, v: op(x(1, c, h, v), f32(1, 1, 2, 2)), (26, 128, 26), (13, 256, 13)),
    case("GridSample", sample, (64, 32, 64), (256, 3, 256)),
    case("GridSample/nearest", lambda h: sample(h, 32, 64, mode="nearest", padding_mode="border"), 64),
    case("GridSample/cubic", lambda h: sample(h, 3, 128, mode="cubic", padding_mode="reflection"), 128),
    case("AffineGrid", lambda h, n: op(x(n, 2, 3), [n, 3, h, 224]), (224, 1), (32, 16)),
    case("DepthToSpace", lambda h, c, k: op(x(1, c, h, 64), blocksize=k, mode="CRD"),
         (64, 64, 2), (64, 48, 4)),
    case("DepthToSpace/dcr", lambda h: op(x(1, 64, h, 64), blocksize=2), 64),
    case("DepthToSpace/in-cnn", lambda h: in_cnn([1, 256, h, 96], PIXEL_SHUFFLE), 48),
    case("SpaceToDepth", lambda h, c, v: op(x(1, c, h, v), blocksize=2), (320, 3, 320), (26, 64, 26)),
    case("Crop", lambda h, c, v: op(x(1, c, h, v), border=[2] * 4), *MAPS),
    case("CenterCropPad", lambda n, v: op(x(n, 3, v, v), [224, 224], axes=[2, 3]), (1, 256), (4, 200)),
    case("Pad", lambda h, c, v: op(x(1, c, h, v), [0, 0, 1, 1] * 2), *MAPS),
    case("Pad/reflect", lambda h, c, v: op(x(1, c, h, v), [0, 0, 3, 3] * 2, mode="reflect"), *MAPS),
    case("Pad/edge", lambda t: op(x(1, 128, t), [0, 0, 5] * 2, mode="edge"), 2000),
    case("Pad/wrap", lambda h: op(x(1, 64, h, 56), [0, 0, 1, 1] * 2, mode="wrap"), 56),
]
# fmt: on
