"""Generated attention over many runs of keys: what it skips or splits must not show in the results."""

import functools

import numpy as np
import pytest
from cli.command import onnx_tc_json
from fusion.graphs import Graph
from ops.harness import run_directories

SIZE = 24


def ages(queries, keys):
    return np.arange(queries)[:, None] + keys - queries - np.arange(keys)


def causal(g, scores, age):
    return g("Add", scores, g("Where", g.feed(age >= 0), 0.0, -np.inf))


def window(g, scores, age):
    return g("Where", g.feed((age >= 0) & (age < 20)), scores, -np.inf)


def finite_window(g, scores, age):
    return g("Add", scores, g.feed(np.where((age >= 0) & (age < 20), 0, -200).astype(g.dtype)))


def capped(g, scores, age):
    return causal(g, g("Mul", g("Tanh", g("Div", scores, 2.0)), 2.0), age)


def falling(g, scores, age):
    """It falls as the product rises, so a bound on that says nothing."""
    return causal(g, g("Mul", scores, g.feed(np.full((), -3, g.dtype))), age)


def far_key(g, scores, age):
    """One key, in the middle of a run that is otherwise hidden."""
    return g(
        "Where", g.feed((age == 0) | ((np.arange(age.shape[1]) == 37) & (age % 7 == 3))), scores, -np.inf
    )


def attention(mask, queries=200, keys=420, dtype=np.float32, spoil=None):
    g = Graph(dtype=dtype)
    q, k, v = g.input(1, 2, queries, SIZE), g.input(1, 1, keys, SIZE), g.input(1, 1, keys, SIZE)
    if spoil:
        spoil(g.feeds[k][0, 0], g.feeds[v][0, 0])
    scores = g("MatMul", q, g("Transpose", k, perm=[0, 1, 3, 2]))
    g.outputs = [g("MatMul", g("Softmax", mask(g, scores, ages(queries, keys))), v)]
    return g


def nan_key(keys, _):
    keys[5, 3] = np.nan


def infinite_value(_, values):
    values[5, 3] = np.inf


def strong_key(keys, _):
    keys[5] *= 300


CASES = {mask.__name__: (mask, {}) for mask in (causal, window, finite_window, capped, falling, far_key)}
CASES |= {
    "hidden-nan-key": (finite_window, {"spoil": nan_key}),
    "replaced-nan-key": (window, {"spoil": nan_key}),
    "hidden-infinite-value": (window, {"spoil": infinite_value}),
    "key-that-outweighs-its-mask": (finite_window, {"spoil": strong_key}),
    "dead-rows": (causal, {"keys": 150}),
    "one-query": (causal, {"queries": 1, "keys": 2100}),
    "few-queries-in-a-window": (window, {"queries": 3, "keys": 2100}),
    "one-query-and-a-nan": (causal, {"queries": 1, "keys": 2100, "spoil": nan_key}),
    "float16": (causal, {"dtype": np.float16, "queries": 70, "keys": 200}),
    "float16-one-query": (causal, {"dtype": np.float16, "queries": 1, "keys": 1100}),
}
GENERATED = ("--mapping", '{"library": false}')


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("attention")
    return {name: attention(mask, **options).write(root / name) for name, (mask, options) in CASES.items()}


@pytest.fixture(scope="module")
def report(folders):
    return functools.cache(
        lambda device: run_directories(folders.values(), device, *GENERATED, "--threads=3")
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_right(report, name, device):
    assert report(device)[name]["passed"], report(device)[name]["error"]


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_one_kernel(folders, name, target):
    (step,) = onnx_tc_json("inspect", folders[name] / "model.onnx", "--target", target, *GENERATED)["steps"]
    assert step["detail"].startswith("attention_")
