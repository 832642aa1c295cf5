"""A Llama-style decoder, spelled as PyTorch's exporter does, with a cache of any length."""

import numpy as np
import onnx
from fusion.graphs import Graph
from onnx import helper

HEADS, GROUPS, SIZE, WIDTH, WORDS = 4, 2, 16, 64, 96


def rms_norm(g, x):
    squares = g("ReduceMean", g("Pow", x, 2.0), [-1])
    return g("Mul", g.weight(WIDTH), g("Mul", x, g("Div", 1.0, g("Sqrt", g("Add", squares, 1e-5)))))


def linear(g, x, terms, columns):
    return g("MatMul", x, g.weight(terms, columns, scale=terms**-0.5))


def heads(g, x, count):
    y = g("Reshape", linear(g, x, WIDTH, count * SIZE), [0, 0, count, SIZE])
    return g("Transpose", y, perm=[0, 2, 1, 3])


def rotated(g, x, angles):
    low, high = g("Slice", x, [0], [SIZE // 2], [3]), g("Slice", x, [SIZE // 2], [SIZE], [3])
    return g("Add", g("Mul", x, angles[0]), g("Mul", g("Concat", g("Neg", high), low, axis=3), angles[1]))


def repeated(g, x):
    y = g("Expand", g("Unsqueeze", x, [2]), [1, 1, HEADS // GROUPS, 1, 1])
    return g("Reshape", y, g("Concat", g("Shape", x, end=1), [HEADS], g("Shape", x, start=2), axis=0))


def layer(g, x, pasts, angles, mask):
    normed = rms_norm(g, x)
    keys = g("Concat", pasts[0], rotated(g, heads(g, normed, GROUPS), angles), axis=2)
    values = g("Concat", pasts[1], heads(g, normed, GROUPS), axis=2)
    g.outputs += [keys, values]
    queries = rotated(g, heads(g, normed, HEADS), angles)
    scores = g("MatMul", queries, g("Transpose", repeated(g, keys), perm=[0, 1, 3, 2]))
    weights = g("Softmax", g("Add", g("Mul", scores, SIZE**-0.5), mask))
    y = g("Transpose", g("MatMul", weights, repeated(g, values)), perm=[0, 2, 1, 3])
    x = g("Add", x, linear(g, g("Reshape", y, [0, 0, -1]), HEADS * SIZE, WIDTH))
    normed = rms_norm(g, x)
    gate = linear(g, normed, WIDTH, 160)
    y = g("Mul", g("Mul", gate, g("Sigmoid", gate)), linear(g, normed, WIDTH, 160))
    return g("Add", x, linear(g, y, 160, WIDTH))


def decoder(layers=2, dtype=np.float32):
    """Its inputs are input_ids and past.0, past.1 and so on; its outputs present.0 and so on, then logits."""
    g = Graph(dtype=dtype)
    ids = g.feed(np.zeros((1, 1), np.int64))
    pasts = [g.input(1, GROUPS, 1, SIZE) for _ in range(2 * layers)]
    first = g("Squeeze", g("Shape", pasts[0], start=2, end=3))
    end = g("Add", first, g("Squeeze", g("Shape", ids, start=1)))
    positions = g("Unsqueeze", g("Range", first, end, 1), [1])
    mask = g("Where", g("LessOrEqual", g("Range", 0, end, 1), positions), 0.0, -6e4)
    phases = g(
        "Mul", g("Cast", positions, to=helper.np_dtype_to_tensor_dtype(g.dtype)), g.weight(SIZE, scale=0.05)
    )
    angles = g("Cos", phases), g("Sin", phases)
    x = g("Gather", g.weight(WORDS, WIDTH), ids)
    for i in range(layers):
        x = layer(g, x, pasts[2 * i : 2 * i + 2], angles, mask)
    g.outputs.append(linear(g, rms_norm(g, x), WIDTH, WORDS))
    model = g.model()[0]
    for port, symbols in zip(model.graph.input, [{1: "tokens"}] + [{2: "past"}] * len(pasts), strict=True):
        for axis, symbol in ({0: "batch"} | symbols).items():
            port.type.tensor_type.shape.dim[axis].dim_param = symbol
    names = {ids: "input_ids", g.outputs[-1]: "logits"}
    for i, past in enumerate(pasts):
        names |= {past: f"past.{i}", g.outputs[i]: f"present.{i}"}
    for port in [*model.graph.input, *model.graph.output]:
        port.name = names[port.name]
    for node in model.graph.node:
        for ports in (node.input, node.output):
            ports[:] = [names.get(name, name) for name in ports]
    return model


def write_decoder(folder, **options):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(decoder(**options), folder / "model.onnx")
    return folder / "model.onnx"


def empty_cache(batch=1, layers=2, dtype=np.float32):
    return {f"past.{i}": np.zeros((batch, GROUPS, 0, SIZE), dtype) for i in range(2 * layers)}
