"""Suites of ONNX test directories, cut into batches that run side by side."""

import math
import re
import tarfile
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from pathlib import Path

from conformance import known_failures

from gpu_check.commands import Launcher, Outcome
from gpu_check.report import Report

ARCHIVE = ".tar.xz"
FIRST = ("example", "libraries", "kernels", "traps")  # the most that only a GPU can show, for the least time
LARGEST_BATCH = 32
MOST_DIAGNOSED = 10
RESULT = re.compile(r"^(?:ok   (?P<passed>.+)|FAIL (?P<failed>.+?): (?P<how>\w+): .*)$", re.M)


def find_suites(pack: Path) -> dict[str, Path]:
    """Folders and archives by name, the most valuable first."""

    def rank(path: Path) -> tuple[int, bool, str]:
        return (FIRST.index(path.name) if path.name in FIRST else len(FIRST), path.is_file(), path.name)

    return {path.name.removesuffix(ARCHIVE): path for path in sorted((pack / "cases").iterdir(), key=rank)}


def cases_in(suite: Path, scratch: Path) -> list[Path]:
    if suite.is_file():
        with tarfile.open(suite) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            suite = scratch / suite.name
            archive.extractall(suite)
    return sorted(model.parent for model in suite.rglob("model.onnx"))


@dataclass(frozen=True)
class Started:
    title: str
    batches: list[tuple[Sequence[Path], Future[Outcome]]]


@dataclass
class Tally:
    passed: int = 0
    known: int = 0
    unreached: int = 0
    failed: list[Path] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # of whole processes


class Suites:
    def __init__(self, pack: Path, launcher: Launcher, report: Report, pool: Executor, jobs: int) -> None:
        self.launcher, self.report, self.pool, self.jobs = launcher, report, pool, jobs
        self.program = pack / "bin" / "onnx-tc"
        listing = pack / "known-failures.txt"
        self.known = known_failures(listing, "cuda") if listing.exists() else {}

    def start(
        self,
        title: str,
        cases: Sequence[Path],
        tool: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        options: Sequence[str] = (),
    ) -> Started:
        size = min(LARGEST_BATCH, math.ceil(len(cases) / self.jobs) or 1)
        command: list[str | Path] = [*tool, self.program, "test", "--device", "cuda", *options]
        batches = [cases[first : first + size] for first in range(0, len(cases), size)]
        return Started(
            title, [(b, self.pool.submit(self.launcher.run, [*command, *b], environment)) for b in batches]
        )

    def count(self, cases: Sequence[Path], outcome: Outcome, tally: Tally) -> None:
        results = {match["passed"] or match["failed"]: match for match in RESULT.finditer(outcome.output)}
        # Exit status 1 only says that some case failed.
        broke = outcome.problem and not (outcome.status == 1 and any(m["how"] for m in results.values()))
        if broke:
            tally.problems.append(outcome.problem)
            self.report.note(f"-- {cases[0].name} to {cases[-1].name}: {outcome.problem}\n{outcome.output}")
        for case in cases:
            result = results.get(case.name)
            if not result and outcome.is_unreached:
                tally.unreached += 1
            elif result and not result["how"]:
                tally.passed += 1
            elif result and result["how"] == self.known.get(case.name):
                tally.known += 1
            else:
                tally.failed.append(case)
                self.report.note("" if broke else result[0] if result else f"FAIL {case.name}: no result")

    def finish(self, started: Started) -> list[Path]:
        """Reports on the suite, and gives the cases that did not pass."""
        self.report.begin(started.title)
        tally = Tally()
        for cases, outcome in started.batches:
            self.count(cases, outcome.result(), tally)
        counts = {"failed": len(tally.failed), "failed as known": tally.known, "not reached": tally.unreached}
        remarks = [f"{tally.passed} passed", *(f"{n} {what}" for what, n in counts.items() if n)]
        remark = ", ".join([*remarks, *dict.fromkeys(tally.problems)])
        if tally.failed or tally.problems or not started.batches:
            self.report.conclude("FAIL", started.title, remark)
        else:
            self.report.conclude("NOT REACHED" if tally.unreached else "PASS", started.title, remark)
        return tally.failed

    def diagnose_one(self, case: Path) -> str:
        alone = self.launcher.run([self.program, "test", "--device", "cuda", case])
        lines = [f"-- {case.name}, alone:", alone.output.rstrip() or alone.problem or "not reached"]
        if alone.status == 1:
            verify = ["run", "--device", "cuda", "--verify", "--inputs", str(case / "test_data_set_0")]
            lines += self.launcher.run([self.program, *verify, case / "model.onnx"]).output.splitlines()[-1:]
        return "\n".join(lines)

    def diagnose(self, failed: Sequence[Sequence[Path]]) -> None:
        """A fault poisons the CUDA context for the cases after it, so some of each suite get a process each.

        Then --verify names the first tensor that diverges.
        """
        if cases := [case for suite in failed for case in suite[:MOST_DIAGNOSED]]:
            self.report.begin("Cases that did not pass")
            for text in self.pool.map(self.diagnose_one, cases):
                self.report.note(text)
