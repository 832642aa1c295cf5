"""python -m fusion.write_cases FOLDER: attention, products and the smaller family cases, for a real GPU."""

import shutil
import sys
from pathlib import Path

from fusion.graphs import Graph
from fusion.test_attention import FORMS, TYPES, layer
from fusion.test_families import CASES, graph_of

from fusion import test_long_attention, test_products

MAX_INPUT_BYTES = 1 << 20

if __name__ == "__main__":
    root = Path(sys.argv[1])
    for form, (options, *_) in FORMS.items():
        for dtype in TYPES:
            folder = layer(Graph(dtype=dtype), **options).write(root / f"attention-{form}-{dtype}")
            # A plan's second run is captured as a CUDA graph, and its third only replays that.
            for again in (1, 2):
                shutil.copytree(folder / "test_data_set_0", folder / f"test_data_set_{again}")
    for name, (mask, options) in test_long_attention.CASES.items():
        test_long_attention.attention(mask, **options).write(root / f"long-attention-{name}")
    for name in test_products.CASES:
        test_products.graph_of(name).write(root / f"product-{name}")
    for name in CASES:
        graph = graph_of(name)
        if sum(x.nbytes for x in graph.feeds.values()) <= MAX_INPUT_BYTES:
            graph.write(root / name)
