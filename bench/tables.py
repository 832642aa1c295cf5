"""The speed targets, and results as Markdown tables beside them."""

import statistics
from collections.abc import Iterable, Sequence

from cases import LONG_INPUTS, MODELS, Case
from race import COPY, Result
from runners import FINITE_MATH, OURS
from workloads import WORKLOADS, instance

NOT_MEASURED, MISSED = "not measured", "**missed**"
TITLES = {
    "onnxruntime": "ONNX Runtime",
    "torch.compile": "`torch.compile`",
    "eager": "eager PyTorch",
    COPY: "a copy",
    FINITE_MATH: "onnx-tc with `--finite-math`",
}
# (device, part, peer): the least geometric mean of the speed-ups, and the least single one.
TARGETS: dict[tuple[str, str, str], tuple[float | None, float | None]] = {
    ("cpu", "workloads", "onnxruntime"): (2.5, 0.95),
    ("cpu", "workloads", "torch.compile"): (1.2, 1.0),
    ("cpu", "models", "onnxruntime"): (1.25, 1.0),
    ("cuda", "workloads", "torch.compile"): (1.0, None),
    ("cuda", "models", "torch.compile"): (1.2, None),
}
ONE_THREAD_TARGETS = TARGETS | {("cpu", "workloads", "onnxruntime"): (3.5, 0.95)}
SUSPECT_SLOWDOWN = 1.5
STREAMING_FAMILIES = ("pointwise", "row")
STREAMING_SHARE_OF_COPY, OTHER_SHARE_OF_COPY = 0.9, 0.75


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(heading), *lines[1:]])


def judged(text: str, met: bool, target: str) -> str:
    """`target` starts with "target" or "at most", by which sections.py keeps it off a page."""
    return f"{text} ({target})" if met else f"{text} ({target}: {MISSED})"


def at_least(value: float, least: float | None) -> str:
    return f"{value:.2f}" if least is None else judged(f"{value:.2f}", value >= least, f"target {least:g}")


def duration(milliseconds: float) -> str:
    return f"{milliseconds * 1e3:.1f} µs" if milliseconds < 1 else f"{milliseconds:.2f} ms"


def title(case: Case) -> str:
    return (MODELS | LONG_INPUTS)[case.name] if case.is_model else WORKLOADS[case.name].title


def size(case: Case) -> str:
    if case.is_model:
        return case.size
    first_input = instance(case.name, case.size, case.dtype).tensors.inputs.values()
    return f"{case.size}, {'×'.join(map(str, next(iter(first_input))))}"


def on(device: str, threads: int) -> str:
    return f", {threads} thread{'s' * (threads > 1)}" if device == "cpu" else ""


def summary_row(label: str, results: Sequence[Result], peer: str, *targets: float | None) -> list[str]:
    mean = statistics.geometric_mean(result.speedup(peer) for result in results)
    worst = min(results, key=lambda result: result.speedup(peer))
    least = at_least(worst.speedup(peer), targets[1])
    return [label, at_least(mean, targets[0]), least, f"{title(worst.case)}, {worst.case.size}"]


def summary(device: str, part: str, results: Sequence[Result], peers: Sequence[str]) -> str:
    rows = []
    for peer in peers:
        for threads in sorted({result.threads for result in results}):
            label = TITLES[peer] + on(device, threads)
            timed = [result for result in results if result.threads == threads and peer in result.rounds]
            known = ONE_THREAD_TARGETS if threads == 1 else TARGETS
            groups = [(label, timed, known.get((device, part, peer), (None, None)))]
            if (device, peer) == ("cuda", COPY):
                streaming = [r for r in timed if WORKLOADS[r.case.name].family in STREAMING_FAMILIES]
                others = [r for r in timed if r not in streaming]
                groups = [
                    (f"{label}, pointwise and row workloads", streaming, (None, STREAMING_SHARE_OF_COPY)),
                    (f"{label}, the other workloads", others, (None, OTHER_SHARE_OF_COPY)),
                ]
            rows += [summary_row(name, group, peer, *targets) for name, group, targets in groups if group]
    return table(["Speed-up over", "Geometric mean", "Least", "Which is"], rows)


def cells(result: Result | None, peers: Sequence[str]) -> list[str]:
    if not result:
        return [NOT_MEASURED] + [""] * len(peers)
    speedups = [f"{result.speedup(peer):.2f}" if peer in result.rounds else "" for peer in peers]
    return [duration(result.milliseconds(OURS)), *speedups]


def details(device: str, part: str, results: Sequence[Result], peers: Sequence[str]) -> str:
    counts = sorted({result.threads for result in results})
    heading = [part[:-1].capitalize(), "Size"]
    ratios = [f"{'Fraction of' if peer == COPY else 'Over'} {TITLES[peer]}" for peer in peers]
    for threads in counts:
        heading += [OURS + on(device, threads), *ratios]
    by_case: dict[tuple[str, str], dict[int, Result]] = {}
    for result in results:
        by_case.setdefault((title(result.case), size(result.case)), {})[result.threads] = result
    rows = [
        [*label, *(cell for threads in counts for cell in cells(timed.get(threads), peers))]
        for label, timed in by_case.items()
    ]
    return table(heading, rows)


def suspects(results: Sequence[Result]) -> str:
    """Threads that wait for a core that another program holds make a ratio meaningless, either way."""
    alone = {(result.case.name, result.case.size): result for result in results if result.threads == 1}
    slowed = [
        f"{runtime} on {result.case.name}, {result.case.size}"
        for result in results
        if (single := alone.get((result.case.name, result.case.size)))
        for runtime in result.rounds
        if result.milliseconds(runtime) > SUSPECT_SLOWDOWN * single.milliseconds(runtime)
    ]
    warning = "**The machine may have been busy.** These were far slower with more threads than with one"
    return f"{warning}: {'; '.join(slowed)}." if slowed else ""


def progress(result: Result) -> str:
    """One line, with the range over the rounds as a measure of the noise."""
    line = f"{OURS} {duration(result.milliseconds(OURS))}"
    for peer in sorted(result.rounds.keys() - {OURS}):
        speedups = result.speedups(peer)
        line += f"; {peer} {duration(result.milliseconds(peer))}, "
        line += f"{result.speedup(peer):.2f}× ({min(speedups):.2f} to {max(speedups):.2f})"
    return line
