"""Seeds in batches, which share a setting and a process."""

import tempfile
from pathlib import Path

from random_graphs.options import Setting, has_special_values, setting_of
from random_graphs.recipe import Recipe
from random_graphs.running import arguments_of, faults
from random_graphs.shrinking import shrink
from random_graphs.symbolic import SymbolicCase

BATCH = 20


def recipe_of(seed):
    return Recipe.of(seed, has_special_values(seed // BATCH))


def check(seeds, devices):
    """Each (seed, setting, error) that fails. The seeds are of one batch."""
    with tempfile.TemporaryDirectory() as root:
        folders = [recipe_of(seed).graph().write(Path(root, str(seed))) for seed in seeds]
        return [
            (int(folder.name), used, error)
            for device in devices
            for folder, (error, used) in faults(folders, setting_of(seeds[0] // BATCH, device)).items()
        ]


def check_symbolic(seeds, devices, case=SymbolicCase):
    """The same for graphs with symbolic axes. Options for kernels would fix the sizes, so there are none."""
    with tempfile.TemporaryDirectory() as root:
        folders = [case(seed).write(Path(root, str(seed))) for seed in seeds]
        return [
            (int(folder.name), used, error)
            for device in devices
            for folder, (error, used) in faults(folders, Setting(device, case.flags)).items()
        ]


def write_shrunk(seed, setting, error, folder):
    def fails(graph, simpler):
        with tempfile.TemporaryDirectory() as root:
            found = faults([graph.write(Path(root, "case"))], simpler)
        return any(text.split(":")[0] == error.split(":")[0] for text, _ in found.values())

    graph, setting = shrink(recipe_of(seed), setting, fails)
    return graph.write(folder, arguments_of(setting))
