"""One-node cases of the domain com.microsoft, and the fixture that runs them."""

import functools

import pytest
from ops.harness import Row, name_rows, run_directories


class SymbolicRow(Row):
    """The model leaves the first size of each input of several axes open."""

    def model(self):
        model = super().model()
        for value in model.graph.input:
            dims = value.type.tensor_type.shape.dim
            if len(dims) > 1:
                dims[0].dim_param = f"size{dims[0].dim_value}"
        return model


def row(op, *operands, opset=None, **options):
    """`opset` is QLinearSoftmax's attribute."""
    case = SymbolicRow(op, 21, *operands, domain="com.microsoft", **options)
    if opset:
        case.attributes["opset"] = opset
    return case


def runs_of(names, on_gpu):
    """Pairs of a name and a device: all on ref and cpu, and the first row of some operators on a GPU."""
    chosen = [next(name for name in names if name.startswith(f"{op}-")) for op in on_gpu]
    return [(name, device) for device in ("ref", "cpu") for name in names] + [
        (name, "cuda") for name in chosen
    ]


def report_fixture(rows, runs):
    """A function from a device to its report."""

    @pytest.fixture(scope="module")
    def report(tmp_path_factory):
        root = tmp_path_factory.mktemp("rows")
        for name, case in rows.items():
            case.write(root / name, case.expected())
        return functools.cache(
            lambda device: run_directories([root / name for name, where in runs if where == device], device)
        )

    return report


def errors_of(refusals, root):
    """Each row's error."""
    named = name_rows(refusals)
    for name, case in named.items():
        case.write(root / name, [])
    report = run_directories([root], "ref")
    return {case: report[name].get("error", "") for name, case in named.items()}
