"""Random graphs with a cache, each with a run of data sets. Only some of those give the cache a value."""

import contextlib
import itertools
import json
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper
from random_graphs.graph import Graph, Value, apply
from random_graphs.oracle import FLOATS, NoOracle
from random_graphs.steps import Step

# No step picks these by chance, so every axis of such a size is a symbol.
PAST, NEW = 19, 10
RUNS, ATTEMPTS = 7, 6


class CacheStep(Step):
    def hidden(self, scores):
        """Only what suits any length."""
        if self.chance(0.5):
            return self("Mul", self("Tanh", scores), 2)
        keys = self("Squeeze", self("Shape", scores, start=-1))
        positions = self("Range", Value(np.array(0)), keys, Value(np.array(1)))
        shown = self("GreaterOrEqual", positions, self("Sub", keys, self.pick([1, 5, 200])))
        return self("Where", shown, scores, -np.inf)

    def guarded(self, weights):
        return weights

    def new_entries(self, x, heads, size):
        y = self.project(self.row_norm(x) if self.chance(0.5) else x, heads * size)
        y = self("Reshape", self.unary(y) if self.chance(0.3) else y, [0, 0, heads, size])
        return self("Transpose", y, perm=[0, 2, 1, 3])

    def read(self, cache):
        how = self.pick(["Neg", "ReduceMax", "ReduceMean", "Transpose"])
        return self(how, cache, *[[self.axis(cache)]] * how.startswith("Reduce"))


def grow(seed):
    """The graph, whose first outputs are the presents of the pasts."""
    s = CacheStep(seed, [], False)
    dtype = s.pick([FLOATS[2]] * 3 + [FLOATS[0]])
    batch, heads, size = s.pick([1, 1, 2, 3]), s.pick([1, 2, 3]), s.pick([1, 4, 16, 24, 64])
    x = s.fresh([batch, NEW, s.pick([8, 33, 64])], dtype, fed=True)
    order = s.pick(
        [[0, 1, 2, 3], [0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2], [2, 1, 0, 3]]
    )  # each its own inverse
    pasts, presents = [], []
    for _ in range(2):
        new = s("Transpose", s.new_entries(x, heads, size), perm=order)
        pasts.append(s.fresh([PAST if n == NEW else n for n in new.shape], dtype, fed=True))
        presents.append(s("Concat", pasts[-1], *[new] * s.pick([1, 1, 1, 2]), axis=order.index(2)))
    keys, values = (s("Transpose", present, perm=order) for present in presents)
    outputs = [s.read(s.pick([*pasts, *presents])) for _ in range(s.pick([0, 0, 1]))]
    for _ in range(ATTEMPTS):
        with contextlib.suppress(NoOracle):
            outputs.append(s.attend(s.new_entries(x, heads, size), keys, s.pick([values, values, keys])))
            break
    return Graph(presents + outputs), pasts


def rerun(graph, given, rng):
    """The graph with other values for some inputs."""
    new = dict(given)
    for value in graph.values():
        if value.op:
            new[value] = apply(value.op, [new[x] for x in value.operands], value.attributes, rng)
        new.setdefault(value, value)
    return Graph([new[value] for value in graph.outputs])


def next_run(graph, pasts, state, rng):
    tokens = int(rng.choice([1, 1, 1, 2, 7, 40]))
    given = {
        value: Value(
            rng.uniform(-1, 1, [tokens if n == NEW else n for n in value.shape]).astype(value.dtype), True
        )
        for value in graph.values()
        if value.fed and NEW in value.shape
    }
    return rerun(graph, given | dict(zip(pasts, state, strict=False)), rng)


def as_input(present):
    return Value(present.array, True, shadow=present.shadow, tolerance=present.tolerance)


@dataclass(frozen=True)
class CarriedCase:
    seed: int
    flags = ("--carry",)

    def runs(self):
        """The pasts, and each run's graph with whether it starts anew."""
        for attempt in itertools.count():
            with contextlib.suppress(NoOracle), np.errstate(all="ignore"):
                graph, pasts = grow(self.seed * 1000 + attempt)
                break
        rng, runs = np.random.default_rng(self.seed), [(graph, True)]
        for _ in range(RUNS):
            restarts = rng.random() < 0.15
            state = pasts if restarts else map(as_input, runs[-1][0].outputs)
            with contextlib.suppress(NoOracle), np.errstate(all="ignore"):
                runs.append((next_run(graph, pasts, state, rng), restarts))
        return pasts, runs

    def write(self, folder):
        pasts, runs = self.runs()
        first = runs[0][0]
        model, _ = first.model()
        names = {f"v{first.values().index(past)}": f"past.{i}" for i, past in enumerate(pasts)}
        names |= {model.graph.output[i].name: f"present.{i}" for i in range(len(pasts))}
        for port in [*model.graph.input, *model.graph.output]:
            port.name = names.get(port.name, port.name)
            for dim in port.type.tensor_type.shape.dim:
                if dim.dim_value in (PAST, NEW):
                    dim.dim_param = f"n{dim.dim_value}"
        for node in model.graph.node:
            for ports in (node.input, node.output):
                ports[:] = [names.get(name, name) for name in ports]
        folder.mkdir(parents=True)
        onnx.save(model, folder / "model.onnx")
        for number, (graph, restarts) in enumerate(runs):
            data = folder / f"test_data_set_{number}"
            data.mkdir()
            for i, (port, array) in enumerate(zip(model.graph.input, graph.model()[1].values(), strict=True)):
                if restarts or not port.name.startswith("past"):
                    onnx.save_tensor(numpy_helper.from_array(array, port.name), data / f"input_{i}.pb")
            for i, value in enumerate(graph.outputs):
                onnx.save_tensor(numpy_helper.from_array(value.array), data / f"output_{i}.pb")
        tolerance = max(value.tolerance for graph, _ in runs for value in graph.outputs)
        (folder / "data.json").write_text(json.dumps({"rtol": tolerance, "atol": tolerance}) + "\n")
        return folder
